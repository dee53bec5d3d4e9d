import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startNode, untilAll } from '../support/nodes.ts';
import { hasRedis } from '../support/redis.ts';
import { freePort } from '../support/server.ts';
import { EVENTUALLY, newPrefix, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, burst, START, send } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';

const TEN = { user: [{ limit: 10, per: '1h' }] };

/** Two processes. An outage fails the test, since each would then count alone. */
function twoProcesses(policy, url) {
  const options = { url, prefix: newPrefix(), now: () => START };
  const both = [openProcess(policy, options), openProcess(policy, options)];
  const outages = [];
  for (const quotas of both) quotas.events.on('outage', (_, error) => outages.push(error.message));
  onTestFinished(() => expect(outages).toEqual([]));
  return both;
}

async function start(...args) {
  const node = await startNode({}, ...args);
  onTestFinished(node.stop);
  return node;
}

describe.skipIf(!hasRedis)('a clustered Redis behind one address', () => {
  let node;
  // Like such a proxy, a Cluster of one node takes every key, and refuses a command whose keys lie in two slots.
  beforeAll(async () => {
    node = await startNode({}, async () => ['cluster-enabled yes', `cluster-port ${await freePort()}`]);
    await node.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
    await untilAll([node], ['CLUSTER', 'INFO'], (reply) => reply.includes('cluster_state:ok'));
    await expect(node.call('MGET', 'a', 'b')).rejects.toThrow('CROSSSLOT');
    return node.stop;
  });

  test('gives each of many users exactly one share across processes, whatever braces their ids have', async () => {
    const both = twoProcesses(TEN, node.url);
    const odd = ['{', '}', '{}', '}{', 'a{b}c', 'a}b', 'a}c', '{{a}}', '%7B', '%257B', '🦊}'];
    const users = [...odd, ...Array.from({ length: 100 }, (_, i) => `user-${i}`)];
    const passed = users.map(async (user) => {
      const [first, second] = await Promise.all(both.map((quotas) => burst(quotas, agent('{a}', user), 4)));
      return first + second;
    });
    expect(await Promise.all(passed)).toEqual(users.map(() => 5));
  });

  test('shares the limits of an operator, a tenant and the service', async () => {
    const limits = (limit) => [{ limit, per: '1h' }];
    const operators = { 'ac}me': { clients: ['a'], limits: limits(7) } };
    const [one, two] = twoProcesses(
      { ...TEN, operators, tenant: { limits: limits(50) }, service: limits(500) },
      node.url,
    );
    const caller = (user) => ({ ...agent('a', user), tenant: '{t}' });
    expect((await one.charge(caller('ann'), { cost: 5 })).allowed).toBe(true);
    expect((await two.charge(caller('bob'), { cost: 3 })).scope).toBe('operator');
    expect((await two.charge(caller('bob'), { cost: 2 })).allowed).toBe(true);
  });

  test('settles holds, erases users and remembers nonces across processes', async () => {
    const [one, two] = twoProcesses(TEN, node.url);
    const id = await (await one.hold(agent('a', 'a}{b'))).detach(60_000);
    expect(await two.settle(id, 4)).toBe(true);
    expect(await usedBy(one, 'a}{b')).toEqual([4]);
    await two.forget({ user: 'a}{b' });
    expect(await usedBy(one, 'a}{b')).toEqual([0]);
    expect([await one.claimNonce('{s}', 'n', 60_000), await two.claimNonce('{s}', 'n', 60_000)]).toEqual([true, false]);
  });

  test('gets the use of a process that started while it was away', async () => {
    const [tap, prefix] = [await startTap(node.url), newPrefix()];
    tap.goAway();
    const quotas = openProcess(TEN, { url: tap.url, prefix });
    const users = ['ann', '{bob}', 'cy'];
    for (const user of users) expect(await send(quotas, agent('a', user), 2)).toBe(2);
    tap.comeBack();
    const other = openProcess(TEN, { url: node.url, prefix });
    await expect.poll(() => Promise.all(users.map((user) => usedBy(other, user))), EVENTUALLY).toEqual([[2], [2], [2]]);
  });
});

describe.skipIf(!hasRedis)('a read-only replica', () => {
  test.each(['local', 'deny', 'allow'])('is an error at start and in each call, with %s', async (onOutage) => {
    const primary = await start();
    const replica = await start(() => [`replicaof 127.0.0.1 ${primary.port}`]);
    await untilAll([replica], ['INFO', 'replication'], (reply) => reply.includes('master_link_status:up'));
    const quotas = openProcess(TEN, { url: replica.url, onOutage });
    const error = { code: 'store-misconfigured', message: expect.stringMatching(/read-only replica.*primary/) };
    await expect(quotas.charge(agent('a'))).rejects.toMatchObject(error);
    await expect(quotas.ready()).rejects.toMatchObject(error);
  });
});

test.skipIf(!hasRedis)('a server without redis.acl_check_cmd counts for all processes', async () => {
  // On its way, each script gets a name that Redis lacks in place of that one.
  const withoutIt = (request) =>
    Buffer.from(request.toString('latin1').replaceAll('acl_check_cmd', 'no_such_thing'), 'latin1');
  const [one, two] = twoProcesses(TEN, (await startTap((await start()).url, withoutIt)).url);
  await one.ready();
  expect([await send(one, agent('a'), 3), await send(two, agent('a'), 3)]).toEqual([3, 2]);
});
