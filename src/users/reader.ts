import { BatchReader } from '../common/batch-reader.ts';
import { READ_MS, within } from '../settings/deadline.ts';
import type { Account, RowQuery, UserRows } from '../settings/rows.ts';
import type { SettingsStore } from '../settings/store.ts';
import type { UserRecord } from './record.ts';
import type { Records } from './records.ts';

const USERS_PER_READ = 500;

/** A read of one user's rows that is under way. */
interface Read {
  /** The user has changed since it began, so it may have old rows, and is repeated. */
  isOutdated: boolean;
}

/** Fills records with their users' rows, and reads them again when they have changed. */
export class Reader {
  readonly #records: Records;
  readonly #now: () => number;
  readonly #rows: BatchReader<RowQuery, UserRows>;
  readonly #reads = new Map<string, Read[]>();
  /** The first load of each record, which all of its calls wait for, in order. */
  readonly #loads = new Map<UserRecord, Promise<UserRecord>>();
  /** The users that have changed in the store, with the agents that did, or `all`. */
  readonly #stale = new Map<string, Set<string> | 'all'>();

  constructor(store: SettingsStore, records: Records, now: () => number) {
    this.#records = records;
    this.#now = now;
    this.#rows = new BatchReader((queries) => store.read(queries), USERS_PER_READ);
  }

  /** Like `reload`, unless that is under way already. */
  load(record: UserRecord): Promise<UserRecord> {
    let loading = this.#loads.get(record);
    if (loading === undefined) {
      loading = this.reload(record).finally(() => this.#loads.delete(record));
      this.#loads.set(record, loading);
    }
    return loading;
  }

  /** Gives the account's record, as the store has it now. That is a new record if the old one was erased meanwhile. */
  reload(account: Account): Promise<UserRecord> {
    const { lastBatch = 0, isBeingWritten = false } = this.#records.find(account) ?? {};
    const reading = this.#read({ user: account.user }, (rows) => {
      const record = this.#records.open(account);
      record.adopt(rows, undefined, this.#now(), !isBeingWritten && record.lastBatch === lastBatch);
      return record;
    });
    return within(READ_MS, 'read', reading);
  }

  /** For rows that this process has just written. */
  adopt(query: RowQuery, rows: UserRows): void {
    this.outdate(query.user);
    this.#adoptIfLoaded(query, rows);
  }

  /** Call this after any write to the user's rows. */
  outdate(user: string): void {
    for (const read of this.#reads.get(user) ?? []) read.isOutdated = true;
  }

  /** Has `refresh` read these rows again. */
  markStale({ user, agents }: RowQuery): void {
    this.outdate(user);
    if (!this.#records.of(user).some(({ isLoaded }) => isLoaded)) return;
    const known = this.#stale.get(user) ?? new Set();
    if (known !== 'all') for (const agent of agents ?? []) known.add(agent);
    this.#stale.set(user, agents === undefined ? 'all' : known);
  }

  /** Reads what is stale, and calls `onRead` for each user. What fails stays stale. Each page has its own deadline. */
  async refresh(onRead: (user: string) => void): Promise<void> {
    const readAgain = async (user: string): Promise<void> => {
      const agents = this.#stale.get(user);
      if (agents === undefined) return;
      this.#stale.delete(user);
      const query = { user, agents: agents === 'all' ? undefined : [...agents] };
      try {
        await this.#read(query, (rows) => this.#adoptIfLoaded(query, rows));
      } catch (error) {
        this.markStale(query);
        throw error;
      }
      onRead(user);
    };
    const users = [...this.#stale.keys()];
    for (let i = 0; i < users.length; i += USERS_PER_READ)
      await within(READ_MS, 'read', Promise.all(users.slice(i, i + USERS_PER_READ).map(readAgain)));
  }

  #adoptIfLoaded({ user, agents }: RowQuery, rows: UserRows): void {
    for (const record of this.#records.of(user)) if (record.isLoaded) record.adopt(rows, agents, this.#now());
  }

  /** `use` gets the rows in the same turn in which they are known to be current. */
  async #read<T>(query: RowQuery, use: (rows: UserRows) => T): Promise<T> {
    const { user } = query;
    const read = { isOutdated: false };
    this.#reads.set(user, [...(this.#reads.get(user) ?? []), read]);
    try {
      for (;;) {
        const rows = await this.#rows.read(query);
        if (!read.isOutdated) return use(rows);
        read.isOutdated = false;
      }
    } finally {
      const others = (this.#reads.get(user) as Read[]).filter((other) => other !== read);
      if (others.length > 0) this.#reads.set(user, others);
      else this.#reads.delete(user);
    }
  }
}
