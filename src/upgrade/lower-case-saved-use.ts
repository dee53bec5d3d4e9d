// Format 1 has counters for each spelling of an email address. This adds them up under the lower-case spelling.

import { canonicalKey } from '../policy/erasure.ts';
import { escaped, keyOf, type Queries, unescaped } from '../sql/tables.ts';

/** An entry in a page of embedded counters. Its times are milliseconds after `at`, and `use` is `expiry, units, …`. */
type Entry = [key: string, at: number, ...pools: [key: string, ...counters: Counter[]][]];
type Counter = [holder: string | null, starvedUntil: number, ...use: number[]];

export async function lowerCaseSavedUse(queries: Queries): Promise<void> {
  await mergePages(queries);
  await mergeCopies(queries);
}

/** A key's latest entry counts. So each entry becomes the sum of the latest entries of all spellings so far. */
async function mergePages(queries: Queries): Promise<void> {
  const found = await queries
    .selectFrom('checkpoints')
    .select('owner')
    .where('owner', 'like', 'pools %')
    .where('data', 'like', '%@%')
    .execute();
  const owners = found.map(({ owner }) => owner).sort(new Intl.Collator('en', { numeric: true }).compare);
  const lowerCased = (key: string): string => key.replace(/(?<=^user ).*/s, canonicalKey);

  /** By lower-case key, and then by spelling. */
  const latest = new Map<string, Map<string, Entry>>();
  for (const owner of owners) {
    for (const [key] of await readPage(queries, owner))
      if (lowerCased(key) !== key) latest.set(lowerCased(key), new Map());
  }
  for (const owner of latest.size > 0 ? owners : []) {
    const entries = (await readPage(queries, owner)).map((entry) => {
      const key = lowerCased(entry[0]);
      const spellings = latest.get(key)?.set(entry[0], entry);
      return spellings ? sumOf(key, [...spellings.values()]) : entry;
    });
    const page = queries.updateTable('checkpoints').where('owner_key', '=', keyOf(owner));
    await page.set({ data: JSON.stringify(entries) }).execute();
  }
}

async function readPage(queries: Queries, owner: string): Promise<Entry[]> {
  const page = queries.selectFrom('checkpoints').select('data').where('owner_key', '=', keyOf(owner));
  return JSON.parse((await page.executeTakeFirstOrThrow()).data);
}

function sumOf(key: string, entries: readonly Entry[]): Entry {
  const pools = new Map<string, Map<string | null, { starvedUntil: number; use: Map<number, number> }>>();
  for (const [, at, ...some] of entries) {
    for (const [pool, ...counters] of some) {
      const holders = pools.get(pool) ?? new Map();
      pools.set(pool, holders);
      for (const [holder, starvedUntil, ...use] of counters) {
        const sum = holders.get(holder) ?? { starvedUntil: 0, use: new Map() };
        holders.set(holder, sum);
        if (starvedUntil > 0) sum.starvedUntil = Math.max(sum.starvedUntil, at + starvedUntil);
        for (let i = 0; i < use.length; i += 2) {
          const expiry = at + (use[i] as number);
          sum.use.set(expiry, (sum.use.get(expiry) ?? 0) + use[i + 1]);
        }
      }
    }
  }
  const summed = [...pools].map(([pool, holders]): Entry[2] => [
    pool,
    ...[...holders].map(
      ([holder, { starvedUntil, use }]): Counter => [
        holder,
        starvedUntil,
        ...[...use].sort(([a], [b]) => a - b).flat(),
      ],
    ),
  ]);
  return [key, 0, ...summed];
}

/** The copy of a budget in Redis has `{user:KEY}` at the end of its name. Of two periods, the later is kept. */
async function mergeCopies(queries: Queries): Promise<void> {
  const copies = queries.selectFrom('checkpoints').selectAll();
  for (const row of await copies.where('owner', 'like', 'budget %@%').execute()) {
    const renamed = unescaped(row.owner).replace(/(?<=\{user:).*(?=\}$)/s, canonicalKey);
    if (escaped(renamed) === row.owner) continue;
    const owner_key = keyOf(renamed);
    const other = await copies.where('owner_key', '=', owner_key).executeTakeFirst();
    const { data, expires_at } = other && other.expires_at > row.expires_at ? other : row;
    const sum = other?.expires_at === row.expires_at ? sumOfCopies(row.data, other.data) : data;
    await queries.deleteFrom('checkpoints').where('owner_key', 'in', [row.owner_key, owner_key]).execute();
    await queries
      .insertInto('checkpoints')
      .values({ owner_key, owner: escaped(renamed), data: sum, expires_at })
      .execute();
  }
}

function sumOfCopies(...texts: string[]): string {
  const copies: { at: number; held: unknown[] }[] = texts.map((text) => JSON.parse(text));
  return JSON.stringify({ at: Math.max(...copies.map(({ at }) => at)), held: copies.flatMap(({ held }) => held) });
}
