// How long `demand` takes for four limits and users who called on each of 30 days, and how large the database is.

import { createQuotas, memoryCounters } from '../src/index.ts';
import { demandKeyOf } from '../src/model/demand.ts';
import { DAY_MS } from '../src/model/period.ts';
import { columnOf } from '../src/sql/demand/schema.ts';
import { sqlSettings } from '../src/sql.ts';
import { DATABASES, longestPauseMs, timed } from './console.js';
import { isChosenCase, numberFrom } from './environment.js';
import { format, list, median } from './figures.js';

const DAYS = 30;
const policy = {
  shadow: true,
  user: [
    { limit: 60, per: '1m' },
    { limit: 5000, resets: 'daily' },
    { limit: 200_000, unit: 'tokens', resets: 'daily' },
    { limit: '$20', resets: 'monthly' },
  ],
};

/** Records today's peaks, and copies them to the days before in SQL, which is many times quicker. */
async function fill(database, settings, limits, users) {
  const day = Math.floor(Date.now() / DAY_MS);
  for (const limit of limits) {
    const key = demandKeyOf(limit.key, undefined);
    const peaks = Array.from({ length: users }, (_, i) => {
      const account = { user: `user-${i}@example.com`, tenant: `tenant-${i % 1000}` };
      return { account, key, day, size: Math.ceil((limit.size * users) / (10 * (i + 1))) };
    });
    for (const { account, size } of peaks) {
      const record = settings.records.open(account);
      record.notePeak(key, day, size);
      settings.writer.add(record);
    }
    await settings.flush();
  }
  const copies = Array.from({ length: DAYS - 1 }, (_, i) => i + 1).map(
    (back) => `${columnOf(day - back)} = ${columnOf(day)} - ${back * 2 ** 40}`,
  );
  await database.run(`update grantquota_demand set ${copies}`);
  await database.run(database.url.startsWith('postgres') ? 'vacuum full' : 'vacuum');
}

export async function demand() {
  const users = numberFrom('USERS', 100_000);
  const from = Date.now() - (DAYS - 1) * DAY_MS;
  const queries = { '7 days': {}, '30 days': { from }, '30 days, one tenant': { from, tenant: 'tenant-7' } };
  for (const [name, start] of Object.entries(DATABASES).filter(([name]) => isChosenCase(name))) {
    const database = await start();
    const settings = await sqlSettings({ url: database.url });
    const quotas = createQuotas({ policy, settings, counters: memoryCounters() });
    try {
      await fill(database, settings, quotas.policy.defaultPlan.limits, users);
      const figures = { 'MB in the database': (await database.bytes()) / 2 ** 20 };
      figures['longest pause, ms'] = await longestPauseMs(async () => {
        for (const [title, query] of Object.entries(queries)) {
          const runs = [];
          for (let i = 0; i < numberFrom('ROUNDS', 3); i++) runs.push(await timed(() => quotas.demand(query)));
          figures[`${title}, ms`] = median(runs);
        }
      });
      list(`Demand under four limits on ${name}, with ${format(users)} users`, figures);
    } finally {
      await quotas.close();
      await database.stop();
    }
  }
}
