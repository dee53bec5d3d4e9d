import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { range } from '../support/crowd.ts';
import { agent, openInMemory, send } from '../support/stores.ts';

const MINUTE = 60_000;
const { SEED = 2027, RUNS = 1 } = process.env;

test('a large call within its share passes within three windows, beside looping agents', () => {
  const cases = fc.record({
    share: fc.constantFrom(50, 50, 80),
    part: fc.oneof(fc.constant(100), fc.integer({ min: 10, max: 100 })),
    loopers: fc.integer({ min: 1, max: 5 }),
    looperCost: fc.constantFrom(1, 1, 3, 10),
    afterMs: fc.integer({ min: 2000, max: MINUTE - 2000 }),
  });
  const property = async ({ share, part, loopers, looperCost, afterMs }) => {
    const { quotas, clock } = openInMemory({ user: [{ limit: 100, per: '1m' }], agentShare: `${share}%` });
    const cost = Math.ceil((share * part) / 100);
    const loop = async (id) => {
      while ((await quotas.charge(agent(`looper-${id}`), { cost: looperCost })).allowed);
    };
    const firstTry = clock.now + afterMs;
    for (let tryAt = firstTry; ; clock.now = Math.min(tryAt, clock.now + 1000)) {
      await Promise.all(range(loopers).map(loop));
      if (clock.now < tryAt) continue;
      const { allowed, retryAfterMs } = await quotas.charge(agent('large'), { cost });
      expect(clock.now - firstTry).toBeLessThanOrEqual(3 * MINUTE);
      if (allowed) return;
      tryAt += 1000 * Math.ceil(retryAfterMs / 1000);
    }
  };
  const examples = [[{ share: 50, part: 60, loopers: 2, looperCost: 1, afterMs: 10_000 }]];
  const numRuns = 1 + Math.ceil(40 * Number(RUNS));
  return fc.assert(fc.asyncProperty(cases, property), { examples, seed: Number(SEED), numRuns, endOnFailure: true });
});

test('the others get their room back once a large call has been served', async () => {
  const { quotas, clock } = openInMemory({ user: [{ limit: 100, per: '1m' }] });
  const loop = async () => [await send(quotas, agent('a'), 60), await send(quotas, agent('b'), 60)];
  await loop();
  await quotas.charge(agent('large'), { cost: 45 });
  clock.now += MINUTE;
  expect(await loop()).toEqual([15, 15]);
  expect((await quotas.charge(agent('large'), { cost: 45 })).allowed).toBe(true);
  clock.now += MINUTE;
  expect(await loop()).toEqual([40, 36]);
});

test('a large call that a budget refuses costs the others no more than a fair share, this month or next', async () => {
  const { quotas, clock } = openInMemory({ user: [{ limit: 1000, resets: 'monthly' }] });
  await quotas.charge(agent('main'), { cost: 300 });
  expect((await quotas.charge(agent('large'), { cost: 480 })).allowed).toBe(false);
  expect(await send(quotas, agent('main'), 120)).toBe(100);
  expect(await send(quotas, agent('new'), 1, { cost: 5 })).toBe(1);
  clock.now = Date.UTC(2027, 1, 3);
  expect(await send(quotas, agent('main'), 300)).toBe(300);
});

describe('when a budget starts afresh', () => {
  const loop = async (quotas) => (await send(quotas, agent('a'), 300)) + (await send(quotas, agent('b'), 300));

  async function refuseLargeCall() {
    const { quotas, clock } = openInMemory({ user: [{ limit: 1000, resets: 'daily' }] });
    await loop(quotas);
    const { retryAfterMs } = await quotas.charge(agent('large'), { cost: 400 });
    return { quotas, clock, retryAfterMs };
  }

  test('loopers leave room for the large call that it refused', async () => {
    const { quotas, clock, retryAfterMs } = await refuseLargeCall();
    clock.now += retryAfterMs;
    await loop(quotas);
    expect(await send(quotas, agent('large'), 1, { cost: 400 })).toBe(1);
  });

  test('another agent can still spend the remainder that it was told of', async () => {
    const { quotas, clock, retryAfterMs } = await refuseLargeCall();
    const { remaining } = await quotas.charge(agent('quiet'));
    expect(remaining).toBeGreaterThan(150);
    clock.now += retryAfterMs;
    expect(await send(quotas, agent('quiet'), remaining)).toBe(remaining);
  });
});

test('a bad month leaves no mark after the next', async () => {
  const { quotas, clock } = openInMemory({ user: [{ limit: 1000, resets: 'monthly' }] });
  const others = ['runaway-1', 'runaway-2', ...range(4).map((i) => `light-${i}`)];
  for (const name of others) await send(quotas, agent(name), 520);
  const passed = [];
  for (const month of [1, 2, 3]) {
    clock.now = Date.UTC(2027, month, 2);
    for (const name of others) expect(await send(quotas, agent(name), 1)).toBe(1);
    passed.push(await send(quotas, agent('main'), 520));
  }
  expect(passed.slice(1)).toEqual([500, 500]);
});
