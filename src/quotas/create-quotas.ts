import { EventEmitter } from 'node:events';
import { QuotaError } from '../common/errors.ts';
import { checkRuntime } from '../common/runtime.ts';
import { wallClock } from '../common/time.ts';
import type { Counters } from '../counters/counters.ts';
import { damageReporter } from '../counters/damage.ts';
import { defaultCounters } from '../counters/memory/embedded-counters.ts';
import { requestOf } from '../engine/calls.ts';
import { Engine } from '../engine/engine.ts';
import { Erasures } from '../engine/erasures.ts';
import { ExpiringHolds } from '../engine/expiring-holds.ts';
import { Hold } from '../engine/hold.ts';
import { Observers, type Timing } from '../engine/observers.ts';
import { createPreflight, type Decide, resumeHold } from '../engine/rounds.ts';
import { closeHold } from '../engine/saved-holds.ts';
import { SlotRenewer } from '../engine/slot-renewer.ts';
import { TenantShares } from '../engine/tenant-shares.ts';
import { Waiters } from '../engine/waiters.ts';
import { DemandCounter } from '../history/demand/counter.ts';
import { demandOf } from '../history/demand/report.ts';
import { Notifier } from '../history/events/notifier.ts';
import { checkEventOptions } from '../history/events/options.ts';
import { createReports } from '../history/reports/reports.ts';
import type { Decision, Held, Refused } from '../model/decision.ts';
import { accountOfCaller, type Caller, canonicalUser, checkUser, type User } from '../policy/caller.ts';
import { checkKeys } from '../policy/faults.ts';
import { compilePolicy, type Policy } from '../policy/policy.ts';
import { memorySettings } from '../users/settings.ts';
import { createAdjustmentControls } from './adjustments/create.ts';
import { createAdministratorControls } from './administrator.ts';
import { createControls } from './controls.ts';
import { dryRun } from './dry-run.ts';
import { INTERNALS, type Internals, type Via } from './internals.ts';
import { createKeyControls, deleteKeysOf, findCaller } from './keys.ts';
import { createPoolReports } from './pools.ts';
import type { ChargeOptions, QuotaEvents, Quotas, QuotasOptions } from './quotas.ts';
import { readStatus } from './status.ts';
import { Streams } from './streams.ts';
import { readUsage, revocationOf } from './usage.ts';
import { keepAwakeWith } from './wait-until.ts';

const EVENT_KEYS = { thresholds: true, webhooks: true } as const;

/** Starts counting under a policy. Throws a `QuotaError` that lists what is wrong with the options or the policy. */
export function createQuotas(options: QuotasOptions): Quotas {
  checkRuntime();
  checkKeys(options, { policy: true, counters: true, settings: true, waitUntil: true, now: true, ...EVENT_KEYS });
  const policy = compilePolicy(options?.policy);
  const eventOptions = checkEventOptions(options);
  const { now = wallClock, settings = memorySettings({ now }) } = options;
  const counters: Counters = options.counters ?? defaultCounters(settings.checkpoints, now);
  const events = new EventEmitter<QuotaEvents>();
  const notifier: Notifier = new Notifier({ emitter: events, counters, settings, now, policies: () => engine });
  const erasures = new Erasures(counters, settings, (erasure) => notifier.erase(erasure));
  const renewer = new SlotRenewer(() => counters.now(), counters.shared || settings.store.durable);
  const expiring: ExpiringHolds = new ExpiringHolds(() => engine.context);
  const demand = new DemandCounter(counters, settings);
  const keepAwake = options.waitUntil === undefined ? undefined : keepAwakeWith(options.waitUntil, flush);
  const tenantShares = new TenantShares(policy, counters);
  const waiters: Waiters = new Waiters(counters, {
    decide(caller, request) {
      if (request.isHold && counters.shared) renewer.renewIfDue();
      return engine.decide(caller, request);
    },
    nextCall: (caller, request) => engine.nextCall(caller, request),
    onKeyEnded: (caller, listener) => streams.onKeyEnded(caller, listener),
  });
  const observers = new Observers();
  const parts = {
    observers,
    waiters,
    counters,
    settings,
    now,
    renewer,
    expiring,
    erasures,
    keepAwake,
    checkOpen,
    tenantShares,
    demand,
    notifier,
  };
  const streams: Streams = new Streams(settings, () => engine, now);
  const outages = new Map<string, Error>();
  const reports = createReports({ settings, now, units: () => engine.policy.units, checkOpen });
  const preflight = createPreflight(counters, now);
  let engine = engineFor(policy);
  let closing: Promise<void> | undefined;

  notifier.configure(eventOptions);
  counters.beforeUse?.((now) => renewer.renewIfDue(now));
  counters.attach?.({
    checkpoints: settings.checkpoints,
    onHealth(server, error) {
      if (error) outages.set(server, error);
      else outages.delete(server);
      return error ? events.emit('outage', server, error) : events.emit('recovery', server);
    },
    onDamage: damageReporter((error) => events.emit('damage', error)),
  });

  function engineFor(policy: Policy): Engine {
    tenantShares.setPolicy(policy);
    return new Engine(policy, parts);
  }

  /** Does now what would be left to timers. Closing the stores writes everything, so it has nothing to do after that. */
  async function flush(): Promise<void> {
    if (closing) return;
    await Promise.allSettled([counters.flush?.(), demand.counted().then(() => settings.flush())]);
    await notifier.flush();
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

  function decide(caller: Caller, options: ChargeOptions | undefined, isHold: boolean, via?: Via): Promise<Decision> {
    try {
      checkOpen();
      const timing = observers.startTiming();
      const request = requestOf(options, isHold, engine.policy.units, via?.isMetered);
      const decided =
        via?.resumes === undefined
          ? waiters.decide(caller, request, via?.client, timing)
          : resumeHold(counters, decider(caller, via.client, timing), caller, via.resumes, request);
      const decision = Promise.resolve(decided);
      if (timing) observers.follow(caller, decision, timing, via?.request);
      return follow(caller, decision);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  function decider(caller: Caller, client: Via['client'], timing: Timing | undefined): Decide {
    return (request) => waiters.decide(caller, request, client, timing);
  }

  /** Tells listeners of a decision, and keeps a host that freezes awake until the call is over. */
  function follow(caller: Caller, decision: Promise<Decision>): Promise<Decision> {
    if (events.listenerCount('decision') > 0) announce(caller, decision);
    keepAwake?.(decision.then((decided) => (decided instanceof Hold ? decided.stopped() : undefined)));
    return decision;
  }

  function flushAfter<T>(work: Promise<T>): Promise<T> {
    keepAwake?.(work);
    return work;
  }

  /** Listeners get a promise of their own, so that one that throws cannot lose the caller a decision that was charged. */
  function announce(caller: Caller, decision: Promise<Decision>): void {
    decision.then(
      (decided) => events.emit('decision', caller, decided),
      () => {},
    );
  }

  const keyContext = { settings, now, checkOpen, checkSettingsNamed };
  const internals: Internals = {
    counters,
    administrator: createAdministratorControls({ ...parts, engine: () => engine, checkSettingsNamed }),
    async preflight(caller, options, via) {
      checkOpen();
      const timing = observers.startTiming();
      const deciding = preflight(
        decider(caller, via?.client, timing),
        caller,
        requestOf(options, true, engine.policy.units),
      );
      const decision = await deciding;
      if (decision.allowed) return decision as Hold;
      if (timing) observers.follow(caller, deciding, timing, via?.request);
      announce(caller, deciding);
      return decision;
    },
    hold: (caller, options, via) => decide(caller, options, true, via) as Promise<Held | Refused>,
    charge: (caller, options, via) => decide(caller, options, false, via),
    observers,
    backlogMs: () => settings.writer.backlogMs,
    stopWaiting: () => waiters.close(),
    async dryRun(user, calls) {
      checkOpenFor(user);
      return dryRun(user, calls, engine);
    },
    async status(caller) {
      checkOpen();
      return readStatus(caller, engine);
    },
    callerOfKey: (secret) => findCaller(secret, keyContext),
    pollNow: () => settings.pollNow(),
    blockOf: (subject) => engine.adjusted.blockOfSubject(subject),
    isSurplus(grant) {
      const record = settings.visit(grant);
      if (!(record instanceof Promise)) return record.find(grant.agent)?.surplus ?? true;
      record.catch(() => {});
      return true;
    },
  };

  const pools = createPoolReports({ ...parts, report: reports.report, engine: () => engine });
  const controls = createControls({
    now,
    async save(user, change, entry) {
      checkSettingsNamed();
      await settings.change(user, change, entry);
    },
    revocationOf(grant) {
      checkSettingsNamed();
      return revocationOf(grant, engine, parts);
    },
    deleteKeysOf: (grant, options) => deleteKeysOf(grant, options, keyContext),
  });
  return {
    ...{ [INTERNALS]: internals },
    ...controls,
    ...createKeyControls(keyContext, controls),
    ...createAdjustmentControls({
      ...parts,
      ...pools,
      report: reports.report,
      engine: () => engine,
      checkSettingsNamed,
    }),
    ...reports,
    ...pools,
    get policy() {
      return engine.policy;
    },
    durable: settings.store.durable,
    events,
    outages,
    ready: () => counters.ready(),
    charge: (caller, options) => decide(caller, options, false),
    hold: (caller, options) => decide(caller, options, true) as Promise<Held | Refused>,
    async settle(id, cost) {
      checkOpen();
      // A cost that is left out by mistake must not pass for a release.
      return flushAfter(closeHold(id, cost ?? Number.NaN, engine.context));
    },
    async release(id) {
      checkOpen();
      return flushAfter(closeHold(id, undefined, engine.context));
    },
    async usage(caller) {
      const user = accountOfCaller(caller);
      checkOpenFor(user);
      return readUsage(user, engine, parts);
    },
    async demand(query = {}) {
      checkOpen();
      await demand.counted();
      return demandOf(engine.policy, settings, query, counters.now());
    },
    async loops(filter) {
      checkOpen();
      return notifier.loops(filter);
    },
    setEventOptions(options) {
      checkOpen();
      checkKeys(options, EVENT_KEYS);
      notifier.configure(checkEventOptions(options));
    },
    async forget(caller) {
      const user = accountOfCaller(caller);
      checkOpenFor(user);
      checkSettingsNamed();
      counters.noteSpelling?.(user);
      await erasures.forget(canonicalUser(user));
    },
    onPause: (caller, end) => streams.add(caller, end),
    claimNonce: (signer, nonce, lifeMs) => flushAfter(counters.claimNonce(signer, nonce, lifeMs)),
    setPolicy(written) {
      engine = engineFor(compilePolicy(written));
      streams.endDenied();
    },
    close() {
      streams.close();
      waiters.close();
      expiring.close();
      closing ??= Promise.all([renewer.close(), erasures.close()]).then(() =>
        closeInTurn([counters, notifier, settings]),
      );
      return closing;
    },
  };
}

/** Closes each part whatever becomes of the others, and rejects with all that they say was lost. */
async function closeInTurn(parts: readonly { close(): Promise<void> }[]): Promise<void> {
  const errors: Error[] = [];
  for (const part of parts) await part.close().catch((error) => errors.push(error));
  const [first] = errors;
  if (first instanceof QuotaError && errors.length > 1) {
    throw new QuotaError(first.code, errors.map(({ message }) => message).join('; '), { cause: first });
  }
  if (first !== undefined) throw first;
}
