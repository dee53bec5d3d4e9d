import { describe, expect, test } from 'vitest';
import { agent, burst, onEveryStore, person, send } from '../support/stores.ts';

const TEN = { user: [{ limit: 10, per: '1m' }] };
const HUNDRED = {
  user: [{ limit: 100, per: '1m' }],
  operators: { acme: { clients: ['a', 'b', 'c'], limits: [{ limit: 1000, per: '1m' }] } },
};
const [A, B, C] = [agent('a'), agent('b'), agent('c')];
const used = async (quotas, user = 'u') => (await quotas.usage({ user })).limits[0].used;

onEveryStore((open) => {
  describe.each([
    ['one after another', send],
    ['all at once', burst],
  ])('with calls sent %s', (_, calls) => {
    test('an agent that retries 2,000 times takes nothing from the person, or from its operator’s other users', async () => {
      const { quotas } = open(HUNDRED);
      expect(await calls(quotas, A, 2000)).toBe(50);
      expect(await calls(quotas, person(), 20)).toBe(20);
      expect(await calls(quotas, agent('a', 'other'), 10)).toBe(10);
    });

    test('two looping agents leave room for the person and for a third agent', async () => {
      const { quotas } = open(HUNDRED);
      await Promise.all([calls(quotas, A, 300), calls(quotas, B, 300)]);
      expect(await calls(quotas, person(), 20)).toBe(20);
      expect(await calls(quotas, C, 2)).toBe(2);
    });

    test('500 fresh agent ids leave the person the reserve', async () => {
      const { quotas } = open(HUNDRED);
      for (let id = 0; id < 500; id++) await calls(quotas, agent(`minted-${id}`), 2);
      expect(await calls(quotas, person(), 20)).toBe(20);
    });

    test('500 agents that the user has given shares leave the person the reserve', async () => {
      const { quotas } = open(HUNDRED);
      for (let id = 0; id < 500; id++) {
        await quotas.setShare(agent(`agent-${id}`), '50%');
        await calls(quotas, agent(`agent-${id}`), 2);
      }
      expect(await used(quotas)).toBe(80);
      expect(await calls(quotas, person(), 21)).toBe(20);
    });

    test('an operator’s limit spans users, and never applies to the person', async () => {
      const { quotas } = open({ ...TEN, operators: { acme: { limits: [{ limit: 12, per: '1m' }] } } });
      const passed = [];
      for (const user of ['u1', 'u2', 'u3'])
        passed.push(await calls(quotas, { user, agent: 'a', operator: 'acme' }, 9));
      expect(passed).toEqual([5, 5, 2]);
      expect(await quotas.charge({ user: 'u3', agent: 'a', operator: 'acme' })).toMatchObject({
        reason: 'exhausted',
        scope: 'operator',
        remaining: 0,
        limits: [{ remaining: 3 }],
      });
      expect(await used(quotas, 'u3')).toBe(2);
      expect(await calls(quotas, person('u3'), 8)).toBe(8);
    });
  });

  test('a runaway’s burst does not hold its operator’s units against a call in the same burst', async () => {
    const { quotas } = open(HUNDRED);
    const passed = await Promise.all([burst(quotas, A, 3000), burst(quotas, agent('a', 'other'), 10)]);
    expect(passed).toEqual([50, 10]);
  });

  test('refused calls do not drain the user’s limit', async () => {
    const { quotas } = open(TEN);
    expect(await send(quotas, A, 100)).toBe(5);
    expect(await used(quotas)).toBe(5);
    expect(await send(quotas, B, 1)).toBe(1);
  });

  test('usage shows who holds what', async () => {
    const { quotas } = open(TEN);
    await send(quotas, A, 10);
    await send(quotas, B, 10);
    expect(await send(quotas, person(), 2)).toBe(2);
    await quotas.pause(C);
    expect(await quotas.usage({ user: 'u' })).toMatchObject({
      limits: [{ name: '1m', unit: 'requests', limit: 10, reserve: 2, used: 9, person: 2, agents: 7 }],
      grants: [
        { agent: 'a', share: '50%', paused: false, limits: [{ limit: 5, used: 5 }] },
        { agent: 'b', share: '50%', paused: false, limits: [{ limit: 5, used: 2 }] },
        { agent: 'c', paused: true, limits: [{ used: 0 }] },
      ],
    });
  });

  test('a refusal names the counter that is full', async () => {
    const { quotas } = open(TEN);
    await send(quotas, A, 5);
    await send(quotas, B, 2);
    expect((await quotas.charge(A)).scope).toBe('grant');
    expect((await quotas.charge(B)).scope).toBe('agents');
    await send(quotas, person(), 3);
    expect((await quotas.charge(C)).scope).toBe('user');
    expect((await quotas.charge(person())).scope).toBe('user');
  });

  test('a raised share applies to the next call, and keeps use', async () => {
    const { quotas } = open(TEN);
    await send(quotas, A, 50);
    await quotas.setShare(A, '80%');
    expect(await send(quotas, A, 50)).toBe(3);
  });

  test('a change of plan keeps use, whatever the limit’s name, size or position', async () => {
    const pro = {
      user: [
        { limit: 500, per: '1h' },
        { limit: 14, per: '60s', name: 'burst' },
      ],
    };
    const { quotas } = open({ ...TEN, plans: { pro } });
    await send(quotas, person(), 10);
    expect(await send(quotas, { ...person(), plan: 'pro' }, 10)).toBe(4);
    expect(await send(quotas, person(), 1)).toBe(0);
  });

  test('a share of 0% refuses with no wait', async () => {
    const { quotas } = open({ ...TEN, plans: { strict: { ...TEN, agentShare: '0%' } } });
    await quotas.setShare(A, '0%');
    const [set, unset] = [await quotas.charge(A), await quotas.charge({ ...B, plan: 'strict' })];
    expect([set.reason, set.retryAfterMs]).toEqual(['paused', undefined]);
    expect([unset.reason, unset.retryAfterMs]).toEqual(['pending', undefined]);
  });

  test('a pause keeps the share for when the agent is resumed', async () => {
    const { quotas } = open(TEN);
    await quotas.setShare(A, '30%');
    await quotas.pause(A);
    expect((await quotas.charge(A, { cost: 0 })).reason).toBe('paused');
    await quotas.resume(A);
    expect(await send(quotas, A, 10)).toBe(3);
  });

  test('the wait is the minute’s while only the minute is spent, and then the day’s', async () => {
    const { quotas, clock } = open({ user: [...TEN.user, { limit: 20, per: '1d' }] });
    await send(quotas, A, 5);
    expect((await quotas.charge(A)).retryAfterMs).toBe(60_000);
    clock.now += 60_000;
    await send(quotas, A, 5);
    expect((await quotas.charge(A)).retryAfterMs).toBe(86_400_000);
  });

  test('a call that can never fit is too costly, uncharged, and gets no wait', async () => {
    const { quotas } = open({ ...TEN, operators: { tiny: { limits: [{ limit: 3, per: '1m' }] } } });
    const decision = await quotas.charge(A, { cost: 6 });
    expect(decision).toMatchObject({ allowed: false, reason: 'too-costly', scope: 'grant', remaining: 5 });
    expect(decision).not.toHaveProperty('retryAfterMs');
    expect(await quotas.charge({ ...A, operator: 'tiny' }, { cost: 4 })).toMatchObject({
      reason: 'too-costly',
      scope: 'operator',
    });
    expect(await quotas.charge(A, { cost: 1 })).toMatchObject({ allowed: true, remaining: 4 });
  });

  test('a free call passes when the share is spent, and holds nothing', async () => {
    const { quotas } = open(TEN);
    await send(quotas, A, 5);
    expect(await send(quotas, A, 3, { cost: 0 })).toBe(3);
    expect(await used(quotas)).toBe(5);
  });

  test('there is no second burst at a window’s edge', async () => {
    const { quotas, clock } = open(TEN);
    clock.now += 59_999;
    expect(await send(quotas, person(), 20)).toBe(10);
    clock.now += 59_999;
    expect(await send(quotas, person(), 20)).toBe(0);
    clock.now += 1;
    expect(await send(quotas, person(), 20)).toBe(10);
  });

  test('no two callers share a counter, whatever their ids look like', async () => {
    const { quotas } = open(TEN);
    const ids = [
      'a',
      'A',
      'a:b',
      'b',
      'a b',
      '["a"]',
      '["a","b"]',
      '{',
      '}',
      '{a}',
      '\0',
      'a\0',
      'é',
      'e\u0301',
      '😀',
      '*',
      '**',
    ];
    const callers = [...ids, '__proto__', 'x'.repeat(512)].flatMap((id) => [
      { user: id, agent: 'b' },
      { tenant: id, user: 'b', agent: 'b' },
      { tenant: 'a', user: `${id.slice(0, 500)}b`, agent: id },
    ]);
    for (const caller of callers) expect(await send(quotas, caller, 6), JSON.stringify(caller)).toBe(5);

    const roomy = open({ user: [{ limit: 1000, per: '1m' }] }).quotas;
    for (const id of ids) await roomy.setShare(agent(id), '0.2%');
    for (const id of ids) expect(await send(roomy, agent(id), 3)).toBe(2);
    expect((await roomy.usage({ user: 'u' })).grants.map((grant) => grant.agent)).toEqual(ids.toSorted());
  });

  test('the largest limits and costs are counted exactly', async () => {
    const { quotas } = open({ user: [{ limit: 1e12, per: '366d' }], agentShare: '33.33%' });
    expect((await quotas.charge(A, { cost: 333_299_999_999 })).remaining).toBe(1);
    expect((await quotas.charge(person(), { cost: 666_700_000_000 })).remaining).toBe(1);
  });

  test('a nonce is good once, through any process, until its life is over', async () => {
    const { quotas, join, clock } = open(TEN);
    const other = join();
    const claims = [quotas, other, quotas].map((process) => process.claimNonce('acme', 'n1', 5000));
    expect((await Promise.all(claims)).filter(Boolean)).toHaveLength(1);
    expect(await other.claimNonce('another signer', 'n1', 5000)).toBe(true);
    clock.now += 5000;
    expect(await other.claimNonce('acme', 'n1', 5000)).toBe(true);
  });

  test('calls under way when the quotas close are still decided and counted', async () => {
    const { quotas } = open(HUNDRED);
    const passed = burst(quotas, A, 200);
    await quotas.close();
    expect(await passed).toBe(50);
    await expect(quotas.charge(A)).rejects.toMatchObject({ code: 'closed' });
  });
});
