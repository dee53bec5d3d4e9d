import { sql } from 'kysely';
import { QuotaError } from '../common/errors.ts';
import { createAdjustmentTables } from '../sql/adjustments/schema.ts';
import { createCheckpointTables } from '../sql/checkpoints.ts';
import type { Database, Dialect, Work } from '../sql/database.ts';
import { createDemandTables } from '../sql/demand/schema.ts';
import { createEventTables } from '../sql/events/schema.ts';
import { addKeyTable } from '../sql/keys.ts';
import { addPlanTable } from '../sql/plans.ts';
import { addCoverageTables } from '../sql/reports/coverage.ts';
import { createReportTables, indexedPart } from '../sql/reports/schema.ts';
import { createSignOutTable } from '../sql/sign-outs.ts';
import { SECURELY_DELETED } from '../sql/sqlite-purge.ts';
import type { Queries } from '../sql/tables.ts';
import { lowerCaseEmails } from './lower-case-emails.ts';
import { moveCalls } from './move-calls.ts';

/** Entry `i` upgrades format `i` to format `i + 1`. Add to this list, and never edit what is in it. */
const MIGRATIONS: readonly ((prefix: string, dialect: Dialect) => string[])[] = [
  (p) => [
    `create table ${p}state (format integer not null, last_change bigint not null)`,
    `insert into ${p}state values (1, 0)`,
    `create table ${p}defaults (
      account_key text primary key, user_id text not null, tenant_id text, share integer not null)`,
    `create table ${p}grants (
      account_key text not null, agent_key text not null,
      user_id text not null, tenant_id text, agent_id text not null,
      first_seen double precision not null, initial_share integer, surplus integer not null,
      share integer, paused integer, nickname text,
      last_seen double precision, name text, operator text, plan text,
      primary key (account_key, agent_key))`,
    `create index ${p}grants_untouched on ${p}grants (coalesce(last_seen, first_seen))
      where share is null and paused is null and nickname is null`,
    `create table ${p}calls (
      account_key text not null, agent_key text not null, hour double precision not null,
      allowed integer not null, refused integer not null,
      primary key (account_key, agent_key, hour))`,
    `create index ${p}calls_hour on ${p}calls (hour)`,
    `create table ${p}changes (
      number bigint primary key, account_key text not null, user_id text not null, tenant_id text,
      made_at double precision not null, expires_at double precision not null, change text)`,
    `create index ${p}changes_account on ${p}changes (account_key)`,
    `create index ${p}changes_expiry on ${p}changes (expires_at)`,
    `create table ${p}checkpoints (
      owner_key text primary key, owner text not null, data text not null, expires_at double precision not null)`,
    `create index ${p}checkpoints_expiry on ${p}checkpoints (expires_at)`,
    `create table ${p}claim (holder text, beat_at double precision not null)`,
    `insert into ${p}claim values (null, 0)`,
  ],
  // PostgreSQL refuses to update a table with no primary key once it is published for logical replication. An operator
  // may have added a key already, for that reason.
  (p, dialect) =>
    (dialect === 'postgres' ? [`${p}state`, `${p}claim`] : []).map(
      (table) => `alter table ${table} drop constraint if exists ${table}_pkey,
        add column if not exists id integer not null default 1, add primary key (id)`,
    ),
  (p, dialect) =>
    [createAdjustmentTables, createReportTables, createDemandTables, createEventTables, createSignOutTable].flatMap(
      (create) => create(p, dialect),
    ),
];

const FORMAT = MIGRATIONS.length;

export const DEFAULT_PREFIX = 'grantquota_';

/** What is about to be done to the tables of the settings. */
export interface Migration {
  /** Their format, or 0 if there are none yet. */
  readonly from: number;
  /** If it is above `from`, the release that made the tables cannot open them again. If not, they get additions. */
  readonly to: number;
  /** Rejects if a process keeps its embedded counters in these tables. If none does, it locks them until they close. */
  claimEmbedded(): Promise<void>;
}

export type BeforeMigration = (migration: Migration) => unknown;

/** Building an index takes longer the larger its table is. */
const MIGRATION_MS = 600_000;

type Addition = (queries: Queries, prefix: string, dialect: Dialect) => Promise<void>;

/**
 * New tables, columns and indexes that the last release can ignore. They leave the format as it is, so that release can
 * still start during a rolling deploy. The table `additions` has the names of those that have been made, so never
 * rename one.
 */
const ADDITIONS: Readonly<Record<string, Addition>> = {
  // In the order in which running processes read these tables, so that none deadlocks with this transaction.
  choices: (queries, p) =>
    runAll(queries, [
      `alter table ${p}defaults add column choice_order integer`,
      `alter table ${p}defaults add column ordered_share integer`,
      `alter table ${p}grants add column choices text`,
    ]),
  snapshots: (queries, p, dialect) => runAll(queries, createCheckpointTables(p, dialect)),
  indexes: addIndexes,
  coverage: addCoverageTables,
  plans: addPlanTable,
  refusals: (queries, p) => runAll(queries, [`alter table ${p}grants add column refused_call text`]),
  lastRefusals: (queries, p) => runAll(queries, [`alter table ${p}grants add column last_refusal text`]),
  keys: addKeyTable,
};

/**
 * Upgrades the tables to the present format, in one transaction, and then makes the additions. Tables that are up to
 * date are only read. Several processes may run this at once.
 */
export async function migrate(database: Database, prefix: string, before?: BeforeMigration): Promise<void> {
  async function formatOf(queries: Queries): Promise<number> {
    if (!(await database.hasTable(queries, 'state'))) return 0;
    const { format } = await queries.selectFrom('state').select('format').executeTakeFirstOrThrow();
    if (format <= FORMAT) return format;
    throw new QuotaError(
      'store-misconfigured',
      `the settings database has format ${format}, from a newer grantquota, and this one knows up to ${FORMAT}; ` +
        'it is unchanged, so upgrade grantquota',
    );
  }

  async function missingAdditions(queries: Queries): Promise<string[]> {
    const hasAny = await database.hasTable(queries, 'additions');
    const made = hasAny ? await queries.selectFrom('additions').select('name').execute() : [];
    return Object.keys(ADDITIONS).filter((name) => !made.some((row) => row.name === name));
  }

  const found = await formatOf(database.read);
  await database.prepare();
  if (found === FORMAT && (await missingAdditions(database.read)).length === 0) return;
  const claimEmbedded = async (): Promise<void> => (found > 0 ? database.lockCheckpoints() : undefined);
  await before?.({ from: found, to: FORMAT, claimEmbedded });
  // Another process may have done a step while this process waited for the lock.
  const step = (work: Work<void>): Promise<void> => database.write(['migrate'], work, MIGRATION_MS);
  await step(async (queries, defer) => {
    const format = await formatOf(queries);
    if (format === 1) await lowerCaseEmails(queries);
    for (const migration of MIGRATIONS.slice(format)) await runAll(queries, migration(prefix, database.dialect));
    if (format < 3) await moveCalls(queries, defer, database.dialect);
    if (format < FORMAT) await queries.updateTable('state').set({ format: FORMAT }).execute();
    await sql.raw(`create table if not exists ${prefix}additions (name text primary key)`).execute(queries);
    if (format === 0) await queries.insertInto('additions').values({ name: SECURELY_DELETED }).execute();
  });
  // A transaction each, since a new column locks out readers, and must not do so while an index is built.
  for (const [name, add] of Object.entries(ADDITIONS)) {
    await step(async (queries) => {
      if (!(await missingAdditions(queries)).includes(name)) return;
      await add(queries, prefix, database.dialect);
      await queries.insertInto('additions').values({ name }).execute();
    });
  }
}

async function runAll(queries: Queries, statements: readonly string[]): Promise<void> {
  for (const statement of statements) await sql.raw(statement).execute(queries);
}

/** Adds the indexes with which a change or an erasure reads only its own user's rows. */
async function addIndexes(queries: Queries, prefix: string, dialect: Dialect): Promise<void> {
  // In the order in which other transactions write to these tables, so that none deadlocks with this one.
  for (const table of ['defaults', 'grants', 'demand', 'retries', 'events', 'deliveries', 'changes']) {
    const name = sql.id(`${prefix}${table}_user`);
    const columns = sql`${indexedPart(sql`user_id`)}${sql.raw(table === 'grants' ? ', agent_key' : '')}`;
    await sql`create index ${name} on ${sql.table(table)} (${columns})`.execute(queries);
  }
  if (dialect === 'postgres') return;
  // Format 3 made this a partial index, `where trail_key is not null`. SQLite never uses that on a `not null` column.
  const name = sql.id(`${prefix}audit_trail`);
  await sql`drop index ${name}`.execute(queries);
  await sql`create index ${name} on ${sql.table('audit')} (trail_key, number)`.execute(queries);
}
