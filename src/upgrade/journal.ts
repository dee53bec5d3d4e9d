// Earlier releases kept embedded counters in a journal, in the table `checkpoints`. The row `pools <n>` is a page: a JSON
// list of entries, of which each owner's latest counts. `pools` is the number of the next page. `nonces` is alike.

import { type Checkpoint, type CheckpointName, type Checkpoints, EMBEDDED } from '../common/checkpoints.ts';
import { OwnerState } from '../model/owner-state.ts';
import { type Snapshot, takeSnapshot } from '../model/snapshot.ts';
import type { Database } from '../sql/database.ts';
import { keyOf, pages } from '../sql/tables.ts';
import { checkpointOfMachine, FORMER_MACHINES, formerKeyOfMachine } from './former-accounts.ts';

/** A key is a table, a space, and an owner. */
type Format2 = [key: string, snapshot: Snapshot];
/** Times are milliseconds after `at`. The person is `null`. */
type Format1 = [key: string, at: number, ...pools: Format1Pool[]];
type Format1Pool = [key: string, ...counters: [holder: string | null, starvedUntil: number, ...entries: number[]][]];
type UsedNonce = [key: string, signer: string, digest: string, expiresAt: number];
type Entry = Format1 | Format2 | UsedNonce;

const JOURNALS = ['pools', 'nonces'] as const;
type Journal = (typeof JOURNALS)[number];

const PAGES_PER_QUERY = 10;

const MARKS = 'marks';
const HAS_MACHINES = { table: 'mark', owner: FORMER_MACHINES };

/** Turns the journals into checkpoints. An earlier release writes them until it stops, so this needs the lock. */
export async function convertJournals(database: Database, checkpoints: Checkpoints, now: number): Promise<void> {
  for (const journal of JOURNALS) {
    const end = await endOf(database, journal, now);
    if (end === 0) continue;
    const seen = new Set<string>();
    let expiresAt = 0;
    for await (const page of pagesOf(database, journal, end, now)) {
      const latest = entriesOf(page).filter(([key]) => !seen.has(key) && seen.add(key));
      const converted = latest.map((entry) => checkpointOf(journal, entry));
      for (const some of pages(converted)) await checkpoints.save(EMBEDDED, some);
      const machines = latest.flatMap((entry) => machineIn(entry) ?? []);
      for (const some of pages(machines)) await checkpoints.save(FORMER_MACHINES, some);
      expiresAt = machines.reduce((last, machine) => Math.max(last, machine.expiresAt), expiresAt);
    }
    if (expiresAt > 0) await checkpoints.save(MARKS, [{ ...HAS_MACHINES, version: 0, data: '', expiresAt }]);
    // In one statement, since a part of the journal would be converted again, over later checkpoints.
    await database.write(['checkpoints'], (queries) =>
      queries
        .deleteFrom('checkpoints')
        .where((row) => row.or([row('owner', '=', journal), row('owner', 'like', `${journal} %`)]))
        .execute(),
    );
  }
}

/** Finding that a store has no checkpoints takes a scan of them all. This takes one look-up. */
export async function hasFormerMachines(checkpoints: Checkpoints): Promise<boolean> {
  return (await checkpoints.get(MARKS, [HAS_MACHINES]))[0] !== undefined;
}

/** Reads a journal without converting it, for a process that lacks the lock. A result for each name, in order. */
export async function findInJournal(
  database: Database,
  names: readonly CheckpointName[],
  now: number,
): Promise<(Checkpoint | undefined)[]> {
  const keysOf = ({ table, owner }: CheckpointName): string[] =>
    [owner, formerKeyOfMachine(owner) ?? []].flat().map((key) => `${table} ${key}`);
  const missing = new Map(names.flatMap(keysOf).map((key) => [key, JSON.stringify(key)]));
  const found = new Map<string, Entry>();
  for await (const page of pagesOf(database, 'pools', await endOf(database, 'pools', now), now)) {
    if (![...missing.values()].some((text) => page.includes(text))) continue;
    for (const entry of entriesOf(page)) if (missing.delete(entry[0])) found.set(entry[0], entry);
    if (missing.size === 0) break;
  }
  return names.map((name) => {
    const [own, former] = keysOf(name).map((key) => found.get(key));
    return own ? checkpointOf('pools', own) : former && machineIn(former);
  });
}

function machineIn(entry: Entry): Checkpoint | undefined {
  return typeof entry[1] === 'number' ? checkpointOfMachine(checkpointOf('pools', entry)) : undefined;
}

async function endOf(database: Database, journal: Journal, now: number): Promise<number> {
  return Number((await read(database, [journal], now))[0] ?? 0);
}

/** Newest first. Pages were dropped oldest first, so the first that is gone is the end. */
async function* pagesOf(database: Database, journal: Journal, end: number, now: number): AsyncGenerator<string> {
  for (let last = end; last > 0; last -= PAGES_PER_QUERY) {
    const owners = Array.from({ length: Math.min(last, PAGES_PER_QUERY) }, (_, i) => `${journal} ${last - 1 - i}`);
    for (const page of await read(database, owners, now)) {
      if (page === undefined) return;
      yield page;
    }
  }
}

async function read(database: Database, owners: readonly string[], now: number): Promise<(string | undefined)[]> {
  const keys = owners.map((owner) => keyOf(owner));
  const query = database.read.selectFrom('checkpoints').selectAll().where('owner_key', 'in', keys);
  const rows = await query.where('expires_at', '>', now).execute();
  return keys.map((key) => rows.find(({ owner_key }) => owner_key === key)?.data);
}

/** Newest first. */
function entriesOf(page: string): Entry[] {
  return (JSON.parse(page) as Entry[]).reverse();
}

/** A journal that exists was written after any checkpoint, so its entries get the version of the present. */
function checkpointOf(journal: Journal, entry: Entry): Checkpoint {
  const [key, content] = entry;
  const version = 1000 * Date.now();
  if (journal === 'nonces') {
    const expiresAt = entry[3] as number;
    return { table: 'nonce', owner: key, version, data: String(expiresAt), expiresAt };
  }
  const snapshot = typeof content === 'number' ? snapshotOfFormat1(entry as Format1) : (content as Snapshot);
  const space = key.indexOf(' ');
  const [table, owner] = [key.slice(0, space), key.slice(space + 1)];
  return { table, owner, version, data: JSON.stringify(snapshot), expiresAt: snapshot[0] };
}

export function snapshotOfFormat1([, at, ...pools]: Format1): Snapshot {
  const state = new OwnerState();
  for (const [key, ...counters] of pools) {
    const pool = state.openPool(key);
    for (const [holder, starvedUntil, ...entries] of counters) {
      const row = state.openRow(holder ?? undefined, 0);
      if (starvedUntil > 0) state.setStarvedUntil(pool, row, at + starvedUntil);
      const absolute = entries.map((value, i) => (i % 2 === 0 ? at + value : value));
      state.setEntries(pool, row, absolute);
    }
  }
  return takeSnapshot(state);
}
