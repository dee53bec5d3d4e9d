import { describe, expect, onTestFinished, test } from 'vitest';
import { HOUR_MS } from '../../src/model/period.ts';
import { openPostgres } from '../../src/sql/postgres.ts';
import { eraseUse } from '../../src/sql/reports/erase.ts';
import { COLUMNS, LEVELS } from '../../src/sql/reports/schema.ts';
import { UseAdditions } from '../../src/sql/reports/write.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { keyOf } from '../../src/sql/tables.ts';
import { migrate } from '../../src/upgrade/migrations.ts';
import { databases, query } from '../settings/databases.ts';

const NOW = Date.UTC(2027, 0, 20, 15, 30);
const HOUR = Math.floor(NOW / HOUR_MS);

let seed = 1;
function pick(choices) {
  seed = (seed * 48271) % 2147483647;
  return choices[seed % choices.length];
}
const uses = Array.from({ length: 400 }, () => ({
  ids: {
    tenant: pick([undefined, 'acme', 'null']),
    user: pick([undefined, 'ann', 'b"\\\0\ud800語']),
    agent: pick([undefined, 'a', "'?"]),
    operator: pick([undefined, 'o']),
  },
  hour: HOUR - pick([0, 1, 2, 15, 16, 31, 32, 47, 100, 700, 768, 2000]),
  amounts: [['#allowed', 1], ...pick([[], [['tokens', pick([7, 2 ** 40])]]])],
}));

/** By series key, step, period and measure, worked out one use at a time. */
function expected(some) {
  const sums = {};
  for (const { ids, hour, amounts } of some) {
    for (const [level, names] of LEVELS.entries()) {
      const needed = names.find((name) => name === 'user' || name === 'agent');
      if (needed && ids[needed] === undefined) continue;
      const key = keyOf(String(level), ...names.map((name) => ids[name]));
      for (const [step, period] of [hour, Math.floor(hour / 24)].entries()) {
        for (const [measure, amount] of amounts) {
          const cell = [key, step, period, measure].join();
          sums[cell] = (sums[cell] ?? 0) + amount;
        }
      }
    }
  }
  return sums;
}

async function stored(url) {
  const sums = {};
  const rows = await query(url, 'select series_key, b.* from t_use_blocks b left join t_use_series s on s.id = series');
  for (const { series_key, level, step, block, measure, ...amounts } of rows) {
    for (const [i, column] of COLUMNS.entries()) {
      const period = block * COLUMNS.length + i;
      if (amounts[column]) sums[[series_key, step, period, measure].join()] = amounts[column];
    }
  }
  return sums;
}

describe.each(databases().all)('on $name', ({ create }) => {
  test('batches add up in every series, hour and day, and erasing a user moves just their part', async () => {
    const url = await create();
    const database = (url.startsWith('postgres') ? openPostgres : openSqlite)(url, 't_');
    onTestFinished(() => database.close());
    await migrate(database, 't_');
    for (const batch of [uses.slice(0, 1), uses.slice(1, 150), [], uses.slice(150)]) {
      const additions = new UseAdditions();
      for (const { ids, hour, amounts } of batch) additions.addHour(ids, hour, amounts);
      await database.write([], (_, defer) => additions.write(defer, database.dialect));
    }
    expect(await stored(url)).toEqual(expected(uses));

    await database.write([], (queries, defer) => eraseUse(queries, defer, database.dialect, { user: 'ann' }));
    const erased = (ids) => (ids.user === 'ann' ? { ...ids, user: '(erased)', agent: ids.agent && '(erased)' } : ids);
    expect(await stored(url)).toEqual(expected(uses.map((use) => ({ ...use, ids: erased(use.ids) }))));
  });
});
