import { sql } from 'kysely';
import { nextTurn } from '../common/time.ts';
import { type Account, hasExpired, type UserRows, withRow } from '../settings/rows.ts';
import type { SettingsStore } from '../settings/store.ts';
import { audit } from './adjustments/audit.ts';
import { adjustmentsIn, forgetAdjustments } from './adjustments/store.ts';
import { batchWriter } from './batches.ts';
import { append, appendAdjusted, ChangeLog } from './change-log.ts';
import { withOrders } from './choices.ts';
import type { Database } from './database.ts';
import type { Defer } from './deferral.ts';
import { DEMAND_LOCK, demandIn } from './demand/store.ts';
import { EVENT_TABLES } from './events/schema.ts';
import { SqlEventStore } from './events/store.ts';
import { keysIn } from './keys.ts';
import { readPlans } from './plans.ts';
import { keepPruned } from './prune.ts';
import { coverageIn, setReportDays } from './reports/coverage.ts';
import { eraseUse } from './reports/erase.ts';
import { createReader } from './reports/read.ts';
import { USE_LOCK } from './reports/schema.ts';
import { signOutsIn } from './sign-outs.ts';
import { accountKey, escaped, type Queries } from './tables.ts';
import { dropExpired, isOfUser, lockOf, readUsers, writeChoices } from './users.ts';

/** SQLite writes on the event loop. On PostgreSQL, each batch costs a trip and a commit, whatever its size. */
const BATCH_SIZES = { sqlite: 100, postgres: 400 };

/** Opens the settings store. The database must have been migrated. */
export async function openStore(database: Database, now: () => number, reportDays?: number): Promise<SettingsStore> {
  const { dialect } = database;
  const log = await ChangeLog.follow(database);
  if (reportDays !== undefined) await setReportDays(database, reportDays);
  const stopPruning = keepPruned(database, now);
  return {
    durable: true,
    batchSize: BATCH_SIZES[dialect],
    adjustments: adjustmentsIn(database, now),
    use: { ...createReader(database), ...coverageIn(database, now) },
    demand: demandIn(database),
    events: new SqlEventStore(database),
    signOuts: signOutsIn(database),
    keys: keysIn(database),
    async read(asked) {
      // On SQLite a read blocks the event loop, so calls get a turn between reads.
      if (dialect === 'sqlite') await nextTurn();
      return readUsers(database.read, dialect, asked);
    },
    plansOf: (user) => readPlans(database.read, user),
    change: (query, decide, entry) =>
      database.write([lockOf(query)], async (queries, defer) => {
        const [found] = (await readUsers(queries, dialect, [query])) as [UserRows];
        const rows = withOrders(found);
        const row = decide(rows);
        if (row === undefined) return undefined;
        dropExpired(defer, rows.grants, now());
        const newlyOrdered =
          'agent' in row
            ? rows.grants.filter((other, i) => other !== found.grants[i] && !hasExpired(other, now()))
            : rows.defaults.filter((other, i) => other !== found.defaults[i]);
        for (const other of newlyOrdered) if (other.tenant !== row.tenant) writeChoices(queries, defer, other);
        writeChoices(queries, defer, row);
        append(defer, row, now(), { agent: 'agent' in row ? row.agent : undefined });
        if (entry) audit(queries, defer, entry);
        return withRow(rows, row);
      }),
    write: batchWriter(database, log, now),
    news: () => log.read(),
    forget: (account) =>
      database.write([lockOf(account), USE_LOCK, DEMAND_LOCK], async (queries, defer) => {
        await eraseUse(queries, defer, dialect, account);
        await forget(queries, defer, log, account, now());
      }),
    async purge() {
      // An earlier release's expired counters can no longer be read, and so were not erased, but they still have ids.
      await database.write(['checkpoints'], (queries) =>
        queries.deleteFrom('checkpoints').where('expires_at', '<=', now()).execute(),
      );
      await database.purge?.();
    },
    async close() {
      await stopPruning();
      await database.close();
    },
  };
}

async function forget(queries: Queries, defer: Defer, log: ChangeLog, account: Account, now: number): Promise<void> {
  const user = sql`${escaped(account.user)}`;
  const inTenant = account.tenant === undefined ? sql`true` : sql`account_key = ${accountKey(account)}`;
  const ofErased = sql<boolean>`${isOfUser(user)} and ${inTenant}`;
  for (const table of ['defaults', 'grants', 'keys', 'plans', 'demand', ...EVENT_TABLES] as const)
    defer(queries.deleteFrom(table).where(ofErased));
  appendAdjusted(defer, await forgetAdjustments(queries, defer, account), now);
  log.erase(defer, account, ofErased, now);
}
