import type { AppliedLimit } from '../../model/applied-limit.ts';
import { explain, isEnforced, NO_VIOLATIONS, type Verdict } from '../../model/explain.ts';
import type { Limit } from '../../model/limit.ts';
import { AGENTS, type Holder, OwnerState, type SavedHold } from '../../model/owner-state.ts';
import { SharedPool } from '../../model/shared-pool.ts';
import { charge, isAdmitted, NOT_COUNTED, openPool, roomNeeded } from '../../model/transaction.ts';
import { applyUpdate, findHold, findHolds, type Update } from '../../model/update.ts';
import { type PoolUse, totalsIn, type UseTotals, useOf } from '../../model/use.ts';
import type { User } from '../../policy/caller.ts';
import { coversKey, type Erasure, erasureOf } from '../../policy/erasure.ts';
import { cautiousClock } from '../cautious-clock.ts';
import {
  byTable,
  type Call,
  type Counters,
  type OnCounted,
  type SharedLimit,
  type StateOwner,
  type StoreStatus,
  sharedViolation,
  type Table,
  tenantInBudget,
  userUnitsOf,
  wasCharged,
} from '../counters.ts';
import { verdictsOf } from '../dry-run.ts';
import { Nonces } from '../nonces.ts';
import { withSharedReading } from '../shared-reading.ts';
import { statusOf } from '../status.ts';
import { OwnerTable } from './owner-table.ts';

export type Tables = Readonly<Record<Table, OwnerTable>>;

export interface MemoryCountersOptions {
  readonly now?: (() => number) | undefined;
}

/** Counters that apply in this process alone, and start empty each time, even beside settings in SQL. */
export function memoryCounters({ now }: MemoryCountersOptions = {}): Counters {
  return new MemoryCounters(now);
}

/** Counters in this process's memory: the model, with no log. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  /** A call has one owner in each table, so opening that owner never sweeps away another that the call is using. */
  readonly tables: Tables;
  private readonly clock: () => number;
  private readonly nonces: Nonces;

  constructor(now: () => number = Date.now) {
    const sweepClock = cautiousClock(now);
    this.tables = byTable(() => new OwnerTable(sweepClock));
    this.clock = now;
    this.nonces = new Nonces(now);
  }

  /** How many owners have a state. */
  get size(): number {
    return Object.values(this.tables).reduce((sum, table) => sum + table.size, 0);
  }

  async ready(): Promise<void> {}

  now(): number {
    return Math.floor(this.clock());
  }

  /** The limits that span users are asked first and charged last, around the transaction on the user's own. */
  charge(call: Call): Verdict | Promise<Verdict> {
    const { shared, sharedUnits } = call;
    const now = this.now();
    const user = this.tables.user.open(call.user);
    const pools = new Array<SharedPool | undefined>(shared.length);
    let violations = NO_VIOLATIONS;
    for (let i = 0; i < shared.length; i++) {
      const [limit, units] = [shared[i] as SharedLimit, roomNeeded(sharedUnits[i] as number)];
      if (units === NOT_COUNTED) continue;
      const pool = this.sharedPool(call, limit, user, now);
      pools[i] = pool;
      if (units === 0) continue;
      pool.noteUser(now);
      if (pool.admits(units, now)) continue;
      violations = [...violations, sharedViolation(limit, pool.waitMs(units, now))];
    }

    const limits = call.limits.forUser(user, call.renewsOn, now);
    const mayPass = violations === NO_VIOLATIONS || !violations.some(isEnforced);
    const refusals = charge(user, call.holder, limits, userUnitsOf(call, violations), mayPass, now);
    if (mayPass && isAdmitted(limits, refusals)) {
      for (let i = 0; i < shared.length; i++) {
        const units = sharedUnits[i] as number;
        if (units > 0 && wasCharged((shared[i] as SharedLimit).limit, violations)) pools[i]?.take(units, now);
      }
    }
    return withSharedReading(explain(user, call, limits, refusals, violations, now), call, pools);
  }

  async status(call: Call): Promise<StoreStatus> {
    await this.ready();
    const now = this.now();
    const user = this.tables.user.find(call.user) ?? new OwnerState();
    return statusOf(call, user, (shared) => this.sharedPool(call, shared, user, now), now);
  }

  update(table: Table, owner: string, update: Update, onCounted?: OnCounted): boolean | Promise<boolean> {
    const state = this.tables[table].open(owner);
    const now = this.now();
    const counted = applyUpdate(state, update, now);
    if (counted) onCounted?.(state, now);
    return counted;
  }

  async findHold(user: string, id: string): Promise<string | undefined> {
    await this.ready();
    const state = this.tables.user.find(user);
    return state && findHold(state, id, this.now())?.data;
  }

  async findHolds(user: string, prefix: string): Promise<SavedHold[]> {
    await this.ready();
    const state = this.tables.user.find(user);
    return state ? findHolds(state, prefix, this.now()) : [];
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    await this.ready();
    return limits.map((limit) => useOf(this.tables.user.find(user), limit, this.now()));
  }

  async dryRun(user: string, calls: readonly Call[]): Promise<Verdict[]> {
    await this.ready();
    const now = this.now();
    const state = this.tables.user.find(user) ?? new OwnerState();
    return verdictsOf(calls, state, (call, shared) => this.sharedPool(call, shared, state, now), now);
  }

  async readStates(owners: readonly StateOwner[]): Promise<(OwnerState | undefined)[]> {
    await this.ready();
    return owners.map(({ table, owner }) => this.tables[table].find(owner));
  }

  knownUse(table: Table, owner: string, holder: Holder, key: string): UseTotals {
    return totalsIn(this.tables[table].find(owner), holder, key, this.now());
  }

  forget(user: User): Promise<void> {
    return this.erase(erasureOf(user));
  }

  onErasedElsewhere(erasure: Erasure): Promise<void> {
    return this.erase(erasure);
  }

  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    return this.nonces.use(signer, nonce, lifeMs);
  }

  async close(): Promise<void> {
    for (const table of Object.values(this.tables)) table.clear();
    this.nonces.clear();
  }

  protected async erase(erasure: Erasure): Promise<void> {
    for (const key of this.tables.user.owners()) if (coversKey(erasure, key)) this.tables.user.delete(key);
  }

  private sharedPool(call: Call, shared: SharedLimit, user: OwnerState, now: number): SharedPool {
    const { table, owner, holder, limits, tallyKey } = shared;
    const limit = limits.at(now)[0] as AppliedLimit;
    const state = this.tables[table].open(owner);
    openPool(state, limit, now);
    const tenant = tenantInBudget(call, shared);
    const part = tenant === undefined ? undefined : this.tables.part.open(tenant);
    const tenantHeld = part?.heldAt(openPool(part, limit, now), AGENTS, now);
    return new SharedPool(state, holder, limit, { key: call.user, state: user, tallyKey, tenantHeld });
  }
}
