import { once } from 'node:events';
import { connect } from 'node:net';
import express from 'express';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { quotaMiddleware, reportCost } from '../../src/adapters/express.ts';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { PATIENT, START } from '../support/stores.ts';

const REQUESTS = { limit: 10, per: '1h' };
const TOKENS = { limit: 1000, unit: 'tokens', per: '1h' };
const ONE_SLOT = { concurrent: 2 };

/** An app behind middleware of these costs, whose responses stay open until the test ends them. */
async function serve(user, costs, options = {}) {
  const quotas = createQuotas({ policy: { user }, ...options });
  const open = [];
  const limits = costs.map((cost) =>
    quotaMiddleware({ quotas, cost, waitMs: 0, caller: () => ({ user: 'u', agent: 'a' }) }),
  );
  const server = express()
    .use(...limits, (request, response) => {
      open.push({ request, response });
      response.flushHeaders();
    })
    .listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(async () => {
    server.close().closeAllConnections();
    await quotas.close();
  });
  const { port } = server.address();
  const used = async () => (await quotas.usage({ user: 'u' })).limits.map((limit) => limit.used);
  return { open, port, used, get: () => fetch(`http://127.0.0.1:${port}`) };
}

test.for([
  [[TOKENS], 20, 20],
  [[TOKENS], 900, 900],
  [[TOKENS, ONE_SLOT], 300, 300],
  [[TOKENS, ONE_SLOT], 900, 900],
])('under %j, %d tokens reported twice after the client has left count as %d', async ([user, tokens, counted]) => {
  const { get, open, used } = await serve(user, [{ tokens: 100 }]);
  const { body } = await get();
  await Promise.all([once(open[0].response, 'close'), body.cancel()]);
  reportCost(open[0].request, { tokens });
  reportCost(open[0].request, { tokens });
  await expect.poll(async () => (await used())[0]).toBe(counted);
});

test('stacked middleware takes one slot, and the highest cost once', async () => {
  const { get, open, used } = await serve([REQUESTS, TOKENS, ONE_SLOT], [1, 3, { tokens: 100 }, 2]);
  expect((await get()).status).toBe(200);
  expect(await used()).toEqual([3, 100, 1]);
  reportCost(open[0].request, { tokens: 7 });
  open[0].response.end();
  await expect.poll(used).toEqual([3, 7, 0]);
});

test('a refused top-up gives back what the request paid before, however often it is retried', async () => {
  const { get, used } = await serve([REQUESTS], [1, 3]);
  await get();
  for (let retry = 0; retry < 5; retry++) expect((await get()).status).toBe(429);
  expect(await used()).toEqual([3]);
});

test('pipelined requests free their slots when the client leaves', async () => {
  const { port, used } = await serve([{ concurrent: 10 }], [1]);
  const socket = connect(port, '127.0.0.1');
  socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n'.repeat(3));
  await expect.poll(used).toEqual([3]);
  socket.destroy();
  await expect.poll(used).toEqual([0]);
});

describe.skipIf(!hasRedis)('on Redis', () => {
  test("a live stream keeps its slot, and a dead holder's frees itself even under retries", async () => {
    const redis = await startRedis();
    onTestFinished(redis.stop);
    const clock = { now: START, holder: START };
    const now = () => clock.now;
    const stores = () => ({ counters: redisCounters({ url: redis.url, ...PATIENT, now }), settings: memorySettings() });
    // A process renews its slots by its own clock, so one whose clock has stopped is as good as dead.
    const holder = await serve([ONE_SLOT], [1], { ...stores(), now: () => clock.holder });
    const other = await serve([ONE_SLOT], [1], { ...stores(), now });
    await holder.get();

    for (let step = 0; step < 5; step++) {
      clock.holder = clock.now += 6000;
      expect((await holder.get()).status).toBe(429);
      await vi.waitFor(async () => expect(await holder.used()).toEqual([1]), 5000);
      expect((await other.get()).status).toBe(429);
    }
    const statuses = [];
    for (let second = 0; second < 15; second++) {
      clock.now += 1000;
      statuses.push((await other.get()).status);
    }
    expect(statuses).toEqual([...Array(14).fill(429), 200]);
  });
});
