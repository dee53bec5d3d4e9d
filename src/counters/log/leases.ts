import { SweptMap } from '../../common/swept-map.ts';
import type { Violation } from '../../model/decision.ts';
import { isEnforced, NO_VIOLATIONS, type Verdict } from '../../model/explain.ts';
import type { PoolUser, SharedPool } from '../../model/shared-pool.ts';
import { NO_ESTIMATE, NOT_COUNTED, roomNeeded } from '../../model/transaction.ts';
import { type Call, type LeasedUnits, NOT_LEASED, type SharedLimit, tenantInBudget } from '../counters.ts';
import { withSharedReading } from '../shared-reading.ts';
import type { Clock } from './clock.ts';
import { LeasedLimit, STALE, type Taken } from './leased-limit.ts';
import type { OutageMode } from './options.ts';
import { PendingCall } from './pending-call.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';

/** This process's leases: for each shared limit in use, one for people and one for agents. */
export class Leases {
  readonly #limits = new SweptMap<LeasedLimit>((limit) => limit.isIdle);
  readonly #replicas: Replicas;
  readonly #clock: Clock;
  readonly #onOutage: OutageMode;

  constructor(replicas: Replicas, clock: Clock, onOutage: OutageMode) {
    this.#replicas = replicas;
    this.#clock = clock;
    this.#onOutage = onOutage;
  }

  /** Takes a call's units from each lease in turn. Once a limit has refused, the rest are only asked for waits. */
  take(call: Call, user: Replica): PendingCall | Promise<PendingCall> {
    return this.#takeFrom(0, new PendingCall(call, user, this));
  }

  /** The shared limits that would refuse a call, as far as this process knows. */
  preview(call: Call, user: Replica, now: number, from = 0): readonly Violation[] {
    let violations = NO_VIOLATIONS;
    for (let i = from; i < call.shared.length; i++) {
      const [shared, units] = [call.shared[i] as SharedLimit, roomNeeded(call.sharedUnits[i] as number)];
      if (units <= 0) continue;
      const violation = this.#leased(shared).preview(shared, units, this.userOf(call, shared, user, now), now);
      if (violation) violations = [...violations, violation];
    }
    return violations;
  }

  /** Whether one of these violations stands even if all the calls under way give their units back. */
  isCertain(violations: readonly Violation[], call: Call, user: Replica, now: number): boolean {
    return call.shared.some(
      (shared, i) =>
        violations.some((violation) => violation.limit === shared.limit && isEnforced(violation)) &&
        !this.#leased(shared).mayYetFit(
          shared,
          roomNeeded(call.sharedUnits[i] as number),
          this.userOf(call, shared, user, now),
          now,
        ),
    );
  }

  /** Adds to a verdict what the call's shared limits have left for it. */
  withReading(verdict: Verdict, call: Call, user: Replica): Verdict {
    if (call.shared.length === 0) return verdict;
    const pools = new Array<SharedPool | undefined>(call.shared.length);
    for (let i = 0; i < pools.length; i++) {
      const shared = call.shared[i] as SharedLimit;
      if (call.sharedUnits[i] === NOT_COUNTED) continue;
      pools[i] = this.poolFor(call, shared, user, verdict.at);
    }
    return withSharedReading(verdict, call, pools);
  }

  /** One of a call's shared limits, as this process knows it. */
  poolFor(call: Call, shared: SharedLimit, user: Replica, now: number): SharedPool {
    return this.#leased(shared).poolFor(shared, this.userOf(call, shared, user, now), now);
  }

  userOf(call: Call, shared: SharedLimit, user: Replica, now: number): PoolUser {
    const share = tenantInBudget(call, shared) === undefined ? undefined : tenantShareOf(call, shared);
    const tenantHeld = share && this.#leased(share).agentsHeld(share, now);
    return { key: call.user, state: user.latest, tallyKey: shared.tallyKey, tenantHeld };
  }

  /** Makes sure that `preview` goes by what the store has said within the last second. False if it cannot. */
  async refresh({ shared }: Call): Promise<boolean> {
    const answered = await Promise.all(shared.map((limit) => this.#leased(limit).refresh()));
    return answered.every(Boolean);
  }

  /** Returns what is left of every lease. */
  end(): void {
    for (const [, limit] of this.#limits.entries()) limit.endAndReset();
  }

  /** What this process has leased of the shared limit with this id, and no admitted call has taken. */
  unitsOf(id: string): LeasedUnits {
    return this.#limits.get(id)?.units ?? NOT_LEASED;
  }

  clear(): void {
    this.#limits.clear();
  }

  #takeFrom(from: number, pending: PendingCall): PendingCall | Promise<PendingCall> {
    const { call } = pending;
    for (let i = from; i < call.shared.length && !pending.isUnavailable; i++) {
      const [shared, units] = [call.shared[i] as SharedLimit, call.sharedUnits[i] as number];
      // Such a call takes no units, but what it is told must not come from an old replica.
      if ((units === 0 || units === NO_ESTIMATE) && pending.logs === 'unread' && !this.#leased(shared).isFresh)
        return this.#resume(STALE, i, pending);
      if (units === NO_ESTIMATE && pending.logs !== 'away') this.#checkRoom(i, pending);
      if (units <= 0) continue;
      if (pending.violations.some(isEnforced)) return this.#addWaits(i, pending);
      const taken = this.#leased(shared).take(shared, units, pending);
      if (taken === STALE || taken instanceof Promise) return this.#resume(taken, i, pending);
      pending.add(i, taken);
    }
    return pending;
  }

  /** A call with no estimate takes no lease: it would never use it up, and would pass a spent limit until its end. */
  #checkRoom(index: number, pending: PendingCall): void {
    const shared = pending.call.shared[index] as SharedLimit;
    const now = this.#clock.now();
    const violation = this.#leased(shared).preview(shared, 1, pending.userOf(shared, now), now);
    if (violation) pending.add(index, violation);
  }

  async #resume(taking: Taken | Promise<Taken>, index: number, pending: PendingCall): Promise<PendingCall> {
    const taken = await taking;
    if (taken === STALE) await this.#readLogs(pending);
    else pending.add(index, taken);
    return this.#takeFrom(taken === STALE ? index : index + 1, pending);
  }

  async #addWaits(from: number, pending: PendingCall): Promise<PendingCall> {
    await this.#readLogs(pending);
    const { call, user } = pending;
    pending.violations = [...pending.violations, ...this.preview(call, user, this.#clock.now(), from)];
    return pending;
  }

  /** A log that cannot be read fails the call later, when its record is appended. */
  async #readLogs(pending: PendingCall): Promise<void> {
    const { call } = pending;
    const user = this.#replicas.open('user', call.user);
    const reading = Promise.all([user.refresh(), this.refresh(call)]);
    const answered = await reading.catch(() => [false]);
    pending.user = user;
    pending.logs = answered.every(Boolean) || this.#onOutage === 'local' ? 'read' : 'away';
  }

  #leased(shared: SharedLimit): LeasedLimit {
    return (
      this.#limits.get(shared.id) ?? this.#limits.set(shared.id, new LeasedLimit(shared, this.#replicas, this.#clock))
    );
  }
}

/** The caller's tenant's fair share of a service limit. */
function tenantShareOf(call: Call, service: SharedLimit): SharedLimit | undefined {
  return call.shared.find(({ table, limit }) => table === 'part' && limit.key === service.limit.key);
}
