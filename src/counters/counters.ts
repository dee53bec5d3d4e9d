import type { Checkpoints } from '../common/checkpoints.ts';
import type { QuotaError } from '../common/errors.ts';
import type { AppliedLimit } from '../model/applied-limit.ts';
import type { Violation } from '../model/decision.ts';
import type { UserCall, Verdict } from '../model/explain.ts';
import { type Limit, reservedKeyOf, type SharedScope } from '../model/limit.ts';
import type { LimitSet } from '../model/limit-set.ts';
import type { Holder, OwnerState } from '../model/owner-state.ts';
import { NOT_COUNTED, type Units } from '../model/transaction.ts';
import type { Update } from '../model/update.ts';
import type { User } from '../policy/caller.ts';
import type { Erasure } from '../policy/erasure.ts';

/** The kinds of owner. A `part` is a tenant's fair share of the service's limits. Stores use these names in their keys. */
export type Table = 'user' | SharedScope | 'part';

export function byTable<Value>(make: (table: Table) => Value): Record<Table, Value> {
  const [user, operator, tenant] = [make('user'), make('operator'), make('tenant')];
  return { user, operator, tenant, service: make('service'), part: make('part') };
}

/** Within this time every process has read of a change in the settings, such as an erasure. */
export const NOTICE_DELAY_MS = 1000;

/** A limit that spans users, as it applies to people or to agents. */
export interface SharedLimit {
  /** Unique to this owner, holder and limit. */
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
  /** Whether a hold's `upTo` is reserved under it. That is so for an enforced budget of tokens, money or the like. */
  readonly takesReservations: boolean;
}

/** A store's entry for one user. Whoever keeps it saves the store a look-up on each call. */
export interface UserHandle {
  /** Set once the store has swept or erased the entry. Each call then costs a look-up, until the user is reopened. */
  readonly isDropped: boolean;
  /** A hint that a call is about to be judged. */
  prefetch(): void;
}

/** Everything that one call asks for, so that a store can grant all of it or none. */
export interface Call extends UserCall {
  /** As `userKey` spells it. */
  readonly user: string;
  /** What `Counters.open` gave for that user. */
  readonly handle: UserHandle;
  /** Every call lists them in the same order, so that no two calls can each wait for the other's lease. */
  readonly shared: readonly SharedLimit[];
  /** A cost of 0 takes nothing and waits for no lease, but gets a reading. */
  readonly sharedUnits: Units;
  readonly tenant: string | undefined;
}

export interface StoreVerdict extends Verdict {
  /** For each shared limit whose units came from a lease: when that lease was counted, which is before `at`. */
  readonly leases?: readonly ({ readonly at: number } | undefined)[];
  /** For each shared limit: what the call has reserved there, as `expiresAt, units`. The engine adds this. */
  readonly reserved?: readonly ({ readonly limit: AppliedLimit; readonly entries: number[] } | undefined)[];
  /** The store is away, and was told to refuse meanwhile. */
  readonly unavailable?: true;
  /** The store is away, and was told to let calls pass meanwhile. */
  readonly unjudged?: true;
}

/** Gets the owner's state as an update left it at `at`. It must not change or keep that state. */
export type OnCounted = (state: OwnerState, at: number) => void;

/** The owner of a state in the store. */
export interface StateOwner {
  readonly table: Table;
  readonly owner: string;
}

/** An operator or tenant by name. The service, and all unverified agents together, have the empty name. */
export interface SharedOwner extends StateOwner {
  readonly table: SharedScope;
}

/** Units of a shared limit that its state counts, though no admitted call has taken them. */
export interface LeasedUnits {
  /** This process has leased them, and may yet spend them. */
  readonly unspent: number;
  /** Calls have taken them that their users' limits have yet to judge. */
  readonly pending: number;
}

export const NOT_LEASED: LeasedUnits = { unspent: 0, pending: 0 };

/** One owner's counters as this process knows them. Read it at once, and never change it. */
export interface OwnerView {
  readonly state: OwnerState;
  leased(holder: Holder, key: string): LeasedUnits;
}

export interface ReadOptions {
  /** An answer from the store that is younger than this is used again. By default the store is asked. */
  readonly maxAgeMs?: number;
  /** A call or an update is likely to follow. Embedded counters are then claimed for this process. */
  readonly beforeWrite?: boolean;
}

export interface ReadResult {
  /** One for each owner, in order. */
  readonly views: readonly OwnerView[];
  /** Set if the store is away. The views then have only what this process knows. */
  readonly outage?: QuotaError | undefined;
}

/** What a store may use of the quotas that it serves. */
export interface Host {
  /** Present where settings are in SQL. */
  readonly checkpoints: Checkpoints | undefined;
  /** Told when a server stops answering, and with no error when it answers again. */
  onHealth(server: string, error?: Error): void;
  /** Told where stored counters could not be read, such as `the Redis key "…"`. It never throws. */
  onDamage(place: string): void;
}

/**
 * Where use is counted. Every implementation passes the same contract suite. A store that has the answer at hand returns
 * it without a promise, which would cost about as much as the decision.
 */
export interface Counters {
  /** Whether other processes see the same counts. */
  readonly shared: boolean;
  attach?(host: Host): void;
  /** Only counters in memory have this. They call `listener` before they judge or read, so that it can renew slots. */
  beforeUse?(listener: (now: number) => void): void;
  /** Resolves once the store has been tried, and rejects if it is set up wrongly. */
  ready(): Promise<void>;
  /** Like `ready`, but it also rejects if the store is away. */
  check(): Promise<void>;
  /** The store's time, or this process's best estimate of it, in whole Unix milliseconds. */
  now(): number;
  /** `user` is as `userKey` spells it. This never asks the store. */
  open(user: string): UserHandle;
  /** Comes just before a call, a read or an erasure. Version 0.1 counted each spelling of an email address apart. */
  noteSpelling?(caller: User): void;
  /** Judges a call, and charges it if it is admitted. */
  judge(call: Call): StoreVerdict | Promise<StoreVerdict>;
  /**
   * Applies the update exactly once, and says whether it counted. It never rejects. In an outage that answer is a guess,
   * and `onCounted` is called only once the store has counted it. A user's `handle` saves a look-up.
   */
  update(
    table: Table,
    owner: string,
    update: Update,
    onCounted?: OnCounted,
    handle?: UserHandle,
  ): boolean | Promise<boolean>;
  /** Gives a promise while use that the store has lost may be on its way back. Spent credit looks unspent until then. */
  restoring?(table: Table, owner: string): Promise<void> | undefined;
  /** Counts nothing. Rejects if the store is set up wrongly. See views.ts for what can be worked out from the result. */
  read(owners: readonly StateOwner[], options?: ReadOptions): Promise<ReadResult>;
  /** Like `read`, from what this process knows already. */
  peek(table: Table, owner: string): OwnerView;
  /**
   * Erases a user's counters; with no tenant, in every tenant too. Then it calls `announce`, which says whether other
   * processes will hear of the erasure. If so, this resolves once none of them keeps the use.
   */
  erase(user: User, announce: () => Promise<boolean>): Promise<void>;
  /** Drops what this process keeps of users whom another process has erased. */
  onErasedElsewhere(erasure: Erasure): Promise<void>;
  /** Whether this is the first use of a nonce within `lifeMs`. False too if the signer has too many alive to keep. */
  claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean>;
  /** Posts this process's note on a topic for `lifeMs`, and gives those of the others. Nothing if the store is away. */
  exchange?(topic: string, note: string, lifeMs: number): Promise<string[] | undefined>;
  /** Stores now what would be left to a timer, and waits for writes under way. For a process about to be frozen. */
  flush?(): Promise<void>;
  /** Rejects if use that should have outlasted this process could not be stored. */
  close(): Promise<void>;
}

/** Whether an admitted call was charged under `limit`. A shadow limit that would have refused it takes nothing. */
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
