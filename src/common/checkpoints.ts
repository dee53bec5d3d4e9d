/** The saved state of some counters. To the database it is opaque. */
export interface Checkpoint {
  /** Any text, of up to about 7,000 characters. */
  readonly owner: string;
  /** JSON. */
  readonly data: string;
  /** Unix milliseconds. From then on it is not returned, and may be pruned. */
  readonly expiresAt: number;
}

/** Where counters that live in one process's memory outlast it. */
export interface Checkpoints {
  /**
   * Makes them this process's alone, until the settings are closed. It rejects if a live process has them. A killed
   * one's claim is free at once on SQLite; on PostgreSQL this waits a few seconds for it.
   */
  claim(): Promise<void>;
  /** Those of `owners` that have not expired, in no particular order. */
  get(owners: string[], now: number): Promise<Checkpoint[]>;
  /** Adds each, or replaces its owner's. Up to 500 are saved together or not at all. */
  save(rows: Checkpoint[]): Promise<void>;
  remove(owners: string[]): Promise<void>;
}
