// How long the console's views take with 30 days of history, and how large the database is. Every user calls on every
// day, in two of its hours, and spends tokens and money. Half of the users have two agents, and one in ten is refused.

import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import Libsql from 'libsql';
import { adminConsole } from '../src/console/index.ts';
import { createQuotas, memoryCounters } from '../src/index.ts';
import { DAY_MS, HOUR_MS } from '../src/model/period.ts';
import { ALLOWED } from '../src/settings/reports/use.ts';
import { BLOCK_LENGTH, blockOf, COLUMNS, LEVELS, STEPS } from '../src/sql/reports/schema.ts';
import { range } from '../src/sql/reports/series.ts';
import { sqlSettings } from '../src/sql.ts';
import { queryPostgres, startPostgres } from '../test/support/postgres.ts';
import { isChosenCase, numberFrom } from './environment.js';
import { format, list, median } from './figures.js';

/** The 30 days before this lie in two blocks, as most do. */
const NOW = Date.UTC(2027, 0, 20, 15, 30);
const [HOUR, DAY] = [Math.floor(NOW / HOUR_MS), Math.floor(NOW / DAY_MS)];
const policy = {
  user: [
    { limit: 1_000_000, unit: 'tokens', resets: 'monthly' },
    { limit: '$20', resets: 'monthly' },
  ],
};

const COST_OF_A_CALL = { tokens: 1500, microusd: 4200 };

export const DATABASES = {
  async SQLite() {
    const folder = mkdtempSync(join(tmpdir(), 'grantquota-bench-'));
    const url = join(folder, 'settings.db');
    const file = new Libsql(url, { timeout: 60_000 });
    file.exec('pragma synchronous = off');
    return {
      url,
      run: async (statement) => file.exec(statement),
      load: (insert) => insert(),
      async bytes() {
        file.exec('pragma wal_checkpoint(truncate)');
        return statSync(url).size;
      },
      stop() {
        file.close();
        rmSync(folder, { recursive: true });
      },
    };
  },
  async PostgreSQL() {
    const { url, stop } = await startPostgres();
    const run = (statement) => queryPostgres(url, statement);
    async function load(insert) {
      await run('alter table grantquota_use_blocks drop constraint grantquota_use_blocks_pkey, set unlogged');
      await insert();
      await run(`set maintenance_work_mem = '512MB';
        alter table grantquota_use_blocks add primary key (level, step, block, measure, series)`);
    }
    async function bytes() {
      // As autovacuum would have done in 30 days.
      await run('vacuum analyze');
      return Number((await run('select pg_database_size(current_database()) as bytes'))[0].bytes);
    }
    return { url, run, load, bytes, stop };
  },
};

/** 1,000 tenants, of which the first has a tenth of the users; 50 popular agents, and one grant in 20 with its own id. */
function* oneHour(users) {
  for (let i = 0; i < users; i++) {
    for (let n = 0; n <= i % 2; n++) {
      const allowed = 1 + ((i * 7919 + n) % 97);
      const popular = (Math.floor(i / 7) + n * 13) % 50;
      yield {
        at: NOW,
        tenant: `tenant-${i < users / 10 ? 0 : i % 1000}`,
        user: `user-${i}@example.com`,
        ...((i + n) % 20 === 3
          ? { agent: `client-${i}` }
          : { agent: `agent-${popular}`, operator: `op-${popular % 5}` }),
        allowed,
        refused: i % 10 === 0 ? 1 + (i % 89) : 0,
      };
    }
  }
}

/** Prices the one hour that was imported and copies it to 30 days, in SQL, which is many times quicker than importing. */
async function repeatFor30Days({ run, load }) {
  for (const level of LEVELS.keys()) {
    // In the order of the primary key, so that each copy is appended.
    await run(`create table seed${level} as select series, series % 12 as shift, measure, c${DAY % BLOCK_LENGTH} as amount
      from grantquota_use_blocks where level = ${level} and step = ${STEPS.day} order by measure, series`);
    for (const [unit, cost] of Object.entries(COST_OF_A_CALL).sort()) {
      await run(`insert into seed${level} select series, shift, '${unit}', amount * ${cost}
        from seed${level} where measure = '${ALLOWED}'`);
    }
  }
  await run('delete from grantquota_use_blocks');
  await load(async () => {
    for (const level of LEVELS.keys()) for (const copy of copiesOfSeed(level)) await run(copy);
  });
  for (const level of LEVELS.keys()) await run(`drop table seed${level}`);
}

function* copiesOfSeed(level) {
  const inHour = (period) =>
    LEVELS[level].includes('user') ? `case shift when ${period % 12} then amount end` : 'round(amount / 12)';
  for (const [step, first, last, amountIn] of [
    [STEPS.hour, (DAY - 30) * 24, HOUR, inHour],
    [STEPS.day, DAY - 30, DAY, () => '2 * amount'],
  ]) {
    for (const block of range(blockOf(first), blockOf(last))) {
      const periods = range(Math.max(first, block * BLOCK_LENGTH), Math.min(last, (block + 1) * BLOCK_LENGTH - 1));
      yield `insert into grantquota_use_blocks
        (level, step, block, series, measure, ${periods.map((period) => COLUMNS[period % BLOCK_LENGTH])})
        select ${level}, ${step}, ${block}, series, measure, ${periods.map(amountIn)} from seed${level}`;
    }
  }
}

const VIEWS = {
  ...Object.fromEntries(
    ['1h', '24h', '7d', '30d'].flatMap((range) => [
      [`overview, ${range}`, `range=${range}`],
      [`overview, ${range}, the largest tenant`, `range=${range}&view=tenant&tenant=tenant-0`],
    ]),
  ),
  'overview, 30d, by tokens': 'range=30d&sort=tokens',
  'overview, 30d, by refusals': 'range=30d&sort=refused',
  'list of users': 'range=30d&view=list&by=user',
  search: 'range=30d&view=search&q=-123',
  'search that every user matches': 'range=30d&view=search&q=example',
  'a user': 'range=30d&view=user&tenant=tenant-0&user=user-1@example.com',
  'an agent': 'range=30d&view=agent&agent=agent-1',
  'an operator': 'range=30d&view=operator&operator=op-1',
};
const EXPORT = 'range=30d&view=export&by=user&format=csv';

/** A function that loads a page, and throws unless users' or agents' ids are on it. */
function visitor(quotas) {
  const handler = adminConsole({ quotas, staff: () => ({ name: 'bench' }), now: () => NOW });
  return async (query) => {
    const response = await handler(new Request(`http://localhost/?${query}`));
    const text = await response.text();
    if (!response.ok || !/user-\d+@|agent-\d/.test(text)) throw new Error(`?${query} failed: ${response.status}`);
  };
}

export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export async function longestPauseMs(work) {
  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  await work();
  delays.disable();
  return delays.max / 1e6;
}

export async function consoleViews() {
  const users = numberFrom('USERS', 100_000);
  for (const [name, start] of Object.entries(DATABASES).filter(([name]) => isChosenCase(name))) {
    const database = await start();
    const now = () => NOW;
    const settings = await sqlSettings({ url: database.url, now });
    const quotas = createQuotas({ policy, settings, counters: memoryCounters({ now }), now });
    const visit = visitor(quotas);
    try {
      const importMs = await timed(() => quotas.importUse(oneHour(users)));
      const fillMs = importMs + (await timed(() => repeatFor30Days(database)));
      const figures = {
        'seconds to fill the database': fillMs / 1000,
        'MB in the database': (await database.bytes()) / 2 ** 20,
      };
      figures['longest pause during the views, ms'] = await longestPauseMs(async () => {
        for (const [view, query] of Object.entries(VIEWS)) {
          const runs = [];
          for (let i = 0; i < numberFrom('ROUNDS', 3); i++) runs.push(await timed(() => visit(query)));
          figures[`${view}, ms`] = median(runs);
        }
      });
      figures['longest pause during the export, ms'] = await longestPauseMs(async () => {
        figures['export of every user as CSV, ms'] = await timed(() => visit(EXPORT));
      });
      figures['longest pause during forget, ms'] = await longestPauseMs(async () => {
        figures['forget, ms'] = await timed(() => quotas.forget({ user: 'user-1@example.com' }));
      });
      list(`The console on ${name}, with ${format(users)} users and 30 days`, figures);
    } finally {
      await quotas.close();
      await database.stop();
    }
  }
}
