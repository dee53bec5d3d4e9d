import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { rateLimitFields } from '../../src/http/fields.ts';
import { statusReport } from '../../src/http/status-report.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { agent, onMemoryAndRedis, person, send } from '../support/stores.ts';

const A = agent('a');
const RATE = { limit: 100, per: '1m' };
const TOKENS = { limit: 1000, unit: 'tokens', resets: 'monthly' };
const DAY_SECONDS = 86_400;

const statusOf = async (quotas, caller = A) => statusReport(await internalsOf(quotas).status(caller), caller);

function suite(open) {
  test('an agent reads its own figures under every kind of limit, and nothing of the others', async () => {
    const { quotas, clock } = open({ user: [RATE, TOKENS, { limit: '$20', resets: 'daily' }, { concurrent: 4 }] });
    await quotas.charge(agent('other'), { cost: { requests: 7, tokens: 33 } });
    await quotas.hold(A, { cost: { requests: 2, tokens: 100, microusd: 250_000 } });
    clock.now += 10_000;
    expect(await statusOf(quotas)).toEqual({
      state: 'active',
      remaining: { requests: 48, tokens: 400, microusd: 9_750_000 },
      limits: [
        { name: '1m', unit: 'requests', windowSeconds: 60, allowance: 50, spent: 2, remaining: 48, resetSeconds: 50 },
        {
          name: expect.any(String),
          unit: 'tokens',
          resets: 'monthly',
          allowance: 500,
          spent: 100,
          remaining: 400,
          resetSeconds: 16.5 * DAY_SECONDS - 10,
        },
        {
          name: expect.any(String),
          unit: 'microusd',
          resets: 'daily',
          allowance: 10_000_000,
          spent: 250_000,
          remaining: 9_750_000,
          resetSeconds: DAY_SECONDS / 2 - 10,
          dollars: { allowance: '$10', spent: '$0.25', remaining: '$9.75' },
        },
      ],
      concurrency: [{ name: 'concurrent', unit: 'requests', concurrent: true, allowance: 2, spent: 1, remaining: 1 }],
      shared: [],
    });
  });

  test('after any traffic, the remainder can be spent and is what calls are told, and a call passes after the wait', async () => {
    const callers = [
      A,
      agent('b'),
      agent('c'),
      person(),
      agent('a', 'v'),
      agent('a', 'w'),
      { user: 'm', machine: true },
    ];
    const caller = fc.constantFrom(...callers);
    const bursts = fc.array(fc.tuple(caller, fc.integer({ min: 1, max: 12 }), fc.nat(15_000)), { maxLength: 8 });
    const property = fc.asyncProperty(bursts, caller, async (traffic, asker) => {
      const { quotas, clock } = open({
        user: [{ limit: 20, per: '1m' }],
        unverified: { limits: [{ limit: 25, per: '1m' }] },
      });
      for (const [who, calls, gapMs] of traffic) {
        clock.now += gapMs;
        await send(quotas, who, calls);
      }
      const { requests } = (await statusOf(quotas, asker)).remaining;
      for (let left = requests - 1; left >= 0; left--) {
        const { allowed, remaining } = await quotas.charge(asker);
        expect([allowed, remaining >= left]).toEqual([true, true]);
        expect((await statusOf(quotas, asker)).remaining).toEqual({ requests: remaining });
      }
      const { state, retryAfterSeconds } = await statusOf(quotas, asker);
      expect(state).toBe('exhausted');
      clock.now += retryAfterSeconds * 1000;
      expect(await send(quotas, asker, 1)).toBe(1);
    });
    await fc.assert(property, { seed: 17, numRuns: 25 });
  });

  test('a shared pool is shown only once it binds, with the remainder of the headers and no size', async () => {
    const { quotas } = open({ user: [RATE], service: [{ limit: 200, per: '1m' }] });
    expect((await statusOf(quotas)).shared).toEqual([]);
    for (const user of ['v', 'w', 'x']) await quotas.charge(agent('a', user), { cost: 40 });
    const remaining = Number(rateLimitFields(await quotas.charge(A), A, 0)['x-ratelimit-remaining']);
    const status = await statusOf(quotas);
    expect(remaining).toBeLessThan(49);
    expect(status.remaining).toEqual({ requests: remaining });
    expect(status.shared).toEqual([
      {
        scope: 'service',
        name: '1m',
        unit: 'requests',
        windowSeconds: 60,
        remaining,
        resetSeconds: expect.any(Number),
      },
    ]);
  });

  test("asking takes no room from a pool's only user", async () => {
    const { quotas } = open({ user: [RATE], unverified: { limits: [{ limit: 40, resets: 'daily' }] } });
    await send(quotas, A, 1);
    const before = await statusOf(quotas);
    await statusOf(quotas, agent('a', 'v'));
    expect(await statusOf(quotas)).toEqual(before);
  });

  test('asking is no call: it lists no agent, and reaches no report or listener', async () => {
    const { quotas } = open({ user: [RATE] });
    await quotas.charge(A, { cost: 50 });
    const before = [await quotas.report({ by: 'agent' }), (await quotas.usage({ user: 'u' })).limits];
    const onDecision = vi.fn();
    quotas.events.on('decision', onDecision);
    for (let poll = 0; poll < 300; poll++) expect((await statusOf(quotas)).state).toBe('exhausted');
    for (let id = 0; id < 20; id++) expect((await statusOf(quotas, agent(`new-${id}`))).state).toBe('active');
    const { limits, grants } = await quotas.usage({ user: 'u' });
    expect([await quotas.report({ by: 'agent' }), limits]).toEqual(before);
    expect([grants.length, onDecision.mock.calls, await quotas.loops()]).toEqual([1, [], []]);
  });

  test('a paused agent sees its use, and that nothing remains', async () => {
    const { quotas } = open({ user: [RATE] });
    await send(quotas, A, 3);
    await quotas.pause(A);
    expect(await statusOf(quotas)).toMatchObject({
      state: 'paused',
      detail: expect.stringContaining('paused this agent'),
      remaining: { requests: 0 },
      limits: [{ allowance: 50, spent: 3, remaining: 0 }],
    });
  });

  test('an agent that is told to wait for approval is listed, so that the user can give it', async () => {
    const { quotas } = open({ user: [RATE] });
    const onApproval = vi.fn();
    quotas.events.on('approval', onApproval);
    await quotas.setDefaultShare({ user: 'u' }, '0%');
    await statusOf(quotas);
    const { state, limits } = await statusOf(quotas);
    expect([state, limits]).toEqual([
      'pending',
      [{ name: '1m', unit: 'requests', windowSeconds: 60, allowance: 0, spent: 0, remaining: 0 }],
    ]);
    expect((await quotas.usage({ user: 'u' })).grants).toMatchObject([{ agent: 'a', pending: true }]);
    await vi.waitFor(() => expect(onApproval).toHaveBeenCalledOnce());
    expect(await quotas.report({ by: 'agent' })).toEqual([]);
    await quotas.setShare(A, '10%');
    expect(await statusOf(quotas)).toMatchObject({ state: 'active', remaining: { requests: 10 } });
  });

  test('a blocked or denied caller learns only that', async () => {
    const { quotas } = open({ user: [RATE], operators: { bad: { clients: ['bad-1'], access: 'deny' } } });
    await quotas.block({ user: 'v' });
    for (const caller of [agent('bad-1'), agent('a', 'v'), person('v'), { user: 'bad-1', machine: true }]) {
      expect(await statusOf(quotas, caller)).toMatchObject({ state: 'denied', limits: [] });
    }
  });

  test('an agent that shares an allowance with other new agents is not told their use as its own', async () => {
    const { quotas } = open({ user: [{ limit: 1000, per: '1m' }] });
    for (let id = 0; id < 11; id++) await quotas.charge(agent(`early-${id}`), { cost: 5 });
    expect((await statusOf(quotas)).limits).toMatchObject([{ spent: 0, remaining: 495 }]);
    await send(quotas, A, 2);
    expect((await statusOf(quotas)).limits).toMatchObject([{ spent: 2, remaining: 493 }]);
  });

  test('overrides, top-ups and the billing day count', async () => {
    const { quotas } = open({ user: [RATE, TOKENS] });
    const caller = { ...A, renewsOn: 20 };
    await quotas.override({ user: 'u' }, { limits: [{ limit: 400, per: '1m' }, TOKENS] });
    await quotas.charge(caller, { cost: { tokens: 100 } });
    await quotas.topUp({ user: 'u', renewsOn: 20 }, { tokens: 600 }, { id: 'payment' });
    expect((await statusOf(quotas, caller)).limits).toMatchObject([
      { allowance: 200, remaining: 199 },
      { allowance: 800, remaining: 700, resetSeconds: 4.5 * DAY_SECONDS },
    ]);
  });

  test('what a running call has reserved is no part of the remainder until it ends', async () => {
    const { quotas } = open({ user: [TOKENS] });
    const held = await quotas.hold(A, { cost: { tokens: 100 }, upTo: { tokens: Infinity } });
    expect(await statusOf(quotas)).toMatchObject({
      state: 'exhausted',
      retryAfterSeconds: 1,
      limits: [{ spent: 100, remaining: 0, reserved: 400 }],
    });
    await held.settle({ tokens: 30 });
    expect(await statusOf(quotas)).toMatchObject({ state: 'active', limits: [{ spent: 30, remaining: 470 }] });
  });

  test('a detached hold counts beside a budget that has not been used yet', async () => {
    const { quotas } = open({ user: [RATE, TOKENS] });
    await (await quotas.hold(A, { cost: 10, upTo: { requests: 30 }, reports: ['requests'] })).detach(60_000);
    expect((await statusOf(quotas)).limits).toMatchObject([
      { spent: 10, remaining: 20, reserved: 20 },
      { spent: 0, remaining: 500 },
    ]);
  });

  test('shadow limits are left out, and in shadow mode only a pause shows', async () => {
    const { quotas } = open({ user: [RATE, { limit: 2, per: '1h', shadow: true }] });
    await send(quotas, A, 5);
    expect(await statusOf(quotas)).toMatchObject({ state: 'active', limits: [{ remaining: 45 }] });
    quotas.setPolicy({ user: [{ limit: 2, per: '1m' }], shadow: true });
    expect(await statusOf(quotas)).toEqual({ state: 'active', remaining: {}, limits: [], concurrency: [], shared: [] });
    await quotas.pause(A);
    expect((await statusOf(quotas)).state).toBe('paused');
  });

  test('the person and a machine have the whole quota', async () => {
    const { quotas } = open({ user: [RATE] });
    await send(quotas, A, 4);
    await send(quotas, person(), 1);
    expect((await statusOf(quotas, person())).limits).toMatchObject([{ allowance: 100, spent: 1, remaining: 95 }]);
    expect((await statusOf(quotas, { user: 'job', machine: true })).remaining).toEqual({ requests: 100 });
  });

  test("another process's calls show within a second", async () => {
    const { quotas, clock, join } = open({ user: [RATE] });
    await statusOf(quotas);
    await send(join(), A, 3);
    clock.now += 1000;
    expect((await statusOf(quotas)).remaining).toEqual({ requests: 47 });
  });
}

onMemoryAndRedis(suite);
