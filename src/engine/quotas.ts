import { EventEmitter } from 'node:events';
import { QuotaError } from '../common/errors.ts';
import { checkRuntime } from '../common/runtime.ts';
import type { Counters } from '../counters/counters.ts';
import { defaultCounters } from '../counters/memory/default-counters.ts';
import type { Decision, Held, Refused } from '../model/decision.ts';
import { lengthOf } from '../model/period.ts';
import {
  accountOfCaller,
  type Caller,
  canonicalUser,
  checkUser,
  type Grant,
  type KnownCaller,
  type MachineCaller,
  type User,
  userKey,
} from '../policy/caller.ts';
import { type Amounts, type Cost, checkAmount, checkReports } from '../policy/cost.ts';
import { compilePolicy, type Policy } from '../policy/policy.ts';
import type { PolicyInput } from '../policy/schema.ts';
import { memorySettings } from '../settings/memory.ts';
import type { Settings } from '../settings/settings.ts';
import type { AdjustmentControls } from './adjustments/controls.ts';
import { createAdjustmentControls } from './adjustments/create.ts';
import { type AdministratorControls, createAdministratorControls } from './administrator.ts';
import type { Request } from './calls.ts';
import { type Controls, createControls } from './controls.ts';
import { Decider } from './decider.ts';
import { DemandCounter } from './demand/counter.ts';
import { PeakWriter } from './demand/peak-writer.ts';
import { demandOf } from './demand/report.ts';
import type { DemandReports } from './demand/types.ts';
import { dryRun, type TrialCall } from './dry-run.ts';
import { Erasures } from './erasures.ts';
import { Notifier } from './events/notifier.ts';
import { checkEventOptions } from './events/options.ts';
import type { EventMethods, EventOptions, NotifierEvents } from './events/types.ts';
import { Flusher, type WaitUntil } from './flusher.ts';
import { Hold } from './hold.ts';
import { createPoolReports } from './pools/pools.ts';
import type { PoolReports } from './pools/types.ts';
import { createProbe } from './probe.ts';
import { createReports } from './reports/reports.ts';
import type { Reports } from './reports/types.ts';
import { resumeHold } from './resume.ts';
import { closeHold } from './saved-holds.ts';
import { SlotRenewer } from './slot-renewer.ts';
import { readStatus, type Status } from './status.ts';
import { type CutReason, Streams } from './streams.ts';
import { TenantShares } from './tenant-shares.ts';
import { changeWithTenantless } from './tenantless.ts';
import { readUsage, revocationOf, type Usage } from './usage.ts';

export interface QuotasOptions extends EventOptions {
  readonly policy: PolicyInput;
  /** Default: process memory. With SQL settings it is saved there, and only one process may charge. */
  readonly counters?: Counters | undefined;
  /** Default: process memory. With shared counters there is no default, and no setting can change until it is named. */
  readonly settings?: Settings | undefined;
  /** For a host that freezes the process between requests. It is given each call's writes, to finish before that. */
  readonly waitUntil?: WaitUntil | undefined;
  /** The clock, in Unix milliseconds. Stores that are passed in have their own. */
  readonly now?: (() => number) | undefined;
}

export interface ChargeOptions {
  /** Default: one request. */
  readonly cost?: Cost | undefined;
  /**
   * For a hold whose true cost may be far above `cost`: the most that it can be in each unit, or `Infinity` if nothing
   * bounds it. That much is reserved while the call runs, but a call is never refused for its own bound. It
   * includes `cost`. Limits that span users reserve nothing.
   */
  readonly upTo?: Amounts | undefined;
  /** How many messages the call has that spend no quota. They count against the caller's flood limit. */
  readonly overhead?: number | undefined;
  /** How many slots a hold takes, for a batch of calls that run side by side. Default 1, which is also the least. */
  readonly slots?: number | undefined;
  /** The units that a hold may report beyond those of `cost`. By default, all: any spent budget then refuses it. */
  readonly reports?: readonly string[] | undefined;
}

export interface QuotaEvents extends NotifierEvents {
  decision: [caller: Caller, decision: Decision];
  /** A server of the counter store has stopped answering. It is emitted once, however long that lasts. */
  outage: [server: string, error: Error];
  recovery: [server: string];
}

export interface Quotas extends Reports, DemandReports, PoolReports, Controls, AdjustmentControls, EventMethods {
  readonly policy: Policy;
  /** Whether a restart keeps users' settings. */
  readonly durable: boolean;
  readonly events: EventEmitter<QuotaEvents>;
  /** The counter store's servers that do not answer now, and why. */
  readonly outages: ReadonlyMap<string, Error>;
  /** Resolves once the counter store has been tried, and rejects if it is set up wrongly. Calls need not wait for it. */
  ready(): Promise<void>;
  /** Charges a call to all of its counters or to none. A refusal is a value; only a mistake in the arguments rejects. */
  charge(caller: Caller, options?: ChargeOptions): Promise<Decision>;
  /** Like `charge`, but the cost is an estimate, and the call takes a concurrency slot until it is settled or released. */
  hold(caller: Caller, options?: ChargeOptions): Promise<Held | Refused>;
  /** Settles a hold that any process has detached. Resolves to whether it was still open; only then does it count. */
  settle(id: string, cost: Cost): Promise<boolean>;
  /** Like `settle`, but the hold keeps its estimate. */
  release(id: string): Promise<boolean>;
  /** With no `plan`, it is for the plan that the user's agents last called under. */
  usage(user: User | MachineCaller): Promise<Usage>;
  /** Erases a user's settings, history, counters and any block. With no `tenant`, it does so in every tenant too. */
  forget(user: User | MachineCaller): Promise<void>;
  /**
   * Calls `end` once if any process pauses the grant or blocks the caller, or if `setPolicy` denies the caller's operator.
   * Call what it returns when the response is over.
   */
  onPause(caller: KnownCaller, end: (reason: CutReason) => void): () => void;
  /**
   * For the gateway, ahead of a call whose price is not known yet. It is a hold that takes no slot, and history and
   * listeners hear of it only if it is refused, so that the call itself is not counted twice.
   */
  probe(caller: Caller, options: ChargeOptions): Promise<Hold | Refused>;
  /**
   * For MCP: the next round of the call that `Hold.suspend` saved under `key`. It takes a slot, and counts as overhead.
   * If the caller has no such call, it is an ordinary hold.
   */
  resumeHold(caller: Caller, key: string, options: ChargeOptions): Promise<Held | Refused>;
  /** For the account page: what the limits would say to each call if it were the user's next. Nothing is counted. */
  dryRun(user: User, calls: readonly TrialCall[]): Promise<Decision[]>;
  /** For the status endpoint and the MCP status tool: what a caller has left. It costs nothing, and is no decision. */
  status(caller: Caller): Promise<Status>;
  /** For the console: what a tenant's administrator may do. */
  readonly administrator: AdministratorControls;
  /** For the gateway and middleware: false only if the grant is known, without waiting, to have its own allowance. */
  isSurplus(grant: Grant): boolean;
  /** Whether this is the first use of a signer's nonce within `lifeMs`, through any process that shares the counters. */
  claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean>;
  /** Applies another policy from the next call on, and keeps use. If it throws, the old one stays. */
  setPolicy(policy: PolicyInput): void;
  /** Frees this process's slots, lets calls under way finish, then closes both stores. Rejects if use was lost. */
  close(): Promise<void>;
}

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
    parts.tenantShares.setPolicy(policy);
    settings.keepFor?.(Math.max(0, ...policy.limits.map(({ period }) => lengthOf(period))));
    return new Decider(policy, parts);
  }

  function checkOpen(): void {
    if (closing) throw new QuotaError('closed', 'these quotas have been closed');
  }

  function keyOf(user: User): string {
    checkOpen();
    checkUser(user);
    return userKey(user);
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
      keyOf(user);
      return readUsage(user, decider, parts);
    },
    async dryRun(user, calls) {
      keyOf(user);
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
      keyOf(user);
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
