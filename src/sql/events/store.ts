import { sql } from 'kysely';
import { nextTurn } from '../../common/time.ts';
import {
  type Delivery,
  type EventStore,
  keysOf,
  LOOP_REST_MS,
  type Retries,
  type RetriesFilter,
  type StoredEvent,
} from '../../settings/events/store.ts';
import type { Account } from '../../settings/rows.ts';
import type { Database } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { accountKey, escaped, keyOf, PAGE, pages, type Queries, toColumn } from '../tables.ts';
import type { EventTables } from './schema.ts';

/** Stores the events that are no duplicates, each with its deliveries, and gives them. */
export async function writeEvents(
  queries: Queries,
  defer: Defer,
  events: readonly StoredEvent[],
  now: number,
): Promise<StoredEvent[]> {
  const byKey = new Map(events.map((event) => [keyOf(event.key), event]));
  for (const keys of pages([...byKey.keys()])) {
    const live = queries.selectFrom('events').select('event_key').where('expires_at', '>', now);
    for (const { event_key } of await live.where('event_key', 'in', keys).execute()) byKey.delete(event_key);
  }
  for (const page of pages([...byKey])) {
    const rows = page.map(([event_key, { account, expiresAt }]) => ({
      event_key,
      ...ownerColumns(account),
      expires_at: expiresAt,
    }));
    const insert = queries.insertInto('events').values(rows);
    defer(
      insert.onConflict((conflict) =>
        conflict.column('event_key').doUpdateSet(({ ref }) => ({ expires_at: ref('excluded.expires_at') })),
      ),
    );
  }
  const added = [...byKey.values()];
  for (const page of pages(added.flatMap((event) => deliveryRows(event, now))))
    defer(queries.insertInto('deliveries').values(page));
  return added;
}

/** See `Retries`. */
export function writeRetries(queries: Queries, defer: Defer, all: readonly Retries[], now: number): void {
  for (const page of pages(all)) {
    const insert = queries.insertInto('retries').values(page.map(retriesRow));
    defer(
      insert.onConflict((conflict) =>
        conflict
          .columns(['event_key', 'process'])
          .doUpdateSet(({ ref }) => ({ data: ref('excluded.data'), expires_at: ref('excluded.expires_at') })),
      ),
    );
    const keepUntil = Math.min(...page.map(({ lastMs }) => lastMs)) + LOOP_REST_MS;
    const keys = page.flatMap(({ key }) => keysOf(key)).map((key) => keyOf(key));
    const events = queries.updateTable('events').where('event_key', 'in', keys);
    defer(events.where((where) => where.between('expires_at', now + 1, keepUntil)).set({ expires_at: keepUntil }));
  }
}

/** Events in the settings database. */
export class SqlEventStore implements EventStore {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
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
    for (let dropped = 0; ; await nextTurn()) {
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
}

function ownerColumns(account: Account | undefined): { account_key: string | null; user_id: string | null } {
  return { account_key: account ? accountKey(account) : null, user_id: toColumn(account?.user) };
}

function deliveryRows({ account, deliveries }: StoredEvent, now: number): EventTables['deliveries'][] {
  return deliveries.map(({ url, id, body }) => {
    return { url_key: keyOf(url), id, ...ownerColumns(account), body, attempts: 0, created_at: now, due_at: now };
  });
}

function retriesRow({ process, ...retries }: Retries): EventTables['retries'] {
  return {
    event_key: keyOf(retries.key),
    process,
    ...ownerColumns(retries),
    tenant_id: toColumn(retries.tenant),
    data: JSON.stringify(retries),
    expires_at: retries.expiresAt,
  };
}
