// npm run bench [-- part…]. With no part it runs all but the two long ones, `scale` and `soak`. `chart` also redraws the chart in the manual.

import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startRedis } from '../test/support/redis.ts';
import { chart } from './chart.js';
import { CONTENDERS } from './contenders.js';
import { compare, format, inRounds, list } from './figures.js';
import { gateways } from './gateway.js';
import { runaways } from './runaways.js';

/** Runs a worker in a fresh process, and with a fresh Redis if it asks for one. */
async function work(worker, { onRedis, ...options }) {
  const redis = onRedis ? await startRedis() : undefined;
  const file = fileURLToPath(new URL(`./workers/${worker}.js`, import.meta.url));
  const running = promisify(execFile)('node', ['--expose-gc', file, JSON.stringify({ ...options, url: redis?.url })]);
  return JSON.parse((await running.finally(() => redis?.stop())).stdout);
}

const decisions = (options, names = Object.keys(CONTENDERS)) =>
  inRounds(names, (name) => work('decisions', { name, ...options }));

const PARTS = {
  runaways,
  memory: async () => compare('Decisions in memory', 'a second', await decisions({ inFlight: 1 })),
  async cached() {
    compare('Decisions in memory, for 100 users', 'a second', await decisions({ users: 100, inFlight: 1 }));
  },
  redis: async () =>
    compare('Decisions on Redis, 128 in flight', 'a second', await decisions({ onRedis: true, inFlight: 128 })),
  async latency() {
    const results = await decisions(
      { onRedis: true, inFlight: 1 },
      Object.keys(CONTENDERS).filter((name) => !name.includes('× 1')),
    );
    compare('One call at a time on Redis', 'median µs', results, { lowerIsBetter: true });
  },
  async refusals() {
    compare(
      'Refusing a runaway on Redis',
      'a second',
      await inRounds(['grantquota'], () => work('refusals', { onRedis: true })),
    );
  },
  gateway: gateways,
  async scale() {
    for (const embedded of [false, true]) {
      for (const users of [100_000, 1_000_000]) {
        const { decisionNs, bytesPerUser, idleBytes, calling, expiring } = await work('scale', { users, embedded });
        list(`${format(users)} users with one grant each, ${embedded ? 'embedded counters' : 'in memory'}`, {
          'ns a decision': decisionNs,
          'bytes of heap a user': bytesPerUser,
          ...(embedded && {
            'MB left once idle': idleBytes / 2 ** 20,
            'longest pause while saving, ms': calling.otherMs,
            'longest pause while freeing, ms': expiring.otherMs,
            'longest pause in a full collection, ms': Math.max(calling.collectingMs, expiring.collectingMs),
          }),
        });
      }
    }
  },
  async cost() {
    const figures = await work('redis-cost', { onRedis: true });
    list('What Redis spends', {
      'bytes a user with one light grant': figures.bytesPerUser,
      'µs of CPU a call, in batches': figures.batchedUs,
      'µs of CPU a call, one to a script call': figures.aloneUs,
      'keys left once idle': figures.idleKeys,
    });
  },
  async soak() {
    console.log(
      `\nMB of heap, each minute of a soak\n  ${(await work('soak', { minutes: 10 })).map(format).join('  ')}`,
    );
  },
};

const LONG = ['scale', 'soak'];
const asked = process.argv.slice(2).filter((name) => name !== 'chart');
const unknown = asked.find((name) => !Object.hasOwn(PARTS, name));
if (unknown) throw new Error(`there is no part ${unknown}; the parts are ${Object.keys(PARTS).join(', ')}`);

console.log(
  `Node ${process.version}, ${cpus().length} × ${cpus()[0].model}. Ratios say how many times better grantquota is.`,
);
const comparisons = [];
for (const name of asked.length > 0 ? asked : Object.keys(PARTS).filter((part) => !LONG.includes(part))) {
  comparisons.push(await PARTS[name]());
}
if (process.argv.includes('chart')) {
  writeFileSync(new URL('../docs/images/performance.svg', import.meta.url), chart(comparisons.filter(Boolean)));
}
