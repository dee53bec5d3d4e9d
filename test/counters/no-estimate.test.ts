import { expect, test } from 'vitest';
import { agent, onMemoryAndRedis, person } from '../support/stores.ts';

const A = agent('a');
const RATE = { limit: 100, per: '1m' };
const budget = (limit) => ({ limit, unit: 'tokens', resets: 'monthly' });

/** Makes calls with no estimate that each report 50,000 tokens, and says how many passed. */
async function spend(quotas, caller) {
  for (let passed = 0; passed < 10; passed++) {
    const held = await quotas.hold(caller);
    if (!held.allowed) return passed;
    await held.settle({ tokens: 50_000 });
  }
  return 10;
}

onMemoryAndRedis((open) => {
  test('a spent budget stops the calls that could report its unit, and no others', async () => {
    const { quotas, join } = open({ user: [RATE, budget(100_000)] });
    expect(await spend(quotas, A)).toBe(1);
    expect(await join().hold(A)).toMatchObject({ reason: 'exhausted', scope: 'grant', remaining: 0 });
    expect((await quotas.hold(A, { reports: ['tokens'] })).allowed).toBe(false);
    expect((await quotas.hold(A, { reports: [] })).allowed).toBe(true);
    expect((await quotas.charge(A)).allowed).toBe(true);
    await expect(quotas.hold(A, { reports: ['token'] })).rejects.toMatchObject({ code: 'invalid-cost' });
  });

  test('agents that overrun a budget leave the person the reserve', async () => {
    const { quotas } = open({ user: [budget(100_000)] });
    expect([await spend(quotas, A), await spend(quotas, agent('b')), await spend(quotas, agent('c'))]).toEqual([
      1, 1, 0,
    ]);
    expect(await spend(quotas, person())).toBe(1);
  });

  test.for(['service', 'tenant'])('a spent %s budget stops them too', async (scope) => {
    const limits = [budget(100_000)];
    const { quotas } = open({ user: [RATE], ...(scope === 'service' ? { service: limits } : { tenant: { limits } }) });
    expect(await spend(quotas, { ...person(), tenant: 't' })).toBe(2);
    expect(await quotas.hold({ ...person('other'), tenant: 't' })).toMatchObject({ allowed: false, scope });
  });

  test('calls with no estimate take nothing of a budget, and are told of the limit that they do spend', async () => {
    const { quotas } = open({ user: [RATE, budget(4)], service: [budget(4)] });
    const holds = await Promise.all(Array.from({ length: 10 }, () => quotas.hold(A)));
    expect(holds.map(({ remaining }) => remaining).sort()).toEqual([40, 41, 42, 43, 44, 45, 46, 47, 48, 49]);
    expect((await quotas.usage({ user: 'u' })).limits.map(({ used }) => used)).toEqual([10, 0]);
    expect((await quotas.hold(person(), { cost: { tokens: 4 } })).allowed).toBe(true);
  });
});
