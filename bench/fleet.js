// The everyday fleet: four processes on one Redis, with settings in PostgreSQL, at a load far below what they can take.
// Calls come one at a time, so nothing is saved by batching, and a user's last call has mostly gone to another process.

import { fork } from 'node:child_process';
import { once } from 'node:events';
import { startPostgres } from '../test/support/postgres.ts';
import { startRedis } from '../test/support/redis.ts';
import { numberFrom, profilePath } from './environment.js';
import { compare, percentile } from './figures.js';
import { familyCpuUs } from './meters.js';

const PROCESSES = 4;
/** In each process. */
const CALLS_A_SECOND = 250;

const TABLE = {
  title: `Everyday fleet: ${PROCESSES} processes, ${CALLS_A_SECOND} calls a second each`,
  unit: 'µs of their CPU for a call',
  lowerIsBetter: true,
  beside: ['99th percentile, ms', 'µs of Redis’s CPU for a call', 'µs of PostgreSQL’s CPU for a call'],
  workloads: ['rate', 'metered'],
  namesFor: () => ['grantquota', 'flexible', 'tuned'],
  rounds: 1,
};

/** `ask` runs one of the member's steps, and gives its result. */
function startMember(options) {
  const child = fork(new URL('./workers/fleet-member.js', import.meta.url), [JSON.stringify(options)], {
    execArgv: [],
  });
  const exited = once(child, 'exit');
  const failed = () => Promise.reject(new Error('a process of the fleet failed'));
  const reply = () => Promise.race([once(child, 'message').then(([result]) => result), exited.then(failed)]);
  return {
    ready: reply(),
    ask(step, input) {
      child.send({ step, input });
      return reply();
    },
    stop() {
      child.kill('SIGKILL');
      return exited;
    },
  };
}

const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);

async function measure(name, workload) {
  const [redis, postgres] = await Promise.all([
    startRedis(),
    name === 'grantquota' ? startPostgres({ fsync: true }) : undefined,
  ]);
  const members = Array.from({ length: PROCESSES }, (_, id) =>
    startMember({
      name,
      workload,
      url: redis.url,
      settingsUrl: postgres?.url,
      users: numberFrom('USERS', 10_000),
      windowS: numberFrom('WINDOW', 300),
      callsASecond: CALLS_A_SECOND,
      profile: profilePath('fleet', workload, name, id),
    }),
  );
  const askAll = (step, input) => Promise.all(members.map((member) => member.ask(step, input)));
  const serversUs = () => [redis, postgres].filter(Boolean).map(({ pid }) => familyCpuUs(pid));
  try {
    await Promise.all(members.map(({ ready }) => ready));
    await askAll('warm');
    const before = serversUs();
    // Ten seconds take in a whole round of the slowest background write.
    const runs = await askAll('measure', numberFrom('DURATION', 10));
    const latenciesMs = runs.flatMap((run) => run.latenciesMs);
    const spentUs = serversUs().map((after, index) => after - before[index]);
    await members[0].ask('verify', { sent: sum(runs, 'sent'), tokens: sum(runs, 'tokens') });
    const perCall = (us) => us / latenciesMs.length;
    return [perCall(sum(runs, 'cpuUs')), percentile(latenciesMs, 99), ...spentUs.map(perCall)];
  } finally {
    await Promise.all(members.map((member) => member.stop()));
    await Promise.all([redis.stop(), postgres?.stop()]);
  }
}

export const fleet = () => compare(TABLE, measure);
