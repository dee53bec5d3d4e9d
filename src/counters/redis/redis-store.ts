import keySlot from 'cluster-key-slot';
import { QuotaError } from '../../common/errors.ts';
import { clientOfMachine } from '../../policy/caller.ts';
import { canonicalKey, userOfKey } from '../../policy/erasure.ts';
import type { Table } from '../counters.ts';
import type { Batch, Format1Store, LogStore } from '../log/log-store.ts';
import { MAX_NONCES } from '../nonces.ts';
import type { Address } from './client.ts';
import { Connection } from './connection.ts';
import { APPEND, CANCEL, EXCHANGE, HEALTH_CHECK, NONCE, READ_FORMAT_1, REPLACE, START_LOG } from './scripts.ts';

/** A signer's nonces are spread over this many keys, so that no key is touched by every signed call. */
const NONCE_KEYS = 64;

/** Tags of hash slots all over the range. A server that has them all is no shard of a Cluster. */
const SCATTERED_TAGS = Array.from({ length: 32 }, (_, tag) => String(tag));

/**
 * A `proxy` is a clustered Redis behind one address, such as Azure Managed Redis or Redis Cloud. Like a Cluster, it
 * refuses a script whose keys lie in two hash slots.
 */
type Layout = 'unsharded' | 'cluster' | 'proxy';

/**
 * Logs in Redis. A key is the prefix, the number of its format, and a Cluster hash tag in braces. What the tag starts with
 * is ours, so no id can leave it empty.
 */
export class RedisStore implements LogStore {
  readonly name = 'Redis';
  readonly volatile: NonNullable<LogStore['volatile']>;
  readonly #connection: Connection;
  readonly #prefix: string;
  /** It is not known until a first health check has passed. */
  #layout: Layout | undefined;
  readonly #tags = new Map<number, string>();
  #tagsTried = 0;
  readonly #format1: Format1Store = {
    read: (owner) => this.#connection.run(READ_FORMAT_1, [this.#format1Key('user', owner)], []),
    erase: (owner) => this.#connection.send('del', [this.#format1Key('user', owner)]),
    startLog: (owner, entry, ttlMs) =>
      this.#connection.run(START_LOG, [this.#logKey('user', owner)], ['', entry, ttlMs]),
  };

  constructor(address: Address, prefix: string) {
    this.#connection = new Connection(address);
    this.#prefix = prefix;
    this.volatile = { store: `${prefix}1`, connection: () => this.#connection.count };
  }

  get fault(): QuotaError | undefined {
    return this.#connection.fault;
  }

  /** Version 0.1 could not run behind a proxy. */
  get format1(): Format1Store | undefined {
    return this.#layout === 'proxy' ? undefined : this.#format1;
  }

  open(signal: AbortSignal): Promise<void> {
    return this.#connection.open(signal);
  }

  servers(): Map<string, number> {
    return this.#connection.servers();
  }

  hashSlotOf(table: Table, owner: string): number {
    return this.#isSharded() ? keySlot(this.#logKey(table, owner)) : 0;
  }

  serverOf(hashSlot: number): string {
    return this.#connection.serverOf(hashSlot);
  }

  async checkHealth(hashSlot: number): Promise<number> {
    const layout = this.#layout ?? (await this.#inspectServer(hashSlot));
    const [seconds, micros] = await this.#connection.run<[string, string]>(
      HEALTH_CHECK,
      [this.#keyIn(hashSlot, 'probe')],
      [],
    );
    this.#layout = layout;
    return Number(seconds) * 1000 + Math.floor(Number(micros) / 1000);
  }

  run({ id, hashSlot, replyKey, now, appends }: Batch): Promise<string> {
    const keys = [this.#replyKey(hashSlot, replyKey)];
    let text = '';
    for (const { table, owner, seen, records, snapshot, ttlMs } of appends) {
      const mayImport = seen === '' && this.format1 !== undefined;
      keys.push(this.#logKey(table, owner));
      if (mayImport) keys.push(this.#format1Key(table, owner));
      text += `${mayImport ? '?' : seen}\x1e${ttlMs}\x1e${records}\x1e${snapshot}\x1e`;
    }
    return this.#connection.run(APPEND, keys, [now ?? '', id, replyKey === '' ? '' : '1', text, appends.length]);
  }

  cancel({ id, hashSlot, replyKey }: Batch): Promise<string> {
    return this.#connection.run(CANCEL, [this.#replyKey(hashSlot, replyKey)], ['', id]);
  }

  async replace(table: Table, owner: string, entryId: string, snapshot: string): Promise<boolean> {
    return (await this.#connection.run(REPLACE, [this.#logKey(table, owner)], [entryId, snapshot])) === 1;
  }

  describe(table: Table, owner: string): string {
    return `the Redis key ${JSON.stringify(this.#logKey(table, owner))}`;
  }

  dropReplies(hashSlot: number, replyKeys: readonly string[]): Promise<unknown> {
    return this.#connection.send(
      'del',
      replyKeys.map((key) => this.#replyKey(hashSlot, key)),
    );
  }

  async erase(table: Table, owner: string): Promise<void> {
    const format1 = this.#layout === 'proxy' ? [] : [this.#format1Key(table, owner)];
    await this.#connection.send('del', [this.#logKey(table, owner), ...format1]);
  }

  async eraseInTenants(user: string, hashSlot: number, cursor = '0'): Promise<string | undefined | QuotaError> {
    try {
      const [next, keys] = await this.#scanForUser(user, hashSlot, cursor);
      await Promise.all(keys.map((key) => this.#connection.send('del', [key])));
      return next === '0' ? undefined : next;
    } catch (cause) {
      if (!(cause as Error).message.startsWith('NOPERM')) throw cause;
      const message = "finding a user's counters in every tenant needs SCAN; add +scan to the Redis user's ACL";
      return new QuotaError('store-misconfigured', message, { cause });
    }
  }

  async useNonce(signer: string, digest: Buffer, lifeMs: number, now: number | undefined): Promise<boolean> {
    const args = [now ?? '', digest.toString('base64url'), lifeMs, MAX_NONCES / NONCE_KEYS];
    return (await this.#connection.run(NONCE, [this.#nonceKey(signer, digest)], args)) === 1;
  }

  nonceHashSlot(signer: string, digest: Buffer): number {
    return keySlot(this.#nonceKey(signer, digest));
  }

  exchange(topic: string, process: string, note: string, lifeMs: number, now: number | undefined): Promise<string[]> {
    return this.#connection.run(EXCHANGE, [this.#key(2, `notes:${topic}`)], [now ?? '', process, note, lifeMs]);
  }

  noteHashSlot(topic: string): number {
    return keySlot(this.#key(2, `notes:${topic}`));
  }

  reconnect(server: string): void {
    this.#connection.reconnect(server);
  }

  async close(): Promise<void> {
    this.#connection.close();
  }

  /** One step of a search for the user's keys in tenants, of both formats. */
  async #scanForUser(user: string, hashSlot: number, cursor: string): Promise<[cursor: string, keys: string[]]> {
    const start = `${globEscaped(this.#prefix)}[12]:{user:`;
    const formerUser = clientOfMachine({ user });
    if ((user.includes('@') || formerUser !== user) && this.#layout !== 'proxy') {
      // Format 1 has a key for each spelling of an email address, and a machine's under its own id.
      const part = user.includes('@') ? '@' : globEscaped(`${JSON.stringify(formerUser).slice(1)}]`);
      const [next, keys] = await this.#connection.scan(hashSlot, cursor, `${start}*${part}*}`);
      const isOfUser = (key: string): boolean => {
        const id = userOfKey(canonicalKey(key.slice(`${this.#prefix}1:{user:`.length, -1)))?.user;
        return id === user || (id === formerUser && key.startsWith(`${this.#prefix}1`));
      };
      return [next, keys.filter(isOfUser)];
    }
    // A tenant's key is `["tenant","user"]`, and a quote inside an id is always escaped.
    const ending = `",${JSON.stringify(user)}]`;
    const escaped = globEscaped(this.#layout === 'proxy' ? withoutBraces(ending) : ending);
    return this.#connection.scan(hashSlot, cursor, `${start}\\["*${escaped}}`);
  }

  /** Finds the layout, and tries the commands that no script uses, so that a missing permission shows at the start. */
  async #inspectServer(hashSlot: number): Promise<Layout> {
    const connection = this.#connection;
    const evalWith = (...keys: string[]): Promise<unknown> =>
      connection.send('eval', ['return 1', keys.length, ...keys]);
    await connection.send('info', ['server']);
    if (connection.isCluster) {
      await Promise.all([connection.send('asking', []), evalWith(this.#keyIn(hashSlot, 'probe'))]);
      return 'cluster';
    }
    const keys = SCATTERED_TAGS.map((tag) => `${this.#key(2, tag)}:probe`);
    try {
      await evalWith(...keys);
      return 'unsharded';
    } catch (error) {
      if (!(error as Error).message.includes('CROSSSLOT')) throw error;
      // A shard of a Cluster answers MOVED for some of these.
      await Promise.all(keys.map((key) => evalWith(key)));
      return 'proxy';
    }
  }

  #isSharded(): boolean {
    return this.#layout === 'proxy' || this.#connection.isCluster;
  }

  #key(format: 1 | 2, tag: string): string {
    return `${this.#prefix}${format}:{${tag}}`;
  }

  /** Proxies do not all find the same tag in a key with several braces, so there an id's braces are escaped. */
  #logKey(table: Table, owner: string): string {
    return this.#key(2, `${table}:${this.#layout === 'proxy' ? withoutBraces(owner) : owner}`);
  }

  /** Where version 0.1 kept an owner's counters. */
  #format1Key(table: Table, owner: string): string {
    return this.#key(1, `${table}:${owner}`);
  }

  #nonceKey(signer: string, digest: Buffer): string {
    return this.#key(1, `nonces:${digest.readUInt8() % NONCE_KEYS}:${signer}`);
  }

  #replyKey(hashSlot: number, name: string): string {
    return this.#keyIn(hashSlot, `ran:${name}`);
  }

  /** A key of this process's own, in the given hash slot. */
  #keyIn(hashSlot: number, name: string): string {
    return `${this.#key(2, this.#isSharded() ? this.#tagOf(hashSlot) : '0')}:${name}`;
  }

  #tagOf(hashSlot: number): string {
    while (!this.#tags.has(hashSlot)) {
      const tag = String(this.#tagsTried++);
      if (!this.#tags.has(keySlot(tag))) this.#tags.set(keySlot(tag), tag);
    }
    return this.#tags.get(hashSlot) as string;
  }
}

function withoutBraces(text: string): string {
  return text.replace(/[{}%]/g, encodeURIComponent);
}

function globEscaped(text: string): string {
  return text.replace(/[\\*?[\]]/g, '\\$&');
}
