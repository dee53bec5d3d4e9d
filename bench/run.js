// npm run bench [-- part…]. With no part it runs all but the long ones: `console`, `demand`, `growth`, `scale`, `soak` and `strain`.
// `chart` also redraws the chart in the manual, from the comparisons that were run.
//
//   WORKLOADS   some of rate, daily and metered, with commas between
//   CONTENDERS  some of grantquota, flexible and tuned; for `gateway`, of grantquota, fastify and nginx;
//               for `express`, of grantquota and express-rate-limit
//   CASES       a regular expression that picks among the titles in `console`, `demand`, `growth`, `cost`, `scale`, `isolation`, `strain` and `llm`, such as '32 instances'
//   ROUNDS      how often each figure is measured: 3, or 1 in `growth` and `fleet`
//   DURATION    the seconds for which it is measured: 2, or 1 in `import`, 3 in `isolation`, 4 in `gateway` and `express`, 5 in `growth` and 10 in `fleet`
//   WINDOW      the seconds in the rate's window. A run must end within one window, or its calls cannot be read back.
//   USERS       how many users `console` and `demand` have: 100,000. `fleet` has 10,000, and `strain` starts from 20,000.
//   PROFILE     a folder for CPU profiles
//
// One figure:  WORKLOADS=metered CONTENDERS=grantquota ROUNDS=1 npx tsx bench/run.js redis
// One worker:  node --cpu-prof bench/workers/decisions.js '{"workload":"metered","seconds":10}'

import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startPostgres } from '../test/support/postgres.ts';
import { startRedis } from '../test/support/redis.ts';
import { burst } from './burst.js';
import { chart } from './chart.js';
import { consoleViews } from './console.js';
import { demand } from './demand.js';
import { chosen, isChosenCase, numberFrom, profilePath } from './environment.js';
import { compare, format, inRounds, list, median } from './figures.js';
import { fleet } from './fleet.js';
import { flood, gateways, keys } from './gateway.js';
import { importTime } from './import.js';
import { isolation } from './isolation.js';
import { llm } from './llm.js';
import { runaways } from './runaways.js';
import { strain } from './strain.js';
import { WORKLOADS } from './workloads.js';

const STORES = { redis: startRedis, postgres: () => startPostgres({ fsync: true }) };

/** Runs a worker in a fresh process, and with a fresh store if it names one. */
async function work(worker, { store, seconds = 2, windowS = 60, ...rest }) {
  const server = await STORES[store]?.();
  const file = fileURLToPath(new URL(`./workers/${worker}.js`, import.meta.url));
  const times = { seconds: numberFrom('DURATION', seconds), windowS: numberFrom('WINDOW', windowS) };
  const options = JSON.stringify({ ...rest, ...times, url: server?.url });
  const running = promisify(execFile)('node', ['--expose-gc', file, options]);
  return JSON.parse((await running.finally(() => server?.stop())).stdout);
}

/** A part that compares grantquota with its peers. */
function comparison(title, { names = ['grantquota', 'flexible', 'tuned'], worker = 'decisions', ...options }) {
  const lowerIsBetter = options.measure === 'latency';
  const table = { title, unit: lowerIsBetter ? 'median µs' : 'calls a second', namesFor: () => names, lowerIsBetter };
  return (part) =>
    compare(table, (name, workload) =>
      work(worker, { name, workload, profile: profilePath(part, workload, name), ...options }),
    );
}

const BUSY_REDIS = { store: 'redis', inFlight: 128 };

const EXPRESS = {
  title: 'Middleware in Express',
  unit: 'µs of CPU added to a request',
  lowerIsBetter: true,
  beside: ['µs of CPU for a request to bare Express, in the same process'],
  workloads: ['rate'],
  namesFor: () => ['grantquota', 'express-rate-limit'],
};

const GROWTH = [
  ['1 instance, 10,000 users', 'decisions', {}],
  ['8 instances', 'decisions', { instances: 8 }],
  ['32 instances', 'decisions', { instances: 32 }],
  ['100,000 users', 'decisions', { users: 100_000 }],
  ...[false, true].flatMap((refused) =>
    [100, 1000, 10_000].map((agents) => [
      `one user with ${format(agents)} agents, ${refused ? 'refused' : 'admitted'}`,
      'agents',
      { agents, refused },
    ]),
  ),
];

const PARTS = {
  runaways,
  memory: comparison('In memory', { inFlight: 1 }),
  redis: comparison('On Redis, 128 in flight', BUSY_REDIS),
  // Eight instances take longer to warm up, and the run must end within a window.
  instances: comparison('On Redis, over eight instances', { ...BUSY_REDIS, instances: 8, windowS: 120 }),
  'one-user': comparison('On Redis, all for one user', { ...BUSY_REDIS, users: 1 }),
  latency: comparison('On Redis, one call at a time', { store: 'redis', inFlight: 1, measure: 'latency' }),
  postgres: comparison('On PostgreSQL, 128 in flight', {
    store: 'postgres',
    inFlight: 128,
    names: ['grantquota', 'flexible'],
  }),
  fleet,
  express: () =>
    compare(EXPRESS, (name, workload) =>
      work('express', { name, workload, seconds: 4, windowS: 120, profile: profilePath('express', workload, name) }),
    ),
  import: importTime,
  gateway: gateways,
  keys,
  llm,
  burst,
  console: consoleViews,
  demand,
  flood,
  isolation,
  strain,
  refusals: comparison('Refusing a runaway on Redis', { store: 'redis', worker: 'refusals', names: ['grantquota'] }),
  async cost() {
    for (const workload of chosen('WORKLOADS', ['rate', 'metered'], WORKLOADS)) {
      for (const store of ['memory', 'redis']) {
        const title = `A light user with one grant, ${workload}, on ${store} counters`;
        if (!isChosenCase(title)) continue;
        const { heap, redis, batchedUs, aloneUs } = await work('light-users', { workload, store, windowS: 300 });
        list(title, {
          'bytes of heap after one call': heap.first,
          'bytes of heap at most, within ten calls': heap.most,
          ...(store === 'redis' && {
            'bytes in Redis after one call': redis.first,
            'bytes in Redis at most, within ten calls': redis.most,
            'µs of Redis CPU a call, 128 in flight': batchedUs,
            'µs of Redis CPU a call, one at a time': aloneUs,
          }),
        });
      }
      const title = `A busy user, ${workload}`;
      if (!isChosenCase(title)) continue;
      const { largestBytes, idleKeys } = await work('busy-user', { workload, store: 'redis', seconds: 5 });
      list(title, {
        'bytes in its largest key, at most': largestBytes,
        ...(idleKeys !== undefined && { 'keys left once all users are idle': idleKeys }),
      });
    }
  },
  async growth() {
    console.log(`\n${'µs of CPU for a metered call on Redis'.padEnd(44)}   process     Redis`);
    for (const [title, worker, size] of GROWTH.filter(([title]) => isChosenCase(title))) {
      const options = { ...BUSY_REDIS, workload: 'metered', measure: 'cpu', seconds: 5, windowS: 600, ...size };
      const measure = () => work(worker, { ...options, profile: profilePath('growth', title) });
      const runs = (await inRounds([title], measure, 1)).get(title);
      const column = (name) => format(median(runs.map((run) => run[name]))).padStart(10);
      console.log(`  ${title.padEnd(42)}${column('processUs')}${column('redisUs')}`);
    }
  },
  async scale() {
    for (const embedded of [false, true]) {
      for (const users of [100_000, 1_000_000]) {
        const title = `${format(users)} users with one grant each, ${embedded ? 'embedded counters' : 'in memory'}`;
        if (!isChosenCase(title)) continue;
        const { decisionNs, bytesPerUser, idleBytes, calling, expiring } = await work('scale', { users, embedded });
        list(title, {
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
  async soak() {
    console.log(
      `\nMB of heap, each minute of a soak\n  ${(await work('soak', { minutes: 10 })).map(format).join('  ')}`,
    );
  },
};

const LONG = ['console', 'demand', 'growth', 'scale', 'soak', 'strain'];
const asked = process.argv.slice(2).filter((name) => name !== 'chart');
const unknown = asked.find((name) => !Object.hasOwn(PARTS, name));
if (unknown) throw new Error(`there is no part ${unknown}; the parts are ${Object.keys(PARTS).join(', ')}`);

console.log(`Node ${process.version}, ${cpus().length} × ${cpus()[0].model}.`);
console.log('A ratio says how many times better grantquota is than the faster peer.');
const comparisons = [];
for (const name of asked.length > 0 ? asked : Object.keys(PARTS).filter((part) => !LONG.includes(part))) {
  comparisons.push(await PARTS[name](name));
}
if (process.argv.includes('chart')) {
  writeFileSync(new URL('../docs/images/performance.svg', import.meta.url), chart(comparisons.filter(Boolean)));
}
