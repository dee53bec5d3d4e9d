// All that Redis and PostgreSQL are asked to do. A store keeps entries in order and adds its time to each. It does
// not read them, and knows no rule.

import type { QuotaError } from '../../common/errors.ts';
import type { Table } from '../counters.ts';

/** An entry starts with the id of the batch that wrote it, which has this many characters. */
export const ID_LENGTH = 15;

/** Neither can occur in an entry, whose text is JSON and digits. */
export const ENTRY_START = '\x1d';
export const ANSWER_START = '\x1e';
/** Starts an answer that has the whole log. */
export const WHOLE_LOG = '!';

/**
 * How long a store remembers a batch and its reply, so that sending it again is harmless. After a longer outage, the
 * calls that were in flight when it began may count twice.
 */
export const IDEMPOTENCY_MS = 3_600_000;

/** A log is kept a little longer than is needed, so that its expiry need not be moved with every call. */
export const TTL_MARGIN = 1.1;

/** What a batch asks of one owner's log. */
export interface Append {
  readonly table: Table;
  readonly owner: string;
  /** The id of the last entry that the sender has seen, or '' for none. */
  readonly seen: string;
  /** Unless this is '', the store appends an entry: the batch's id, the store's time, a space, and this. */
  readonly records: string;
  /** Unless this is '', it is a whole entry that replaces `seen` and all before it, if `seen` is still in the log. */
  readonly snapshot: string;
  /** With `records`: if the log would expire sooner than this from now, it is kept for `TTL_MARGIN` times as long. */
  readonly ttlMs: number;
}

export interface Batch {
  /** Eight characters that name the process, and then a serial number in base 36. */
  readonly id: string;
  /** The hash slot of all its logs. */
  readonly hashSlot: number;
  /**
   * Where the store keeps the batch's id and reply, in that hash slot. A batch is not run if its id or a later one is
   * there. A batch with no records to append needs none, and has ''.
   */
  readonly replyKey: string;
  /** Replaces the store's clock, for tests. */
  readonly now: number | undefined;
  /** At most one for each log. */
  readonly appends: readonly Append[];
}

/** Users' counters as version 0.1 kept them. Each lies in the hash slot of that user's log. See carry-over.ts. */
export interface Format1Store {
  /** The text for `loadFormat1`, or '' if there is none. */
  read(owner: string): Promise<string>;
  erase(owner: string): Promise<unknown>;
  /** Makes `entry` the first of a user's log, unless the log has begun. */
  startLog(owner: string, entry: string, ttlMs: number): Promise<unknown>;
}

/**
 * A store is made of servers, and each log lies in a hash slot of one server. Only Redis can have more than one of either.
 * Any method may reject or never answer; the shard client decides what is an outage.
 */
export interface LogStore {
  /** For messages. */
  readonly name: string;
  /** The latest error that waiting will not cure, such as a wrong password. */
  readonly fault: QuotaError | undefined;
  /** A store that can lose its data has this, and is backed up in SQL. See `BackupParts`. */
  readonly volatile?: { readonly store: string; connection(): number };
  readonly format1?: Format1Store | undefined;
  /** Resolves once `servers` is known. Rejects at the first connection error, or when `signal` aborts. */
  open(signal: AbortSignal): Promise<void>;
  /** One hash slot of each server, by the server's name. */
  servers(): Map<string, number>;
  hashSlotOf(table: Table, owner: string): number;
  serverOf(hashSlot: number): string;
  /** Rejects unless the hash slot's server can do all that is asked of it here. Gives that server's time. */
  checkHealth(hashSlot: number): Promise<number>;
  /**
   * Runs a batch as one transaction. The reply is the store's time and then, for each append, `ANSWER_START` and the
   * entries after `seen`, each after an `ENTRY_START`. The new entry is left out. If `seen` is not in the log, the
   * answer is `WHOLE_LOG` and all the entries. A batch that has been run before gets the reply that it got then.
   */
  run(batch: Batch): Promise<string>;
  /** Gives the reply to a batch that has been run. For any other batch it gives '', and bars it from ever running. */
  cancel(batch: Batch): Promise<string>;
  /** Makes `snapshot` a log's only entry, if the log still has the entry `entryId`. Says whether it had. */
  replace(table: Table, owner: string, entryId: string, snapshot: string): Promise<boolean>;
  /** For messages: where an operator finds this log. */
  describe(table: Table, owner: string): string;
  /** Deletes the replies under these keys, all of one hash slot. A store that has few such keys need not. */
  dropReplies?(hashSlot: number, replyKeys: readonly string[]): Promise<unknown>;
  erase(table: Table, owner: string): Promise<void>;
  /**
   * Erases some of the logs that a user has in tenants on the hash slot's server. Gives a cursor with which to go on, or
   * nothing at the end. A missing permission is returned and not thrown, since it is no outage.
   */
  eraseInTenants(user: string, hashSlot: number, cursor: string | undefined): Promise<string | undefined | QuotaError>;
  /** Records a nonce's digest for `lifeMs`, and says whether it was new. */
  useNonce(signer: string, digest: Buffer, lifeMs: number, now: number | undefined): Promise<boolean>;
  nonceHashSlot(signer: string, digest: Buffer): number;
  /** Posts a process's note on a topic for `lifeMs`, and gives those of the other processes. */
  exchange(topic: string, process: string, note: string, lifeMs: number, now: number | undefined): Promise<string[]>;
  noteHashSlot(topic: string): number;
  /** Drops the connections to a server that is silent or no longer the primary, so that new ones are made. */
  reconnect(server: string): void;
  close(): Promise<void>;
}
