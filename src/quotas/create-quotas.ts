import { EventEmitter } from 'node:events';
import { QuotaError } from '../common/errors.ts';
import { checkRuntime } from '../common/runtime.ts';
import type { Counters } from '../counters/counters.ts';
import { defaultCounters } from '../counters/memory/embedded-counters.ts';
import type { Request } from '../engine/calls.ts';
import { Decider } from '../engine/decider.ts';
import { Erasures } from '../engine/erasures.ts';
import { Flusher } from '../engine/flusher.ts';
import { Hold } from '../engine/hold.ts';
import { createProbe } from '../engine/probe.ts';
import { resumeHold } from '../engine/resume.ts';
import { closeHold } from '../engine/saved-holds.ts';
import { SlotRenewer } from '../engine/slot-renewer.ts';
import { TenantShares } from '../engine/tenant-shares.ts';
import { changeWithTenantless } from '../engine/tenantless.ts';
import { DemandCounter } from '../history/demand/counter.ts';
import { PeakWriter } from '../history/demand/peak-writer.ts';
import { demandOf } from '../history/demand/report.ts';
import { Notifier } from '../history/events/notifier.ts';
import { checkEventOptions } from '../history/events/options.ts';
import { createReports } from '../history/reports/reports.ts';
import type { Decision, Held, Refused } from '../model/decision.ts';
import { lengthOf } from '../model/period.ts';
import { accountOfCaller, type Caller, canonicalUser, checkUser, type User } from '../policy/caller.ts';
import { checkAmount, checkReports } from '../policy/cost.ts';
import { compilePolicy, type Policy } from '../policy/policy.ts';
import { memorySettings } from '../settings/memory.ts';
import { createAdjustmentControls } from './adjustments/create.ts';
import { createAdministratorControls } from './administrator.ts';
import { createControls } from './controls.ts';
import { dryRun } from './dry-run.ts';
import { createPoolReports } from './pools/pools.ts';
import type { ChargeOptions, QuotaEvents, Quotas, QuotasOptions } from './quotas.ts';
import { readStatus } from './status.ts';
import { Streams } from './streams.ts';
import { readUsage, revocationOf } from './usage.ts';

export function createQuotas(options: QuotasOptions): Quotas {
  checkRuntime();
  const policy = compilePolicy(options?.policy);
  const eventOptions = checkEventOptions(options);
  const { now = Date.now, settings = memorySettings({ now }) } = options;
  const counters: Counters = options.counters ?? defaultCounters(settings.checkpoints, now);
  const events = new EventEmitter<QuotaEvents>();
  const notifier: Notifier = new Notifier({ emitter: events, counters, settings, now, policies: () => decider });
  const erasures = new Erasures(counters, settings, (erasure) => notifier.erase(erasure));
  const renewer = new SlotRenewer(now);
  const peaks = new PeakWriter(settings, erasures);
  const demand = new DemandCounter(counters, peaks);
  const flusher =
    options.waitUntil === undefined ? undefined : new Flusher(options.waitUntil, counters, settings, peaks, notifier);
  const tenantShares = new TenantShares(policy, counters);
  const parts = { counters, settings, now, renewer, erasures, flusher, checkOpen, tenantShares, demand, notifier };
  const streams = new Streams(settings, () => decider);
  const outages = new Map<string, Error>();
  const reports = createReports({ use: settings.use, now, units: () => decider.policy.units, checkOpen });
  const probe = createProbe(now);
  let decider = deciderFor(policy);
  let closing: Promise<void> | undefined;

  notifier.configure(eventOptions);
  counters.attach?.({
    checkpoints: settings.checkpoints,
    onHealth(server, error) {
      if (error) outages.set(server, error);
      else outages.delete(server);
      return error ? events.emit('outage', server, error) : events.emit('recovery', server);
    },
  });

  function deciderFor(policy: Policy): Decider {
    tenantShares.setPolicy(policy);
    settings.keepFor?.(Math.max(0, ...policy.limits.map(({ period }) => lengthOf(period))));
    return new Decider(policy, parts);
  }

  function checkOpen(): void {
    if (closing) throw new QuotaError('closed', 'these quotas have been closed');
  }

  function checkOpenFor(user: User): void {
    checkOpen();
    checkUser(user);
  }

  function checkSettingsNamed(): void {
    checkOpen();
    if (!counters.shared || options.settings !== undefined) return;
    throw new QuotaError(
      'settings-required',
      'counters are shared but settings are not, so this change would hold in one process only; ' +
        'pass `settings` to createQuotas (memorySettings() says that one process is meant)',
    );
  }

  function decide(caller: Caller, options: ChargeOptions | undefined, isHold: boolean): Promise<Decision> {
    try {
      checkOpen();
      if (isHold) renewer.renewIfDue();
      return follow(caller, Promise.resolve(decider.decide(caller, requestOf(options, isHold, decider.policy))));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Tells listeners of a decision, and keeps a host that freezes awake until the call is over. */
  function follow(caller: Caller, decision: Promise<Decision>): Promise<Decision> {
    if (events.listenerCount('decision') > 0) announce(caller, decision);
    flusher?.after(decision.then(endOf), caller.agent === undefined ? undefined : caller);
    return decision;
  }

  function flushAfter<T>(work: Promise<T>): Promise<T> {
    flusher?.after(work);
    return work;
  }

  /** Listeners get a promise of their own, so that one that throws cannot lose the caller a decision that was charged. */
  function announce(caller: Caller, decision: Promise<Decision>): void {
    decision.then(
      (decided) => events.emit('decision', caller, decided),
      () => {},
    );
  }

  return {
    ...createControls({
      now,
      async save(user, change, entry) {
        checkSettingsNamed();
        await changeWithTenantless(settings, canonicalUser(user), change, entry);
      },
      revocationOf(grant) {
        checkSettingsNamed();
        return revocationOf(grant, decider, parts);
      },
    }),
    ...createAdjustmentControls({ ...parts, report: reports.report, decider: () => decider, checkSettingsNamed }),
    administrator: createAdministratorControls({ ...parts, decider: () => decider, checkSettingsNamed }),
    ...reports,
    ...createPoolReports({ ...parts, report: reports.report, decider: () => decider }),
    get policy() {
      return decider.policy;
    },
    durable: settings.durable,
    events,
    outages,
    ready: () => counters.ready(),
    charge: (caller, options) => decide(caller, options, false),
    hold: (caller, options) => decide(caller, options, true) as Promise<Held | Refused>,
    async settle(id, cost) {
      checkOpen();
      // A cost that is left out by mistake must not pass for a release.
      return flushAfter(closeHold(id, cost ?? Number.NaN, decider.holdContext));
    },
    async release(id) {
      checkOpen();
      return flushAfter(closeHold(id, undefined, decider.holdContext));
    },
    async usage(caller) {
      const user = accountOfCaller(caller);
      checkOpenFor(user);
      return readUsage(user, decider, parts);
    },
    async dryRun(user, calls) {
      checkOpenFor(user);
      return dryRun(user, calls, decider, counters);
    },
    async demand(query = {}) {
      checkOpen();
      await peaks.flushIfQuick();
      return demandOf(decider.policy, settings.demand, query, counters.now());
    },
    async loops(filter) {
      checkOpen();
      return notifier.loops(filter);
    },
    setEventOptions(options) {
      checkOpen();
      notifier.configure(checkEventOptions(options));
    },
    async forget(caller) {
      const user = accountOfCaller(caller);
      checkOpenFor(user);
      checkSettingsNamed();
      await erasures.forget(canonicalUser(user));
    },
    onPause: (caller, end) => streams.add(caller, end),
    async probe(caller, options) {
      checkOpen();
      const decision = await probe(decider, caller, requestOf(options, true, decider.policy));
      if (!decision.allowed) announce(caller, Promise.resolve(decision));
      return decision as Hold | Refused;
    },
    async resumeHold(caller, key, options) {
      checkOpen();
      renewer.renewIfDue();
      const decision = resumeHold(decider, caller, key, requestOf(options, true, decider.policy));
      return follow(caller, decision) as Promise<Held | Refused>;
    },
    async status(caller) {
      checkOpen();
      return readStatus(caller, decider, parts);
    },
    isSurplus(grant) {
      const account = settings.visit(grant);
      if (!(account instanceof Promise)) return account.find(grant.agent)?.surplus ?? true;
      account.catch(() => {});
      return true;
    },
    claimNonce: (signer, nonce, lifeMs) => flushAfter(counters.claimNonce(signer, nonce, lifeMs)),
    setPolicy(written) {
      decider = deciderFor(compilePolicy(written));
      streams.endDenied();
    },
    close() {
      streams.close();
      closing ??= Promise.all([renewer.close(), flusher?.close(), erasures.close()])
        .then(() => counters.close())
        .finally(() => peaks.close())
        .finally(() => notifier.close())
        .finally(() => settings.close());
      return closing;
    },
  };
}

function endOf(decision: Decision): Promise<unknown> | undefined {
  return decision instanceof Hold ? decision.ended() : undefined;
}

function requestOf(options: ChargeOptions | undefined, isHold: boolean, { units }: Policy): Request {
  if (options === undefined) return { cost: 1, isHold, overhead: 0, slots: 1 };
  const { cost = 1, upTo, overhead = 0, slots = 1, reports } = options ?? {};
  checkAmount(overhead, 'overhead');
  checkAmount(slots, 'slots');
  if (reports !== undefined) checkReports(reports, units);
  if (upTo !== undefined && !isHold) {
    throw new QuotaError('invalid-cost', 'upTo is only for hold, since the cost of a charge is final');
  }
  return { cost, upTo, isHold, overhead, slots: Math.max(1, slots), reports };
}
