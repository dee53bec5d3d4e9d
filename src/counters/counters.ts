import type { Checkpoints } from '../common/checkpoints.ts';
import type { SharedReading, Violation } from '../model/decision.ts';
import type { UserCall, Verdict } from '../model/explain.ts';
import { type Limit, reservedKeyOf, type SharedScope } from '../model/limit.ts';
import type { LimitSet } from '../model/limit-set.ts';
import type { Holder, OwnerState, SavedHold } from '../model/owner-state.ts';
import type { LimitStatus } from '../model/status.ts';
import { NOT_COUNTED, type Units } from '../model/transaction.ts';
import type { Update } from '../model/update.ts';
import type { PoolUse, UseTotals } from '../model/use.ts';
import type { User } from '../policy/caller.ts';
import type { Erasure } from '../policy/erasure.ts';

/** The kinds of owner. A `part` is a tenant's fair share of the service's limits. Stores use these names in their keys. */
export type Table = 'user' | SharedScope | 'part';

export function byTable<Value>(make: () => Value): Record<Table, Value> {
  return { user: make(), operator: make(), tenant: make(), service: make(), part: make() };
}

/** Within this time every process has read of a change in the settings, such as an erasure. */
export const NOTICE_DELAY_MS = 1000;

/** A limit that spans users, as it applies to people or to agents. */
export interface SharedLimit {
  /** Tells it from every other owner's, holder's and limit's. */
  readonly id: string;
  readonly table: Exclude<Table, 'user'>;
  readonly owner: string;
  /** The person or `ALL_AGENTS`. */
  readonly holder: Holder;
  readonly limit: Limit;
  /** `limit` alone. */
  readonly limits: LimitSet;
  /** The key of the tally, which counts this user's use of the limit. Without one, the caller leaves no headroom. */
  readonly tallyKey: string | undefined;
}

/** Everything that one call asks for, so that a store can grant all of it or none. */
export interface Call extends UserCall {
  /** As `userKey` spells it. */
  readonly user: string;
  /** Every call lists them in the same order, so that no two calls can each wait for the other's lease. */
  readonly shared: readonly SharedLimit[];
  /** A cost of 0 takes nothing and waits for no lease, but gets a reading. */
  readonly sharedUnits: Units;
  readonly tenant: string | undefined;
}

export interface StoreVerdict extends Verdict {
  /** For each shared limit whose units came from a lease: when that lease was counted, which is before `at`. */
  readonly leases?: readonly ({ readonly at: number } | undefined)[];
  /** The store is away, and was told to refuse meanwhile. */
  readonly unavailable?: true;
  /** The store is away, and was told to let calls pass meanwhile. */
  readonly unjudged?: true;
}

/** Where a caller stands under each of a call's enforced limits. */
export interface StoreStatus {
  readonly limits: readonly LimitStatus[];
  readonly shared: readonly SharedReading[];
}

/** Gets the owner's state as an update left it at `at`. It must not change or keep that state. */
export type OnCounted = (state: OwnerState, at: number) => void;

/** Whoever has a state in the store. */
export interface StateOwner {
  readonly table: Table;
  readonly owner: string;
}

/** An operator or tenant by name. The service, and all unverified agents together, have the empty name. */
export interface SharedOwner extends StateOwner {
  readonly table: SharedScope;
}

/** What a store may use of the quotas that it serves. */
export interface Host {
  /** Present where settings are in SQL. */
  readonly checkpoints: Checkpoints | undefined;
  /** Told when a server stops answering, and with no error when it answers again. */
  onHealth(server: string, error?: Error): void;
}

/**
 * Where use is counted. Every implementation passes the same contract suite. A store that has the answer at hand returns
 * it without a promise, which would cost about as much as the decision.
 */
export interface Counters {
  /** Whether other processes see the same counts. */
  readonly shared: boolean;
  attach?(host: Host): void;
  /** Resolves once the store has been tried, and rejects if it is set up wrongly. */
  ready(): Promise<void>;
  /** The store's time, or this process's best estimate of it, in whole Unix milliseconds. */
  now(): number;
  charge(call: Call): StoreVerdict | Promise<StoreVerdict>;
  /**
   * Reads a call's limits, and counts nothing. It may go by what the store said up to a second ago, so asking in a loop
   * costs the store one read a second. Nothing if the store is away.
   */
  status(call: Call): Promise<StoreStatus | undefined>;
  /**
   * Applies the update exactly once, and says whether it counted. It never rejects. In an outage that answer is a guess,
   * and `onCounted` is called only once the store has counted it.
   */
  update(table: Table, owner: string, update: Update, onCounted?: OnCounted): boolean | Promise<boolean>;
  /** The `data` of a user's saved hold, unless it has been settled. Rejects if the store is away and it is not known. */
  findHold(user: string, id: string): Promise<string | undefined>;
  /** A user's saved holds whose ids begin with `prefix`. If the store is away, those that this process knows. */
  findHolds(user: string, prefix: string): Promise<SavedHold[]>;
  /** One for each of `limits`, in order. */
  usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]>;
  /** What each of a user's calls would be told if it were the next. It counts nothing. Rejects if the store is away. */
  dryRun(user: string, calls: readonly Call[]): Promise<Verdict[]>;
  /** The present state of each, for reading at once. It counts units that are leased. Rejects if the store is away. */
  readStates(owners: readonly StateOwner[]): Promise<(OwnerState | undefined)[]>;
  /** A limit's use as this process last saw it, less what it has leased and not spent. It never asks the store. */
  knownUse(table: Table, owner: string, holder: Holder, key: string): UseTotals;
  /** Erases a user's counters. With no tenant, it erases them in every tenant too. */
  forget(user: User): Promise<void>;
  /** Follows `forget`, once the settings have announced the erasure. Resolves when no other process keeps the use. */
  finishForgetting?(user: User): Promise<void>;
  /** Drops what this process keeps of users whom another process has erased. */
  onErasedElsewhere?(erasure: Erasure): Promise<void>;
  /** Whether this is the first use of a nonce within `lifeMs`. False too if the signer has too many alive to keep. */
  claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean>;
  /** Posts this process's note on a topic for `lifeMs`, and gives those of the others. Nothing if the store is away. */
  exchange?(topic: string, note: string, lifeMs: number): Promise<string[] | undefined>;
  /** Stores now what would be left to a timer, and waits for writes under way. For a process about to be frozen. */
  flush?(): Promise<void>;
  /** Rejects if use that should have outlasted this process could not be stored. */
  close(): Promise<void>;
}

/** For a limit of an admitted call. A shadow limit that would have refused the call was not charged for it, and reserves nothing. */
export function wasCharged(limit: Limit, violations: readonly Violation[]): boolean {
  if (violations.length === 0) return true;
  const { tallyOf } = limit;
  return !violations.some((violation) =>
    tallyOf
      ? violation.scope === tallyOf.scope && violation.limit.key === tallyOf.key
      : violation.limit === limit || (isOfUserLimit(violation) && reservedKeyOf(violation.limit.key) === limit.key),
  );
}

function isOfUserLimit({ scope }: Violation): boolean {
  return scope === 'grant' || scope === 'agents' || scope === 'user';
}

/** What a call counts in its user's state, given what its limits that span users have said. */
export function userUnitsOf({ limits, units }: UserCall, sharedViolations: readonly Violation[]): Units {
  if (sharedViolations.length === 0) return units;
  return limits.limits.map((limit, i) => (wasCharged(limit, sharedViolations) ? (units[i] as number) : NOT_COUNTED));
}

/**
 * For a budget of the service: the caller's tenant, whose use adds to the headroom that the caller must leave. A rolling
 * limit of the service gives nothing, since tenants divide it by fair shares alone.
 */
export function tenantInBudget({ tenant }: Call, { table, tallyKey }: SharedLimit): string | undefined {
  return table === 'service' && tallyKey !== undefined ? tenant : undefined;
}

export function sharedLimitId(table: Table, owner: string, holder: Holder, key: string): string {
  return `${table} ${holder === undefined ? 'people' : 'agents'} ${key} ${owner}`;
}

export function scopeOfTable(table: SharedLimit['table']): SharedScope {
  return table === 'part' ? 'service' : table;
}

export function unavailableVerdict(at: number): StoreVerdict {
  return { at, readings: [], violations: [], applied: [], unavailable: true };
}

export function sharedViolation({ table, limit }: SharedLimit, waitMs: number): Violation {
  return { scope: scopeOfTable(table), limit, waitMs };
}
