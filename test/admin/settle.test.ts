import { expect, test } from 'vitest';
import { decisionApi } from '../../src/admin/index.ts';
import { MAX_SAVED_HOLDS } from '../../src/model/update.ts';
import { configFile } from '../support/files.ts';
import { EVENTUALLY, newPrefix, onRedisAndPostgres, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, MAIN_STORES, onEveryStore, START } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';
import { adminConfig, SECRET, serve } from './serve.ts';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const A = agent('a');

const budget = (limit) => ({ limit, unit: 'tokens', resets: 'monthly' });
const policy = {
  user: [budget(1_000_000), { limit: 1_000_000, unit: 'tokens', per: '1m' }, { concurrent: 2 }],
  operators: { acme: { clients: ['a'], limits: [budget(50_000)] } },
};

/** A client of the decision API. `send` is `fetch`, or the API's own handler. */
function clientOf(send, url = 'http://localhost') {
  async function post(name, body) {
    const headers = { authorization: `Bearer ${SECRET}` };
    const response = await send(
      new Request(`${url}/v1/${name}`, { method: 'POST', headers, body: JSON.stringify(body) }),
    );
    expect(response.status).toBe(200);
    return response.json();
  }
  return {
    hold: async (tokens, lifetime) => (await post('hold', { caller: A, cost: { requests: 1, tokens }, lifetime })).hold,
    settle: async (hold, tokens) => (await post('settle', { hold, cost: { tokens } })).counted,
    release: async (hold) => (await post('release', { hold })).counted,
    used: async () => (await post('usage', { user: 'u' })).limits.map(({ used }) => used),
  };
}

const apiOf = (quotas) => clientOf(decisionApi({ quotas, secret: SECRET }));

async function expectOperatorUsed(quotas, used) {
  const charge = (tokens) => quotas.charge(agent('a', 'other'), { cost: { tokens } });
  expect((await charge(50_000 - used + 1)).scope).toBe('operator');
  expect((await charge(50_000 - used)).allowed).toBe(true);
}

onEveryStore((open) => {
  test.each([40_000, 30, 0])('a cost of %i counts once through another process, and frees the slot', async (cost) => {
    const { quotas, join } = open(policy);
    const [one, two] = [apiOf(quotas), apiOf(join())];
    const hold = await one.hold(100);
    expect(await two.used()).toEqual([100, 100, 1]);
    expect(await two.settle(hold, cost)).toBe(true);
    expect([await one.settle(hold, 7), await two.settle(hold, 7), await one.release(hold)]).toEqual([
      false,
      false,
      false,
    ]);
    expect(await one.used()).toEqual([cost, cost, 0]);
    await expectOperatorUsed(join(), cost);
  });

  test('a release through another process keeps the estimate', async () => {
    const { quotas, join } = open(policy);
    const [one, two] = [apiOf(quotas), apiOf(join())];
    const hold = await one.hold(100);
    expect([await two.release(hold), await one.settle(hold, 7)]).toEqual([true, false]);
    expect(await one.used()).toEqual([100, 100, 0]);
  });

  test('of settles that race from four processes, one counts, for the user and for the operator', async () => {
    const { quotas, join } = open(policy);
    const apis = [quotas, join(), join(), join()].map(apiOf);
    let total = 0;
    for (let round = 0; round < 4; round++) {
      const hold = await apis[round].hold(100);
      // In every other round each process has the hold in its replica, and so finds it open.
      if (round % 2 === 0) await Promise.all(apis.map((api) => api.used()));
      const counted = await Promise.all([...apis, ...apis].map((api, i) => api.settle(hold, 1000 + i)));
      expect(counted.filter(Boolean)).toHaveLength(1);
      total += 1000 + counted.indexOf(true);
    }
    expect(await apis[0].used()).toEqual([total, total, 0]);
    await expectOperatorUsed(join(), total);
  });

  test.each([
    ['a second', 11_000, 40_000],
    // The estimate has left the window by then.
    ['ten days', 10 * DAY, 39_900],
  ])('a cost counts %s after the hold’s lifetime, and frees no later call’s slot', async (_, laterMs, inWindow) => {
    const { quotas, clock, join } = open(policy);
    const [one, two] = [apiOf(quotas), apiOf(join())];
    const hold = await one.hold(100, '10s');
    clock.now += laterMs;
    expect(await one.hold(1, '10s')).toBeDefined();
    expect([await two.settle(hold, 40_000), await one.settle(hold, 40_000)]).toEqual([true, false]);
    expect(await one.used()).toEqual([40_001, inWindow + 1, 1]);
    await expectOperatorUsed(join(), 40_001);
  });

  test('a cost that comes after the month’s end is not taken from the next month', async () => {
    const { quotas, clock, join } = open(policy, { at: Date.UTC(2027, 1, 1) - HOUR });
    const hold = await apiOf(quotas).hold(100);
    clock.now += 2 * HOUR;
    expect(await apiOf(join()).settle(hold, 40_000)).toBe(true);
    expect((await usedBy(quotas))[0]).toBe(0);
  });

  test('past the most holds that a user may have open, the oldest keep their estimates and the others can be settled', async () => {
    const { quotas, join } = open({ user: [budget(1_000_000)] });
    const detached = async () => (await quotas.hold(A, { cost: { tokens: 1 } })).detach(HOUR);
    const oldest = [await detached(), await detached(), await detached()];
    const others = await Promise.all(Array.from({ length: MAX_SAVED_HOLDS - 1 }, detached));
    const api = apiOf(join());
    const counted = [];
    for (const hold of [...oldest, others.at(-1)]) counted.push(await api.settle(hold, 101));
    expect(counted).toEqual([false, false, true, true]);
    expect(await usedBy(quotas)).toEqual([MAX_SAVED_HOLDS + 2 + 200]);
  });
}, MAIN_STORES);

const RESTARTS = 'a hold is settled once after a restart';
const longLived = { user: [{ limit: 1_000_000, unit: 'tokens', per: '30d' }, { concurrent: 2 }] };

/** Each `run` starts afresh on the same stores, and stops once its work is done. */
async function expectSettledOnceAcrossRestarts(run) {
  const hold = await run((api) => api.hold(100));
  expect(await run(async (api) => [await api.used(), await api.settle(hold, 40_000)])).toEqual([[100, 1], true]);
  expect(await run(async (api) => [await api.settle(hold, 7), await api.used()])).toEqual([false, [40_000, 0]]);
}

test(`on a gateway's embedded counters, ${RESTARTS}`, async () => {
  const { text, url } = await adminConfig();
  const file = configFile(text.replace(/^policy:.*/m, `policy: ${JSON.stringify(longLived)}`));
  await expectSettledOnceAcrossRestarts(async (work) => {
    const gateway = await serve(file);
    const result = await work(clientOf(fetch, url));
    gateway.child.kill('SIGTERM');
    expect((await gateway.ended).code).toBe(0);
    return result;
  });
});

onRedisAndPostgres((store) => {
  test(RESTARTS, async () => {
    const prefix = newPrefix();
    await expectSettledOnceAcrossRestarts((work) => {
      const quotas = openProcess(longLived, { url: store.url, prefix });
      return work(apiOf(quotas)).finally(() => quotas.close());
    });
  });

  test.each([
    ['alone', false],
    ['and then through another', true],
  ])('a hold that is settled through a process that is cut off, %s, counts once', async (_, isSettledAgain) => {
    const [tap, prefix] = [await startTap(store.url), newPrefix()];
    const monthly = { ...policy, user: [budget(1_000_000)] };
    const [cutOff, other] = [tap.url, store.url].map((url) => openProcess(monthly, { url, prefix, now: () => START }));
    const hold = await apiOf(cutOff).hold(100);
    tap.goAway();
    expect(await apiOf(cutOff).settle(hold, 10_000)).toBe(true);
    if (isSettledAgain) await apiOf(other).settle(hold, 10_000);
    tap.comeBack();
    await expect.poll(() => cutOff.outages.size, EVENTUALLY).toBe(0);
    await cutOff.close();
    expect(await usedBy(other)).toEqual([10_000]);
    await expectOperatorUsed(other, 10_000);
  });
});
