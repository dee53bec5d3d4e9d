import { hash } from 'node:crypto';
import type { QuotaError } from '../../common/errors.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Table } from '../counters.ts';
import { ANSWER_START, type Batch, ENTRY_START, type LogStore } from '../log/log-store.ts';
import { Connections } from './connections.ts';
import { CLOCK, functionName, schemaOf, TABLES } from './schema.ts';

const ONLY_SERVER = 'postgres';
const PRUNE_MS = 60_000;
const ROWS_PER_DELETE = 1000;

/** It fails on a standby, without a permission, or where a batch would fail for another's sake. It writes no row. */
const healthCheckOf = (p: string): string => `
  ${TABLES.map((table) => `update ${p}${table} set key = key where false; delete from ${p}${table} where false;`).join('\n')}
  ${TABLES.map((table) => `insert into ${p}${table} select * from ${p}${table} where false;`).join('\n')}
  select ${functionName(p)}('', '', null, '[]');
  do $$ begin
    if current_setting('transaction_isolation') <> 'read committed' then
      raise serialization_failure using message = 'its transactions are ' || current_setting('transaction_isolation');
    end if;
  end $$`;

/** Logs in PostgreSQL: a row for each owner, and one statement for each batch. */
export class PostgresStore implements LogStore {
  readonly name = 'PostgreSQL';
  readonly #connections: Connections;
  readonly #prefix: string;
  readonly #append: string;
  #pruning: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(url: string, prefix: string, timeoutMs: number) {
    this.#connections = new Connections(url, timeoutMs);
    this.#prefix = prefix;
    this.#append = `select ${functionName(prefix)}($1, $2, $3, $4) as reply`;
  }

  get fault(): QuotaError | undefined {
    return this.#connections.fault;
  }

  async open(): Promise<void> {}

  servers(): Map<string, number> {
    return new Map([[ONLY_SERVER, 0]]);
  }

  hashSlotOf(): number {
    return 0;
  }

  nonceHashSlot(): number {
    return 0;
  }

  noteHashSlot(): number {
    return 0;
  }

  serverOf(): string {
    return ONLY_SERVER;
  }

  /** It also makes the tables, so a process can start while the database is away. */
  async checkHealth(): Promise<number> {
    const [prefix, connections] = [this.#prefix, this.#connections];
    await connections.checkSearchPath(`${prefix}logs`);
    await connections.query(schemaOf(prefix));
    await connections.query(healthCheckOf(prefix));
    if (this.#pruning === undefined) this.#pruneIn(0);
    return Number((await connections.query<{ now: string }>(`select ${CLOCK} as now`)).rows[0]?.now);
  }

  async run(batch: Batch): Promise<string> {
    return this.#withAnswersApart(batch, await this.#run(batch));
  }

  async cancel(batch: Batch): Promise<string> {
    return this.#withAnswersApart(batch, await this.#call(batch, []));
  }

  async replace(table: Table, owner: string, entryId: string, snapshot: string): Promise<boolean> {
    const { rowCount } = await this.#connections.query(
      `update ${this.#prefix}logs set snapshot = $3, entries = '' where key = $1 and strpos(entries, $2) > 0`,
      [logKey(table, owner), ENTRY_START + entryId, ascii(snapshot)],
    );
    return rowCount === 1;
  }

  describe(table: Table, owner: string): string {
    return `the row "${logKey(table, owner)}" of ${this.#prefix}logs (${table} ${JSON.stringify(owner)})`;
  }

  async erase(table: Table, owner: string): Promise<void> {
    await this.#connections.query(`delete from ${this.#prefix}logs where key = $1`, [logKey(table, owner)]);
  }

  async eraseInTenants(user: string): Promise<undefined> {
    // '/' is the character after '.'.
    const sql = `delete from ${this.#prefix}logs where key > $1 || '.' and key < $1 || '/'`;
    await this.#connections.query(sql, [keyOf('tenants', user)]);
  }

  /** With `now`, a row's expiry is on that clock, and so is not for pruning by the database's. */
  async useNonce(signer: string, digest: Buffer, lifeMs: number, now: number | undefined): Promise<boolean> {
    const { rowCount } = await this.#connections.query(
      `insert into ${this.#prefix}nonces as n values ($1, coalesce($2, ${CLOCK}) + $3)
      on conflict (key) do update set expires_at = excluded.expires_at where n.expires_at <= excluded.expires_at - $3`,
      [keyOf(digest.toString('base64url'), signer), now, lifeMs],
    );
    return rowCount === 1;
  }

  async exchange(
    topic: string,
    process: string,
    note: string,
    lifeMs: number,
    now: number | undefined,
  ): Promise<string[]> {
    const { rows } = await this.#connections.query<{ note: string }>(
      `with posted as (
        insert into ${this.#prefix}notes values ($1, $2, $3, coalesce($4, ${CLOCK}) + $5)
        on conflict (key) do update set note = excluded.note, expires_at = excluded.expires_at
      )
      select note from ${this.#prefix}notes where topic = $2 and key <> $1 and expires_at > coalesce($4, ${CLOCK})`,
      [`${process} ${topic}`, topic, ascii(note), now, lifeMs],
    );
    return rows.map(({ note }) => note);
  }

  reconnect(): void {
    void this.#connections.reset();
  }

  close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#pruning);
    return this.#connections.close();
  }

  #run(batch: Batch): Promise<string> {
    const appends = batch.appends.map(({ table, owner, seen, records, snapshot, ttlMs }, i) => {
      const key = logKey(table, owner);
      return { n: i + 1, key, seen, records: ascii(records), snapshot: ascii(snapshot), ttl: ttlMs };
    });
    return this.#call(batch, appends);
  }

  /** A garbled entry may contain `ANSWER_START`. Then nothing says where each answer ends, so each log is read again alone. */
  async #withAnswersApart(batch: Batch, reply: string): Promise<string> {
    const [time, ...answers] = reply.split(ANSWER_START);
    if (answers.length <= batch.appends.length) return reply;
    const reading = batch.appends.map(async (append) => {
      const alone = await this.#run({ ...batch, replyKey: '', appends: [{ ...append, records: '', snapshot: '' }] });
      const answer = alone.slice(alone.indexOf(ANSWER_START) + 1).replaceAll(ANSWER_START, ENTRY_START);
      return answer.split(ENTRY_START + batch.id)[0];
    });
    return [time, ...(await Promise.all(reading))].join(ANSWER_START);
  }

  async #call({ id, replyKey, now }: Batch, appends: readonly object[]): Promise<string> {
    const { rows } = await this.#connections.query<{ reply: string }>(this.#append, [
      id,
      replyKey,
      now,
      JSON.stringify(appends),
    ]);
    return rows[0]?.reply as string;
  }

  #pruneIn(waitMs: number): void {
    if (this.#isClosed) return;
    this.#pruning = setTimeout(async () => {
      // What fails is tried again next time. Calls are what reports a failing database.
      await this.#prune().catch(() => {});
      this.#pruneIn(PRUNE_MS);
    }, waitMs).unref();
  }

  /** It skips the rows that a batch has locked, so it never waits, and cannot be part of a deadlock. */
  async #prune(): Promise<void> {
    for (const table of TABLES.map((name) => this.#prefix + name)) {
      const expired = `select key from ${table} where expires_at <= (select ${CLOCK}) limit ${ROWS_PER_DELETE} for update skip locked`;
      while (
        (await this.#connections.query(`delete from ${table} where key = any(array(${expired}))`)).rowCount ===
        ROWS_PER_DELETE
      );
    }
  }
}

/** The keys of one user's logs in tenants start alike, so that all of them can be erased. */
function logKey(table: Table, owner: string): string {
  const account = table === 'user' ? userOfKey(owner) : undefined;
  const key = keyOf(table, owner);
  return account?.tenant === undefined ? key : `${keyOf('tenants', account.user)}.${key}`;
}

/** An id can be too long for PostgreSQL to index, so rows are keyed by a digest. */
function keyOf(kind: string, id: string): string {
  return hash('sha256', `${kind}:${id}`, 'base64url').slice(0, 32);
}

/** Text outside ASCII occurs only in JSON strings. Escaped, it is safe in a database of any encoding. */
function ascii(text: string): string {
  return text.replace(/[\u0080-\uffff]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
