import { expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';

const agent = { user: 'u1', agent: 'a1' };

function setUp(limit = { limit: 4, per: '1h' }) {
  const clock = { ms: 1_700_000_000_000 };
  const quotas = createQuotas({ policy: { user: [limit] }, now: () => clock.ms });
  onTestFinished(() => quotas.close());
  const loops = [];
  quotas.events.on('loop', (caller, loop) => loops.push({ caller, ...loop }));
  async function call(times, everyMs, caller = agent) {
    for (let n = 0; n < times; n++) {
      await quotas.charge(caller);
      clock.ms += everyMs;
    }
  }
  return { clock, quotas, loops, call };
}

test('a looping agent is reported once, and again only after a minute of rest', async () => {
  const { clock, loops, call } = setUp();
  const sinceMs = clock.ms + 200;
  await call(2000, 100);
  expect(loops).toMatchObject([{ caller: agent, retries: 50, sinceMs, refusal: { scope: 'grant' } }]);
  clock.ms += 60_000;
  await call(100, 100);
  expect(loops).toHaveLength(2);
});

test('a loop is seen although a short window lets some of its calls through', async () => {
  const { loops, call } = setUp({ limit: 10, per: '1s' });
  await call(3000, 10);
  expect(loops).toHaveLength(1);
});

test('a paused agent that keeps calling is reported', async () => {
  const { quotas, loops, call } = setUp();
  await quotas.pause(agent);
  await call(30, 2000);
  expect(loops).toMatchObject([{ retries: 20, refusal: { reason: 'paused' } }]);
});

test.each([1, 50])('an agent that sends %i calls at once and waits as told is not reported', async (width) => {
  const { clock, quotas, loops } = setUp({ limit: 2, per: '1s' });
  for (let round = 0; round < 100; round++) {
    const decisions = await Promise.all(Array.from({ length: width }, () => quotas.charge(agent)));
    clock.ms += decisions.at(-1).retryAfterMs ?? 0;
  }
  expect(loops).toEqual([]);
});

test('neither the person nor an agent under a shadow limit is reported', async () => {
  const { quotas, loops, call } = setUp();
  await call(200, 100, { user: 'u2', person: true });
  quotas.setPolicy({ user: [{ limit: 4, per: '1h' }], shadow: true });
  await call(200, 100);
  expect(loops).toEqual([]);
});

test('only so many grants are followed, and a looping one stays among them', async () => {
  const { quotas, loops, call } = setUp();
  const idle = { user: 'u2', agent: 'a1' };
  await call(100, 100);
  await call(100, 100, idle);
  for (let n = 0; n < 10_000; n++) {
    await quotas.charge({ user: `other-${n}`, agent: 'a1' }, { cost: 5 });
    if (n % 1000 === 0) await call(1, 0);
  }
  await call(100, 100);
  await call(100, 100, idle);
  expect(loops.map(({ caller }) => caller.user)).toEqual(['u1', 'u2']);
  await call(1, 0);
  const retries = Object.fromEntries((await quotas.loops()).map(({ user, retries }) => [user, retries]));
  expect(retries).toEqual({ u1: 208, u2: 99 });
});
