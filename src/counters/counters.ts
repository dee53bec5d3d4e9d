import type { Checkpoints } from '../common/checkpoints.ts';
import type { Reading, Violation } from '../model/decision.ts';
import type { Limit, SharedScope } from '../model/limit.ts';
import type { Holder } from '../model/pool.ts';
import type { Claim } from '../model/rules.ts';

/** Where a store may note what it looked up for an owner, to spare itself the next look-up. */
export interface Bookmark {
  found: unknown;
}

export interface UserBookmark extends Bookmark {
  /** As `userKey` spells it. */
  readonly key: string;
}

/** Where in its user's pool a grant's counter is, for as long as the pool has this layout. */
export interface GrantBookmark {
  readonly agent: string;
  layout: number;
  counter: number;
}

/** The kinds of owner that a pool can have. A `part` is a tenant's part of the service's capacity. */
export type Table = 'user' | SharedScope | 'part';

/** A claim on a counter that spans users. */
export interface SharedClaim extends Claim, Bookmark {
  readonly table: Exclude<Table, 'user'>;
  readonly owner: string;
  /** A shared pool tells people from agents, but not one agent from another. */
  readonly holder: Holder;
}

/** Everything that one call asks for, so that a store can grant all of it or none. */
export interface Charge {
  /** Whose pools `claims` are on, as `userKey` spells it. */
  readonly user: string;
  readonly holder: Holder;
  readonly claims: readonly Claim[];
  readonly shared: readonly SharedClaim[];
  readonly bookmark?: Bookmark | undefined;
}

/** Says where a call's units were put. A store may add what it needs to find them again. */
export interface Receipt {
  /** The store's time. */
  readonly at: number;
}

/** With it, `amend` adds units as of now. */
export const NO_RECEIPT: Receipt = { at: 0 };

export interface Verdict extends Receipt {
  /** One for each of the charge's `claims`, in order. None if the store is away, and was told to let all through. */
  readonly readings: readonly Reading[];
  /** The call was charged unless one of these is enforced. A shadow limit among them was not charged either way. */
  readonly violations: readonly Violation[];
  /** The store is away, and was told to refuse meanwhile. */
  readonly unavailable?: true;
}

/** More units, or fewer, under the limit of one of a charge's claims or of a further one. */
export interface Correction {
  readonly claim: Claim | SharedClaim;
  readonly units: number;
}

/** Units held in one of a user's pools. */
export interface PoolUse {
  readonly person: number;
  readonly grants: ReadonlyMap<string, number>;
}

/** What a store may use of the quotas that it serves. */
export interface Host {
  /** Where settings are in SQL. */
  readonly checkpoints: Checkpoints | undefined;
  /** Told when a server stops answering, and with no error when it answers again. */
  onHealth(server: string, error?: Error): void;
}

/** Where use is counted. Every implementation passes the same contract suite. */
export interface Counters {
  /** Whether other processes see the same counts. */
  readonly shared: boolean;
  attach?(host: Host): void;
  /** Resolves once the store has been tried, and rejects if it is set up wrongly. */
  ready(): Promise<void>;
  charge(charge: Charge): Verdict | Promise<Verdict>;
  /** A short cut for `charge`, for an agent under one limit of its user's and at most one of its operator's. With no reading, nothing was charged. */
  admit?(user: UserBookmark, grant: GrantBookmark, claim: Claim, shared: SharedClaim | undefined): Reading | undefined;
  /** Applies corrections at most once, with no regard to room. Its receipt is for those that were added as of now. */
  amend(charge: Charge, receipt: Receipt, corrections: readonly Correction[]): Promise<Receipt>;
  /** One for each of `limits`, in order. */
  usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]>;
  /** Erases a user's counters. `limits` are all that they may have counted under. */
  forget(user: string, limits: readonly Limit[]): Promise<void>;
  /** Whether this is the first use of a nonce within `lifeMs`. False too if the signer has too many alive to keep. */
  claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean>;
  /** Posts this process's note on a topic for `lifeMs`, and gives those of the others. Nothing if the store is away. */
  exchange?(topic: string, note: string, lifeMs: number): Promise<string[] | undefined>;
  close(): Promise<void>;
}

export const NO_VIOLATIONS: readonly Violation[] = [];

export function isEnforced(violation: Violation): boolean {
  return !violation.limit.shadow;
}

/** For a claim of an admitted call. A shadow limit that would have refused the call was not charged for it. */
export function wasTaken(claim: Claim, { violations }: Verdict): boolean {
  return !violations.some(({ limit }) => limit === claim.limit);
}

export function isShared(claim: Claim | SharedClaim): claim is SharedClaim {
  return 'table' in claim;
}

export function sharedViolation({ table, limit }: SharedClaim, waitMs: number): Violation {
  return { scope: table === 'part' ? 'service' : table, limit, waitMs };
}
