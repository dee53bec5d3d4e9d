import { sql } from 'kysely';
import { DEFAULT_REPORT_DAYS } from '../settings/reports/store.ts';
import type { Account, Change, SettingsStore } from '../settings/store.ts';
import { SharedAdjustments } from '../users/adjustments/shared.ts';
import { losesShare } from '../users/new-grants.ts';
import { type AccountRows, lockOf, newGrantRow, readAccounts, writeGrants } from './accounts.ts';
import { audit } from './adjustments/audit.ts';
import { adjustmentsIn, forgetAdjustments } from './adjustments/store.ts';
import { append, appendAdjusted, ChangeLog } from './change-log.ts';
import type { Database } from './database.ts';
import type { Defer } from './deferral.ts';
import { DEMAND_LOCK, demandIn } from './demand/store.ts';
import { EVENT_TABLES } from './events/schema.ts';
import { SqlEventStore } from './events/store.ts';
import { createLoader } from './loader.ts';
import { isPausedByOthers, pausedColumn } from './pauses.ts';
import { keepPruned } from './prune.ts';
import { record } from './record.ts';
import { eraseUse } from './reports/erase.ts';
import { indexedPart, USE_LOCK } from './reports/schema.ts';
import { useIn } from './reports/store.ts';
import { signOutsIn } from './sign-outs.ts';
import { accountColumns, accountKey, escaped, type Queries, RESET } from './tables.ts';

/** Opens the settings store. The database must have been migrated. */
export async function openStore(
  database: Database,
  now: () => number,
  reportDays = DEFAULT_REPORT_DAYS,
): Promise<SettingsStore> {
  const log = await ChangeLog.follow(database);
  const adjustments = new SharedAdjustments(adjustmentsIn(database, now), now);
  // After `follow`, so that the first poll gives whatever changes during this read.
  await adjustments.refresh();
  const stopPruning = keepPruned(database, now, reportDays);
  return {
    demand: demandIn(database, log),
    events: new SqlEventStore(database, log),
    signOuts: signOutsIn(database),
    adjustments,
    load: createLoader(database.read),
    loadGrants: async (account, agents) =>
      (await readAccounts(database.read, [account], () => agents))[0]?.grants ?? [],
    changed: () => log.read(),
    change: (account, change, entry) =>
      database.write([lockOf(account)], async (queries, defer) => {
        const isByAdministrator = change.kind === 'pause' && change.byAdministrator;
        if (isByAdministrator && (await isPausedByOthers(queries, account, change.agent))) return false;
        await apply(queries, account, change, now());
        append(defer, [account], now(), change);
        if (entry) audit(queries, defer, entry);
        return true;
      }),
    isPausedByOthers: (account, agent) => isPausedByOthers(database.read, account, agent),
    record(updates) {
      const { seen } = log;
      const locks = updates.map(({ account }) => lockOf(account));
      return database.writeUnsynced(locks, async (queries, defer) => {
        const isErased = await log.erasedSince(queries, seen);
        const kept = updates.filter(({ account }) => !isErased(account));
        await record(queries, defer, kept, now());
      });
    },
    use: useIn(database, log, now, reportDays),
    forget: (account) =>
      database.write([lockOf(account), USE_LOCK, DEMAND_LOCK], async (queries, defer) => {
        await eraseUse(queries, defer, database.dialect, account, now());
        await forget(queries, defer, log, account, now());
      }),
    async purge() {
      // Counters that have expired can no longer be read, and so were not erased, but they still have ids.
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

async function apply(queries: Queries, account: Account, change: Change, now: number): Promise<void> {
  if (change.kind === 'default-share') {
    const share = change.share ?? RESET;
    await queries
      .insertInto('defaults')
      .values({ ...accountColumns(account), share })
      .onConflict((conflict) => conflict.column('account_key').doUpdateSet({ share }))
      .execute();
    return;
  }
  const [{ own, grants, defaultShare }] = (await readAccounts(queries, [account], () => [change.agent])) as [
    AccountRows,
  ];
  const inherited = grants.find(({ agent }) => agent === change.agent);
  // The user has been erased since the call.
  if (change.kind === 'return' && inherited === undefined) return;
  const surplus = change.kind === 'revoke' && change.surplus;
  const origin = inherited ?? { firstSeen: now, initialShare: defaultShare, surplus, share: undefined };
  const row = own.get(change.agent) ?? newGrantRow(account, change.agent, origin);
  const reset = { share: RESET, initial_share: defaultShare ?? null, surplus: Number(origin.surplus) };
  if (change.kind === 'pause') row.paused = pausedColumn(change, row.paused);
  else if (change.kind === 'nickname') row.nickname = escaped(change.nickname ?? '');
  else if (change.kind === 'share')
    Object.assign(row, { ...reset, share: change.share ?? RESET, surplus: 0, revoked: 0 });
  else row.revoked = Number(change.kind === 'revoke');
  if (change.kind === 'revoke' && losesShare(origin, defaultShare, change)) {
    // The user's tenants would inherit a reset, which would approve an agent that waits in one of them.
    if (account.tenant === undefined && row.share === null) row.initial_share = reset.initial_share;
    else Object.assign(row, reset);
  }
  await writeGrants(queries, [row]);
}

async function forget(queries: Queries, defer: Defer, log: ChangeLog, account: Account, now: number): Promise<void> {
  const user = sql`${escaped(account.user)}`;
  const inTenant = account.tenant === undefined ? sql`true` : sql`account_key = ${accountKey(account)}`;
  const ofErased = sql<boolean>`${indexedPart(sql`user_id`)} = ${indexedPart(user)} and user_id = ${user} and ${inTenant}`;
  for (const table of ['defaults', 'grants', 'demand', ...EVENT_TABLES] as const)
    defer(queries.deleteFrom(table).where(ofErased));
  appendAdjusted(defer, await forgetAdjustments(queries, defer, account), now);
  log.erase(defer, account, ofErased, now);
}
