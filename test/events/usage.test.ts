import { afterEach, describe, expect, test, vi } from 'vitest';
import { reportCost, withQuotas } from '../../src/adapters/fetch.ts';
import { meteredFetch } from '../../src/llm/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { ASK, answer, CHAT, JSON_TYPE, POST, startMetered, WHOLE } from '../support/metered.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';
import { agent, onMemoryAndRedis, openInMemory, START } from '../support/stores.ts';

const policy = { user: [{ limit: 1000, unit: 'tokens', resets: 'daily' }, { concurrent: 10 }] };
const bot = agent('bot');
const tokens = (amount) => ({ requests: 1, tokens: amount });
const estimate = { cost: { tokens: 40 } };

function listen(quotas) {
  const events = [];
  quotas.events.on('usage', (event) => events.push(event));
  return events;
}
const unitsOf = (events) => events.map(({ units }) => units);

afterEach(() => void vi.useRealTimers());

onMemoryAndRedis((open) => {
  test('each finished call has one event, and together they are what reports count', async () => {
    const { quotas } = open(policy);
    const events = listen(quotas);
    await quotas.charge(bot, { cost: { tokens: 5 } });
    await quotas.charge(bot, { cost: { tokens: 5000 } });
    await quotas.charge(bot, { cost: 0, overhead: 1 });
    const [settled, released] = [await quotas.hold(bot, estimate), await quotas.hold(bot, estimate)];
    await settled.revise({ tokens: 6 });
    await settled.freeSlots();
    expect(events).toEqual([{ id: expect.any(String), caller: bot, units: tokens(5), model: undefined, at: START }]);

    await settled.settle({ tokens: 7 });
    await settled.release();
    await released.release();
    await released.settle({ tokens: 9 });
    expect(unitsOf(events)).toEqual([tokens(5), tokens(7), tokens(40)]);
    expect(new Set(events.map(({ id }) => id)).size).toBe(3);
    expect(await quotas.report({ by: 'user' })).toMatchObject([{ units: { requests: 3, tokens: 52 } }]);
  });

  test.each([
    { ...bot, tenant: 'acme' },
    { user: '[u', person: true },
    { user: 'job', machine: true },
    { address: '192.0.2.1' },
  ])('of two settlements of a detached hold, only the one that counts has an event: %j', async (caller) => {
    const { quotas, join } = open({ ...policy, anonymous: policy.user });
    const processes = [...new Set([join(), join(), quotas])];
    const heard = processes.map(listen);
    const id = await (await quotas.hold(caller, estimate)).detach(1000);
    const counted = await Promise.all([0, 1].map((i) => processes[i % processes.length].settle(id, { tokens: 7 + i })));
    const first = counted.indexOf(true);
    expect(heard.flat()).toEqual([{ id, caller, units: tokens(7 + first), model: undefined, at: START }]);
    expect(heard[first]).toHaveLength(1);
  });

  test('a detached hold that nobody settles has its event once it can no longer be settled', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const { quotas, join, clock } = open(policy);
    const processes = [...new Set([quotas, join()])];
    const heard = processes.map(listen);
    const detach = async (from, lifetimeMs) => (await from.hold(bot, estimate)).detach(lifetimeMs);
    const ids = [await detach(quotas, 1000), await detach(processes.at(-1), 1000), await detach(quotas, DAY_MS)];
    const sweepAt = async (time, count) => {
      const passedMs = time - clock.now;
      clock.now = time;
      vi.advanceTimersByTime(passedMs + 60_000);
      await expect.poll(() => heard.flat().length, EVENTUALLY).toBe(count);
    };
    await sweepAt(START + DAY_MS, 0);
    expect(await quotas.settle(ids[0], { tokens: 7 })).toBe(true);
    await sweepAt(START + DAY_MS + 1000, 2);
    expect(await quotas.settle(ids[1], { tokens: 7 })).toBe(false);
    await sweepAt(START + 2 * DAY_MS, 3);
    const unitsById = Object.fromEntries(heard.flat().map(({ id, units }) => [id, units]));
    expect(ids.map((id) => unitsById[id])).toEqual([tokens(7), tokens(40), tokens(40)]);
  });
});

test('a call that shadow mode lets through has its event', async () => {
  const { quotas } = openInMemory({ ...policy, shadow: true });
  const events = listen(quotas);
  await (await quotas.hold(bot, { cost: { tokens: 5000 } })).settle({ tokens: 4000 });
  expect(unitsOf(events)).toEqual([tokens(4000)]);
});

describe('in middleware', () => {
  /** Starts a request whose client has left while its handler runs. */
  async function abandoned() {
    const { quotas } = openInMemory(policy);
    const events = listen(quotas);
    const client = new AbortController();
    const request = new Request('https://api.example/', { signal: client.signal });
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    await withQuotas({ quotas, caller: () => bot, ...estimate }, () => {
      client.abort();
      return new Response();
    })(request);
    return { quotas, events, request };
  }

  test('the event waits for the reports of a handler that outlives its client', async () => {
    const { events, request } = await abandoned();
    for (const [afterMs, total] of [
      [30_000, 7],
      [900, 8],
    ]) {
      await vi.advanceTimersByTimeAsync(afterMs);
      reportCost(request, { tokens: total });
    }
    await vi.advanceTimersByTimeAsync(120_000);
    expect(unitsOf(events)).toEqual([tokens(8)]);
  });

  test.each([
    ['a minute', () => vi.advanceTimersByTimeAsync(60_000)],
    ['`close`', (quotas) => quotas.close()],
  ])('with no report, it has the estimate after %s', async (_, end) => {
    const { quotas, events } = await abandoned();
    expect(events).toEqual([]);
    await end(quotas);
    expect(unitsOf(events)).toEqual([tokens(40)]);
  });

  test('a request that two guards charge has one event', async () => {
    const { quotas } = openInMemory(policy);
    const events = listen(quotas);
    const guarded = (cost, handler) => withQuotas({ quotas, caller: () => bot, cost }, handler);
    const inner = guarded({ tokens: 40 }, () => new Response('done'));
    await (await guarded(1, inner)(new Request('https://api.example/'))).text();
    await quotas.close();
    expect(unitsOf(events)).toEqual([tokens(40)]);
  });
});

describe('a metered call names its model', () => {
  const expected = { model: 'house', units: { requests: 1, tokens: 150, microusd: 700 } };

  test('in the gateway, where a large body is judged twice', async () => {
    const site = await startMetered({}, (request, response) => request.resume().on('end', () => answer(0, response)));
    const events = listen(site.gateway.quotas);
    await site.ask({ messages: [{ role: 'user', content: 'word '.repeat(60_000) }] });
    await expect.poll(() => events, EVENTUALLY).toMatchObject([expected]);
  });

  test('in the gateway, with the usage that comes after its client has left', async () => {
    const site = await startMetered();
    const events = listen(site.gateway.quotas);
    const { upstream, hangUp } = await site.begin();
    await hangUp();
    answer(0, upstream);
    await expect.poll(() => events, EVENTUALLY).toMatchObject([expected]);
  });

  test('in meteredFetch', async () => {
    const { quotas } = openInMemory({ user: [...policy.user, { limit: '$1', resets: 'daily' }] });
    const events = listen(quotas);
    const prices = { house: { input: '$2', output: '$10' } };
    const fetch = async () => new Response(WHOLE, { headers: JSON_TYPE });
    const send = meteredFetch({ quotas, caller: bot, prices, fetch });
    await (await send(`https://models.example${CHAT}`, { ...POST, body: JSON.stringify(ASK) })).text();
    expect(events).toMatchObject([{ ...expected, caller: bot }]);
  });
});
