import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { sqlSettings } from '../../src/sql.ts';
import { startEndpoint } from '../support/endpoint.ts';
import { scratchFolder } from '../support/files.ts';
import { startNode, untilAll } from '../support/nodes.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { startRelay } from '../support/relay.ts';
import { callRedis, EVENTUALLY, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, person, send } from '../support/stores.ts';

const POLICY = { reserve: '0%', agentShare: '100%', user: [{ limit: 100, per: '30d' }] };
const A = agent('a');

/** Gives a function that starts a process. All of them have one settings database. */
function processes() {
  const database = join(scratchFolder(), 'quotas.db');
  return async (url, options = {}) => {
    const settings = await sqlSettings({ url: database });
    const quotas = openProcess(POLICY, { url, settings, ...options });
    await quotas.ready();
    return Object.assign(quotas, { checkpoints: settings.checkpoints });
  };
}

async function redis(options?) {
  const server = await startRedis(options);
  onTestFinished(server.stop);
  return server;
}

/** A Redis that can be killed, and then starts from its last `SAVE`. */
async function restartable() {
  const args = ['--dir', scratchFolder()];
  const { url, port, pid, stop } = await redis({ args });
  async function restart() {
    process.kill(pid, 'SIGKILL');
    await stop();
    await redis({ args, port });
  }
  return { url, restart };
}

describe.skipIf(!hasRedis)('when Redis is set back', () => {
  test.for([1, 30])('a restart from its snapshot lets no more pass, after %i calls in each part', async (calls) => {
    const [start, { url, restart }] = [processes(), await restartable()];
    const [quiet, spender] = [await start(url), await start(url)];
    await send(quiet, A, calls);
    await callRedis(url, 'SAVE');
    await send(spender, A, calls);
    await spender.charge(A, { cost: 97 - 2 * calls });
    await spender.close();
    await restart();
    // This process finds in the log the last entry that it saw.
    await expect.poll(async () => [await usedBy(quiet), quiet.outages.size], EVENTUALLY).toEqual([[97], 0]);
    expect(await send(quiet, A, 10)).toBe(3);
    const next = await start(url);
    expect(await send(next, A, 1)).toBe(0);
    expect(await usedBy(next)).toEqual([100]);
  });

  test('a process restores what it had yet to save', async () => {
    const [start, { url }] = [processes(), await redis()];
    const quotas = await start(url);
    await quotas.charge(A, { cost: 90 });
    await callRedis(url, 'FLUSHALL');
    await new Promise((resolve) => setTimeout(resolve, 2));
    expect(await send(quotas, person(), 20)).toBe(10);
  });

  test('a refund that was never copied does not keep later use from being copied', async () => {
    const [start, { url }] = [processes(), await redis()];
    const first = await start(url);
    const held = await first.hold(A, { cost: 2 });
    await expect
      .poll(() => first.checkpoints.get('gq:1', [{ table: 'user', owner: 'u' }]), EVENTUALLY)
      .not.toEqual([undefined]);
    vi.spyOn(first.checkpoints, 'save').mockResolvedValue();
    await held.settle(1);
    await first.close();
    const second = await start(url);
    await second.charge(person(), { cost: 90 });
    await second.close();
    await callRedis(url, 'FLUSHALL');
    expect(await send(await start(url), A, 100)).toBe(9);
  });

  test('a process that had found no use shows what has been copied since', async () => {
    const [start, { url }] = [processes(), await redis()];
    const [reader, spender] = [await start(url), await start(url)];
    expect(await usedBy(reader)).toEqual([0]);
    await spender.charge(A, { cost: 90 });
    await spender.close();
    await callRedis(url, 'FLUSHALL');
    await expect.poll(() => usedBy(reader), EVENTUALLY).toEqual([90]);
  });

  test('a failover to a replica that is behind restores use once, whichever processes call', async () => {
    const primary = await startNode({});
    const link = await startRelay(primary.port);
    const replica = await startNode({}, () => [`replicaof 127.0.0.1 ${link.port}`]);
    const endpoint = await startEndpoint(primary.port);
    onTestFinished(async () => {
      for (const each of [link, endpoint]) each.stop();
      await Promise.all([primary.stop(), replica.stop()]);
    });
    await untilAll([replica], ['INFO', 'replication'], (reply) => reply.includes('master_link_status:up'));
    const [start, url] = [processes(), `redis://127.0.0.1:${endpoint.port}`];
    const fleet = [await start(url), await start(url), await start(url)];
    await fleet[0].charge(A, { cost: 10 });
    await expect.poll(() => replica.call('KEYS', '*user*'), EVENTUALLY).toHaveLength(1);
    link.dropReplies = true;
    await fleet[1].charge(A, { cost: 70 });
    await fleet[1].close();
    await primary.kill();
    await replica.call('REPLICAOF', 'NO', 'ONE');
    endpoint.pointAt(replica.port);

    fleet[1] = await start(url);
    await Promise.all(fleet.map((quotas) => quotas.charge(person())));
    await Promise.all(fleet.map((quotas) => quotas.close()));
    expect(await usedBy(await start(url))).toEqual([83]);
  });

  test('a checkpoint that is larger only for a refund restores nothing', async () => {
    const [start, { url }] = [processes(), await redis()];
    const first = await start(url);
    const held = await first.hold(A, { cost: 80 });
    const saved = () => first.checkpoints.get('gq:1', [{ table: 'user', owner: 'u' }]);
    await expect.poll(saved, EVENTUALLY).toMatchObject([{ owner: 'u' }]);
    vi.spyOn(first.checkpoints, 'save').mockRejectedValue(new Error('away'));
    await held.settle(5);
    const second = await start(url);
    expect(await usedBy(second)).toEqual([5]);
    await second.charge(A);
    await second.close();
    expect(await usedBy(await start(url))).toEqual([6]);
  });

  test('a process that saves late does not bring back a user who was forgotten', async () => {
    const [start, { url }] = [processes(), await redis()];
    const [late, admin] = [await start(url), await start(url)];
    const { save } = late.checkpoints;
    const spy = vi.spyOn(late.checkpoints, 'save').mockResolvedValue(undefined);
    await late.charge(A, { cost: 80 });
    await expect.poll(() => spy.mock.calls, EVENTUALLY).toHaveLength(1);
    await admin.forget({ user: 'u' });
    await save(...spy.mock.calls[0]);
    await admin.charge(A);
    expect(await usedBy(admin)).toEqual([1]);
  });
});

test.skipIf(!hasRedis)('while SQL is silent, first calls add no queries, and ask about each user once', async () => {
  const [start, { url }] = [processes(), await redis()];
  const quotas = await start(url);
  const { get } = quotas.checkpoints;
  let answer;
  const silence = new Promise((resolve) => {
    answer = resolve;
  });
  const spy = vi.spyOn(quotas.checkpoints, 'get').mockImplementation((...args) => silence.then(() => get(...args)));
  for (let id = 0; id < 400; id++) await quotas.charge(person(`user-${id}`));
  expect(spy).toHaveBeenCalledTimes(2);
  answer();
  await quotas.close();
  expect(spy.mock.calls.flatMap(([, names]) => names)).toHaveLength(400);
});
