/** Names a checkpoint within a store: an owner of counters or, with the table `nonce`, a used nonce. */
export interface CheckpointName {
  readonly table: string;
  readonly owner: string;
}

/** The saved state of one owner's counters. */
export interface Checkpoint extends CheckpointName {
  /** Of two checkpoints of one owner, the database keeps the one with the higher version. See `nextVersion`. */
  readonly version: number;
  /** A snapshot, as JSON. The database does not interpret it. */
  readonly data: string;
  /** Unix milliseconds. Within an hour after that, the checkpoint is pruned. */
  readonly expiresAt: number;
}

/** A version is a time in microseconds. It rises with each change, even if the clock stands still or goes back. */
export function nextVersion(last: number, now: number): number {
  return Math.max(last + 1, 1000 * now);
}

/** The `store` of embedded counters. For counters in Redis it is their prefix and `1`, such as `gq:1`. */
export const EMBEDDED = 'embedded';

/** A user in one tenant or, with no tenant, in all of them and in none. */
interface ErasedUser {
  readonly user: string;
  readonly tenant?: string | undefined;
}

/** Durable storage for counters that otherwise live in memory, whether a process's or Redis's. */
export interface Checkpoints {
  /**
   * Locks the checkpoints of embedded counters for this process, until the settings are closed. Rejects if another live
   * process holds the lock. The lock of a killed process is free at once on SQLite; on PostgreSQL this waits up to three
   * seconds for it.
   */
  claim(): Promise<void>;
  /** Gives up the lock, if this process holds it. */
  release(): Promise<void>;
  /** A result for each name, in order. A checkpoint that has expired may still be among them. */
  get(store: string, names: readonly CheckpointName[]): Promise<(Checkpoint | undefined)[]>;
  /** Every checkpoint of a store, a page at a time. */
  all(store: string): AsyncIterable<Checkpoint[]>;
  /** Saves all or none, in one statement. No owner may occur twice. */
  save(store: string, checkpoints: readonly Checkpoint[]): Promise<void>;
  /** Like `save`, for a process that is exiting. It blocks, and abandons any write under way. Only SQLite has it. */
  saveAtExit?(store: string, checkpoints: readonly Checkpoint[]): void;
  /** Deletes a user's checkpoints. With `before`, that store can save no earlier version of them for the next day. */
  erase(user: ErasedUser, before?: { readonly store: string; readonly version: number }): Promise<void>;
  /**
   * Gives a function that says whether all the checkpoints that the user has now have been deleted since. It deletes at once
   * those for which `isForgotten` is true.
   */
  watchErasure(
    store: string,
    user: ErasedUser,
    isForgotten: (saved: Checkpoint) => boolean,
  ): Promise<() => Promise<boolean>>;
}
