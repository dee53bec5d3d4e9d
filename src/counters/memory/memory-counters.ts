import type { AppliedLimit } from '../../model/applied-limit.ts';
import { explain, isEnforced, NO_VIOLATIONS, type Verdict } from '../../model/explain.ts';
import type { Limit } from '../../model/limit.ts';
import { fits, take, waitMs } from '../../model/rules.ts';
import { charge, isAdmitted, NOT_COUNTED, openPool } from '../../model/transaction.ts';
import { applyUpdate, findHold, type Update } from '../../model/update.ts';
import { type PoolUse, useOf } from '../../model/use.ts';
import { cautiousClock } from '../cautious-clock.ts';
import { type Call, type Counters, type SharedLimit, sharedViolation, type Table } from '../counters.ts';
import { Nonces } from '../nonces.ts';
import { type KeptState, OwnerTable } from './owner-table.ts';

export type Tables = Readonly<Record<Table, OwnerTable>>;

/** Counters in this process's memory: the model, with no log. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  /** A call has one owner in each table, so opening that owner never sweeps away another that the call is using. */
  readonly tables: Tables;
  private readonly clock: () => number;
  private readonly nonces: Nonces;

  constructor(now: () => number = Date.now) {
    const sweepClock = cautiousClock(now);
    const table = (): OwnerTable => new OwnerTable(sweepClock);
    this.tables = { user: table(), operator: table(), tenant: table(), service: table(), part: table() };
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
    const states = new Array<KeptState>(shared.length);
    let violations = NO_VIOLATIONS;
    for (let i = 0; i < shared.length; i++) {
      const units = sharedUnits[i] as number;
      if (units === NOT_COUNTED) continue;
      const { table, owner, holder, limits } = shared[i] as SharedLimit;
      const limit = limits.at(now)[0] as AppliedLimit;
      const state = this.tables[table].open(owner);
      const pool = openPool(state, limit, now);
      const own = state.findRow(holder);
      if (fits(state, pool, own, limit, units, now)) states[i] = state;
      else
        violations = [
          ...violations,
          sharedViolation(shared[i] as SharedLimit, waitMs(state, pool, own, limit, units, now)),
        ];
    }

    const user = this.tables.user.open(call.user);
    const limits = call.limits.at(now);
    const mayPass = violations === NO_VIOLATIONS || !violations.some(isEnforced);
    const refusals = charge(user, call.holder, limits, call.units, mayPass, now);

    if (mayPass && isAdmitted(limits, refusals)) {
      for (let i = 0; i < shared.length; i++) {
        const state = states[i];
        if (state === undefined) continue;
        const { holder, limits } = shared[i] as SharedLimit;
        const limit = limits.at(now)[0] as AppliedLimit;
        take(state, state.findPool(limit.key), state.findRow(holder), limit, sharedUnits[i] as number, now);
      }
    }
    return explain(user, call, refusals, violations, now);
  }

  update(table: Table, owner: string, update: Update, onCounted?: () => void): boolean | Promise<boolean> {
    const counted = applyUpdate(this.tables[table].open(owner), update, this.now());
    if (counted) onCounted?.();
    return counted;
  }

  async findHold(user: string, id: string): Promise<string | undefined> {
    await this.ready();
    const state = this.tables.user.find(user);
    return state && findHold(state, id, this.now())?.data;
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    await this.ready();
    return limits.map(({ key }) => useOf(this.tables.user.find(user), key, this.now()));
  }

  async forget(user: string): Promise<void> {
    this.tables.user.delete(user);
  }

  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    return this.nonces.use(signer, nonce, lifeMs);
  }

  async close(): Promise<void> {
    for (const table of Object.values(this.tables)) table.clear();
    this.nonces.clear();
  }
}
