import { wallClock } from '../../common/time.ts';
import type { AppliedLimit } from '../../model/applied-limit.ts';
import { explain, isEnforced, NO_VIOLATIONS, type Verdict } from '../../model/explain.ts';
import { AGENTS, OwnerState } from '../../model/owner-state.ts';
import { HOUR_MS } from '../../model/period.ts';
import { SharedPool } from '../../model/shared-pool.ts';
import { charge, isAdmitted, NOT_COUNTED, openPool, roomNeeded } from '../../model/transaction.ts';
import { applyUpdate, type Update } from '../../model/update.ts';
import type { User } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { checkKeys } from '../../policy/faults.ts';
import {
  byTable,
  type Call,
  type Counters,
  NOT_LEASED,
  type OnCounted,
  type OwnerView,
  type ReadResult,
  type SharedLimit,
  type StateOwner,
  sharedViolation,
  type Table,
  tenantInBudget,
  type UserHandle,
  userUnitsOf,
  wasCharged,
} from '../counters.ts';
import { Nonces } from '../nonces.ts';
import { withSharedReading } from '../shared-reading.ts';
import { StateTable } from './state-table.ts';

const CLOCK_JUMP_WAIT_MS = 600_000;

export interface MemoryCountersOptions {
  /** The clock, in Unix milliseconds. */
  readonly now?: (() => number) | undefined;
}

/** Counters that apply in this process alone, and start empty each time, even beside settings in SQL. */
export function memoryCounters(options: MemoryCountersOptions = {}): Counters {
  checkKeys(options, { now: true });
  return new MemoryCounters(options.now);
}

/** Nothing is leased where one process has the counters. */
export function viewOf(state = new OwnerState()): OwnerView {
  return { state, leased: () => NOT_LEASED };
}

/** Counters in this process's memory: the model, with no log. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  /** A call has one owner in each table, so opening that owner never sweeps away another that the call is using. */
  readonly tables: Readonly<Record<Table, StateTable>>;
  private readonly clock: () => number;
  private readonly nonces: Nonces;
  private readonly useListeners: ((now: number) => void)[] = [];

  constructor(now: () => number = wallClock) {
    const sweepClock = cautiousClock(now);
    this.tables = byTable((table) => new StateTable(table, sweepClock));
    this.clock = now;
    this.nonces = new Nonces(now);
  }

  /** How many owners have a state. */
  get size(): number {
    return Object.values(this.tables).reduce((sum, table) => sum + table.size, 0);
  }

  beforeUse(listener: (now: number) => void): void {
    this.useListeners.push(listener);
  }

  async ready(): Promise<void> {}

  check(): Promise<void> {
    return this.ready();
  }

  now(): number {
    return Math.floor(this.clock());
  }

  open(user: string): UserHandle {
    return this.tables.user.open(user);
  }

  /** The limits that span users are asked first and charged last, around the transaction on the user's own. */
  judge(call: Call): Verdict | Promise<Verdict> {
    const { shared, sharedUnits } = call;
    const now = this.beginUse();
    const user = this.tables.user.edit(call.user, call.handle);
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
    const judgement = charge(user, call.holder, limits, userUnitsOf(call, violations), mayPass, now);
    if (mayPass && isAdmitted(limits, judgement.refusals)) {
      for (let i = 0; i < shared.length; i++) {
        const units = sharedUnits[i] as number;
        if (units > 0 && wasCharged((shared[i] as SharedLimit).limit, violations)) pools[i]?.take(units, now);
      }
    }
    return withSharedReading(explain(user, call, limits, judgement, violations, now), call, pools);
  }

  update(
    table: Table,
    owner: string,
    update: Update,
    onCounted?: OnCounted,
    handle?: UserHandle,
  ): boolean | Promise<boolean> {
    const state = this.tables[table].edit(owner, handle);
    const now = this.now();
    const counted = applyUpdate(state, update, now);
    if (counted) onCounted?.(state, now);
    return counted;
  }

  async read(owners: readonly StateOwner[]): Promise<ReadResult> {
    return { views: owners.map(({ table, owner }) => this.peek(table, owner)) };
  }

  peek(table: Table, owner: string): OwnerView {
    this.beginUse();
    return viewOf(this.tables[table].find(owner));
  }

  async erase(user: User, announce: () => Promise<boolean>): Promise<void> {
    await this.eraseHere(user);
    await announce();
  }

  async onErasedElsewhere(erasure: Erasure): Promise<void> {
    for (const user of await this.tables.user.usersUnder(erasure)) await this.eraseHere(user);
  }

  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    return this.nonces.use(signer, nonce, lifeMs);
  }

  async close(): Promise<void> {
    for (const table of Object.values(this.tables)) table.clear();
    this.nonces.clear();
  }

  protected async eraseHere(user: User): Promise<void> {
    for (const state of this.tables.user.ofUser(user)) this.tables.user.delete(state);
  }

  /** Tells the listeners of `beforeUse`, and gives the time. */
  private beginUse(): number {
    const now = this.now();
    for (const listener of this.useListeners) listener(now);
    return now;
  }

  private sharedPool(call: Call, shared: SharedLimit, user: OwnerState, now: number): SharedPool {
    const { table, owner, holder, limits, tallyKey } = shared;
    const limit = limits.at(now)[0] as AppliedLimit;
    const state = this.tables[table].edit(owner);
    openPool(state, limit, now);
    const tenant = tenantInBudget(call, shared);
    const part = tenant === undefined ? undefined : this.tables.part.open(tenant);
    const tenantHeld = part?.heldAt(openPool(part, limit, now), AGENTS, now);
    return new SharedPool(state, holder, limit, { key: call.user, state: user, tallyKey, tenantHeld });
  }
}

/**
 * The time by which to forget expired use. If the clock jumps more than an hour ahead, this stands still for ten
 * minutes before it follows. So a wrong clock that is soon put right does not wipe out everybody's budgets.
 */
function cautiousClock(now: () => number): () => number {
  let believed = now();
  let believedAt = performance.now();
  let jumpSeenAt: number | undefined;
  return () => {
    const [time, steady] = [now(), performance.now()];
    if (time - believed > steady - believedAt + HOUR_MS) {
      jumpSeenAt ??= steady;
      if (steady - jumpSeenAt < CLOCK_JUMP_WAIT_MS) return believed;
    }
    [believed, believedAt, jumpSeenAt] = [time, steady, undefined];
    return time;
  };
}
