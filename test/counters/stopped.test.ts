import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { queryPostgres } from '../support/postgres.ts';
import { hasRedis } from '../support/redis.ts';
import { callRedis, EVENTUALLY, newPrefix, onRedisAndPostgres, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, PATIENT, send } from '../support/stores.ts';

const STOPPED = fileURLToPath(new URL('stopped.js', import.meta.url));
const policy = { user: [{ limit: 10, per: '1h' }] };

const closeRedisConnections = (url) => callRedis(url, 'CLIENT', 'KILL', 'TYPE', 'normal');

async function closePostgresConnections(url) {
  const theirs = "from pg_stat_activity where application_name = 'grantquota' and datname = current_database()";
  const { length } = await queryPostgres(url, `select pg_terminate_backend(pid) ${theirs}`);
  await expect.poll(() => queryPostgres(url, `select pid ${theirs}`), EVENTUALLY).toEqual([]);
  return length;
}

/** `closeConnections` gives how many it has closed. */
async function expectJudgedByStore(server, closeConnections, { onOutage, stopsMidCall }) {
  const address = { ...server, prefix: newPrefix() };
  const job = { policy, options: { ...address, ...PATIENT, onOutage }, stopsMidCall };
  const child = spawn(process.execPath, [STOPPED, JSON.stringify(job)], { stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  await lines.next();

  expect(await closeConnections()).toBeGreaterThan(0);
  const other = openProcess(policy, address);
  expect(await send(other, agent('a', 'ann'), 5)).toBe(4);
  // Repeated, in case the child had printed its line but not yet stopped.
  const continuing = setInterval(() => child.kill('SIGCONT'), 10);
  onTestFinished(() => clearInterval(continuing));

  expect(JSON.parse((await lines.next()).value)).toEqual({ after: ['exhausted', 'allowed', 'allowed'], outages: [] });
  expect(await Promise.all(['ann', 'bob', 'cy'].map((user) => usedBy(other, user)))).toEqual([[5], [2], [1]]);
}

onRedisAndPostgres((store) => {
  test.each([
    ['between calls', { onOutage: 'deny' }],
    ['in a call', { onOutage: 'local', stopsMidCall: true }],
  ])('the store judges the calls of a process that was stopped %s and lost its connections', async (_, how) => {
    const close = store.name === 'Redis' ? closeRedisConnections : closePostgresConnections;
    await expectJudgedByStore({ url: store.url }, () => close(store.url), how);
  });
});

test.skipIf(!hasRedis)(
  'a Cluster judges the calls of a process that was stopped and lost its connections',
  async () => {
    const { cluster, stop } = await startCluster();
    onTestFinished(stop);
    const closeAll = async () => Math.min(...(await Promise.all(cluster.map(closeRedisConnections))));
    await expectJudgedByStore({ cluster }, closeAll, { onOutage: 'local' });
  },
);
