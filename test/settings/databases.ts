import { join } from 'node:path';
import Libsql from 'libsql';
import { onTestFinished } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { createDatabase, hasPostgres, queryPostgres } from '../support/postgres.ts';
import { sharedPostgres } from '../support/shared-servers.ts';

export const policy = { user: [{ limit: 100, per: '1h' }] };

/** Both kinds of database. Each `create` gives the url of an empty one. */
export function databases() {
  const sqlite = { name: 'SQLite', create: async () => join(scratchFolder(), 'settings.db') };
  const postgres = {
    name: 'PostgreSQL',
    create: async () => createDatabase(await sharedPostgres()),
  };
  return { sqlite, postgres, all: hasPostgres ? [sqlite, postgres] : [sqlite] };
}

/** Quotas on these settings, closed when the test ends. */
export function quotasOn(settings, now?, counters = memoryCounters({ now })) {
  const quotas = createQuotas({ policy, settings, counters, now });
  onTestFinished(() => quotas.close());
  return Object.assign(quotas, { settings });
}

export const open = async (url, options = {}) => quotasOn(await sqlSettings({ url, ...options }), options.now);

/** Runs a statement from outside, and returns its rows. */
export async function query(url, statement) {
  if (url.startsWith('postgres')) return queryPostgres(url, statement);
  const file = new Libsql(url, { timeout: 5000 });
  const rows = file.prepare(statement).all();
  file.close();
  return rows;
}

export const count = async (url, table) =>
  Number((await query(url, `select count(*) as n from grantquota_${table}`))[0].n);

export const outcome = async (quotas, caller) => (await quotas.charge(caller)).reason ?? 'allowed';

export const shown = async (quotas, grant) =>
  (await quotas.usage(grant)).grants.find(({ agent }) => agent === grant.agent);

/** How many of so many calls pass. */
export async function passing(quotas, caller, calls) {
  const decisions = await Promise.all(Array.from({ length: calls }, () => quotas.charge(caller)));
  return decisions.filter(({ allowed }) => allowed).length;
}
