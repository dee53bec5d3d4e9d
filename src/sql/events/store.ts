import { setImmediate } from 'node:timers/promises';
import { sql } from 'kysely';
import {
  type Delivery,
  type EventStore,
  keysOf,
  type Retries,
  type RetriesFilter,
  type StoredEvent,
} from '../../settings/events/store.ts';
import type { Account } from '../../settings/store.ts';
import { lockOf } from '../accounts.ts';
import type { ChangeLog } from '../change-log.ts';
import type { Database } from '../database.ts';
import { accountKey, escaped, keyOf, PAGE, pages, type Queries, toColumn } from '../tables.ts';
import type { EventTables } from './schema.ts';

/** Events in the settings database. */
export class SqlEventStore implements EventStore {
  readonly #database: Database;
  readonly #log: ChangeLog;

  constructor(database: Database, log: ChangeLog) {
    this.#database = database;
    this.#log = log;
  }

  add<Event extends StoredEvent>(events: readonly Event[], now: number): Promise<Event[]> {
    return this.#writeUnlessErased(
      events,
      ({ account }) => account,
      async (queries, kept) => {
        const byKey = new Map(kept.map((event) => [keyOf(event.key), event]));
        const duplicates = await queries
          .selectFrom('events')
          .select('event_key')
          .where('event_key', 'in', [...byKey.keys()])
          .where('expires_at', '>', now)
          .execute();
        for (const { event_key } of duplicates) byKey.delete(event_key);
        if (byKey.size === 0) return [];
        const rows = Array.from(byKey, ([event_key, { account, expiresAt }]) => {
          return { event_key, ...ownerColumns(account), expires_at: expiresAt };
        });
        await queries
          .insertInto('events')
          .values(rows)
          .onConflict((conflict) =>
            conflict.column('event_key').doUpdateSet(({ ref }) => ({ expires_at: ref('excluded.expires_at') })),
          )
          .execute();
        const added = [...byKey.values()];
        for (const page of pages(added.flatMap((event) => deliveryRows(event, now))))
          await queries.insertInto('deliveries').values(page).execute();
        return added;
      },
    );
  }

  async saveRetries(process: string, all: readonly Retries[], keepEventsUntil: number, now: number): Promise<void> {
    await this.#writeUnlessErased(
      all,
      (retries) => retries,
      async (queries, kept) => {
        const rows = kept.map((retries) => retriesRow(process, retries));
        const keys = kept.flatMap(({ key }) => keysOf(key)).map((key) => keyOf(key));
        await queries
          .insertInto('retries')
          .values(rows)
          .onConflict((conflict) =>
            conflict
              .columns(['event_key', 'process'])
              .doUpdateSet(({ ref }) => ({ data: ref('excluded.data'), expires_at: ref('excluded.expires_at') })),
          )
          .execute();
        await queries
          .updateTable('events')
          .set({ expires_at: keepEventsUntil })
          .where('event_key', 'in', keys)
          .where((where) => where.between('expires_at', now + 1, keepEventsUntil))
          .execute();
        return kept;
      },
      this.#database.writeUnsynced,
    );
  }

  async findRetries({ tenant, user, keys }: RetriesFilter, now: number): Promise<Retries[]> {
    let query = this.#database.read.selectFrom('retries').select('data').where('expires_at', '>', now);
    if (tenant !== undefined) query = query.where('tenant_id', '=', escaped(tenant));
    if (user !== undefined) query = query.where('user_id', '=', escaped(user));
    const digests = keys?.map((key) => keyOf(key));
    if (digests !== undefined) query = query.where('event_key', 'in', digests);
    return (await query.execute()).map(({ data }) => JSON.parse(data));
  }

  async lease(url: string, count: number, until: number, now: number): Promise<Delivery[]> {
    const findDue = (queries: Queries): Promise<Omit<Delivery, 'url'>[]> =>
      queries
        .selectFrom('deliveries')
        .select(['id', 'body', 'attempts', 'created_at as createdAt'])
        .where('url_key', '=', keyOf(url))
        .where('due_at', '<=', now)
        .orderBy('due_at')
        .limit(count)
        .execute();
    // Most polls find nothing, and so take no lock.
    if ((await findDue(this.#database.read)).length === 0) return [];
    return this.#writeDeliveries(url, async (queries) => {
      const due = await findDue(queries);
      const ids = due.map(({ id }) => id);
      if (ids.length === 0) return [];
      await queries
        .updateTable('deliveries')
        .set({ due_at: until, attempts: sql`attempts + 1` })
        .where('url_key', '=', keyOf(url))
        .where('id', 'in', ids)
        .execute();
      return due.map((row) => ({ ...row, url, attempts: row.attempts + 1 }));
    });
  }

  async postpone({ url, id, attempts }: Delivery, dueAt: number): Promise<void> {
    await this.#writeDeliveries(url, (queries) =>
      queries
        .updateTable('deliveries')
        .set({ due_at: dueAt })
        .where((where) => where.and({ url_key: keyOf(url), id, attempts }))
        .execute(),
    );
  }

  async remove({ url, id }: Delivery): Promise<void> {
    await this.#delete(url, [id]);
  }

  async trim(url: string, keep: number): Promise<number> {
    const ofUrl = this.#database.read.selectFrom('deliveries').where('url_key', '=', keyOf(url));
    for (let dropped = 0; ; await setImmediate()) {
      const { count } = await ofUrl.select(({ fn }) => fn.countAll().as('count')).executeTakeFirstOrThrow();
      const excess = Math.min(PAGE, Number(count) - keep);
      if (excess <= 0) return dropped;
      const oldest = await ofUrl.select('id').orderBy('created_at').limit(excess).execute();
      const ids = oldest.map(({ id }) => id);
      if (ids.length > 0) await this.#delete(url, ids);
      dropped += ids.length;
    }
  }

  async #delete(url: string, ids: readonly string[]): Promise<void> {
    await this.#writeDeliveries(url, (queries) =>
      queries.deleteFrom('deliveries').where('url_key', '=', keyOf(url)).where('id', 'in', ids).execute(),
    );
  }

  /** If a power cut undoes such a write, a delivery is only sent again. */
  #writeDeliveries<T>(url: string, work: (queries: Queries) => Promise<T>): Promise<T> {
    return this.#database.writeUnsynced([`deliveries:${keyOf(url)}`], work);
  }

  /** Locks the items' users, and leaves out those whom another process has erased since this process last polled. */
  #writeUnlessErased<Item>(
    items: readonly Item[],
    accountOf: (item: Item) => Account | undefined,
    work: (queries: Queries, kept: readonly Item[]) => Promise<readonly Item[]>,
    write = this.#database.write,
  ): Promise<Item[]> {
    const { seen } = this.#log;
    const locks = items.map(accountOf).map((account) => (account ? lockOf(account) : 'pool events'));
    return write(locks, async (queries) => {
      const isErased = await this.#log.erasedSince(queries, seen);
      const kept = items.filter((item) => {
        const account = accountOf(item);
        return !(account && isErased(account));
      });
      return kept.length === 0 ? [] : [...(await work(queries, kept))];
    });
  }
}

function ownerColumns(account: Account | undefined): { account_key: string | null; user_id: string | null } {
  return { account_key: account ? accountKey(account) : null, user_id: toColumn(account?.user) };
}

function deliveryRows({ account, deliveries }: StoredEvent, now: number): EventTables['deliveries'][] {
  return deliveries.map(({ url, id, body }) => {
    return { url_key: keyOf(url), id, ...ownerColumns(account), body, attempts: 0, created_at: now, due_at: now };
  });
}

function retriesRow(process: string, retries: Retries): EventTables['retries'] {
  return {
    event_key: keyOf(retries.key),
    process,
    ...ownerColumns(retries),
    tenant_id: toColumn(retries.tenant),
    data: JSON.stringify(retries),
    expires_at: retries.expiresAt,
  };
}
