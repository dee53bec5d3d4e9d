import { expect, test } from 'vitest';
import { agent, onMemoryAndRedis, person, send } from '../support/stores.ts';

async function outcomes(quotas, caller, calls) {
  const decisions = [];
  for (let i = 0; i < calls; i++) decisions.push(await quotas.charge(caller));
  return { passed: decisions.filter((d) => d.allowed).length, reported: decisions.filter((d) => d.shadow).length };
}

onMemoryAndRedis((open) => {
  test.each([
    ['a shadow limit', { user: [{ limit: 5, per: '1m', shadow: true }] }],
    ['a shadow policy', { user: [{ limit: 5, per: '1m' }], shadow: true }],
  ])('%s refuses nothing, tells of no limit, and reports what it would refuse in every window', async (_, policy) => {
    const { quotas, clock } = open(policy);
    expect((await quotas.charge(person('another'))).limits).toEqual([]);
    for (let window = 0; window < 2; window++, clock.now += 60_000) {
      expect(await outcomes(quotas, person(), 12)).toEqual({ passed: 12, reported: 7 });
    }
  });

  test('a shadow limit can try out a lower size beside the enforced one', async () => {
    const { quotas } = open({
      user: [
        { limit: 10, per: '1m' },
        { limit: 4, per: '1m', shadow: true },
      ],
    });
    expect(await outcomes(quotas, person(), 12)).toEqual({ passed: 10, reported: 6 });
  });

  test('a shadow policy lets a denied agent through, but not one that its user has paused', async () => {
    const { quotas } = open({ user: [{ limit: 5, per: '1m' }], unverified: { access: 'deny' }, shadow: true });
    const held = await quotas.hold(agent('a'));
    expect(held).toMatchObject({ allowed: true, shadow: { reason: 'denied' } });
    await held.settle(3);
    await quotas.pause(agent('a'));
    expect((await quotas.charge(agent('a'))).reason).toBe('paused');
  });

  test('a new policy keeps use, and a bad one changes nothing', async () => {
    const { quotas } = open({ user: [{ limit: 5, per: '1m', shadow: true }] });
    await send(quotas, person(), 4);
    quotas.setPolicy({ user: [{ limit: 7, per: '60s' }] });
    expect(() => quotas.setPolicy({ user: [] })).toThrow('at least one limit');
    expect(await send(quotas, person(), 9)).toBe(3);
  });

  test('a forgotten user starts afresh, and nobody else does', async () => {
    const { quotas } = open({ user: [{ limit: 10, per: '1m' }] });
    for (const user of ['u', 'another']) await send(quotas, agent('a', user), 9);
    await quotas.pause(agent('a'));
    await quotas.forget({ user: 'u' });
    expect((await quotas.usage({ user: 'u' })).grants).toEqual([]);
    expect([await send(quotas, agent('a'), 9), await send(quotas, agent('a', 'another'), 9)]).toEqual([5, 0]);
  });
});
