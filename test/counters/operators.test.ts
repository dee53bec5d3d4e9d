import { expect, test } from 'vitest';
import { agent, onMemoryAndRedis, person, send } from '../support/stores.ts';

const HUNDRED = [{ limit: 100, per: '1m' }];
const few = (limit) => [{ limit, per: '1m' }];

onMemoryAndRedis((open) => {
  test('a user’s agents from one operator stop at its limit, while their other agents and the person go on', async () => {
    const { quotas } = open({ user: HUNDRED, operators: { acme: { clients: ['a1', 'a2'], limits: few(12) } } });
    expect([await send(quotas, agent('a1'), 8), await send(quotas, agent('a2'), 8)]).toEqual([8, 4]);
    expect(await quotas.charge(agent('a1'))).toMatchObject({ reason: 'exhausted', scope: 'operator' });
    expect([await send(quotas, agent('other'), 20), await send(quotas, person(), 20)]).toEqual([20, 20]);
  });

  test('a denied operator’s agents and machines are refused with no wait, and cost nothing', async () => {
    const { quotas } = open({ user: HUNDRED, operators: { evil: { access: 'deny', clients: ['e'] } } });
    for (const caller of [agent('e'), { user: 'e', machine: true }]) {
      expect(await quotas.charge(caller)).toEqual(expect.objectContaining({ reason: 'denied', scope: 'operator' }));
    }
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
  });

  test('an operator’s cap binds whatever share the user sets', async () => {
    const { quotas } = open({ user: HUNDRED, operators: { acme: { clients: ['a'], maxShare: '10%' } } });
    await quotas.setShare(agent('a'), '70%');
    expect(await send(quotas, agent('a'), 50)).toBe(10);
    expect((await quotas.usage({ user: 'u' })).grants).toMatchObject([{ maxShare: '10%', limits: [{ limit: 10 }] }]);
  });

  test('unverified agents share one pool, and never spend a named operator’s', async () => {
    const operators = { acme: { clients: ['a'], origins: ['https://acme.example'], limits: few(6) } };
    const { quotas } = open({ user: HUNDRED, operators, unverified: { limits: few(5) } });
    const pretenders = [
      { ...agent('a'), operator: null },
      { ...agent('b'), operator: 'unlisted' },
      agent('https://acme.example.evil.example/client.json'),
      agent('https://acme.example@evil.example/client.json'),
      agent('http://acme.example/client.json'),
      agent('https://acme.example'),
    ];
    const passed = [];
    for (const caller of pretenders) passed.push(await send(quotas, caller, 1));
    expect(passed).toEqual([1, 1, 1, 1, 1, 0]);
    expect(await send(quotas, agent('https://acme.example/client.json'), 4)).toBe(4);
    expect(await send(quotas, agent('a', 'another'), 4)).toBe(2);
  });

  test('a machine has its whole quota and no shares', async () => {
    const { quotas } = open({ user: few(10) });
    expect(await send(quotas, { user: 'backend', machine: true }, 20)).toBe(10);
  });

  test('an address has a limit of its own, apart from any user of that name', async () => {
    const { quotas } = open({ user: few(10), anonymous: few(3) });
    expect(await send(quotas, { address: '192.0.2.1' }, 9)).toBe(3);
    expect(await send(quotas, { address: '192.0.2.2' }, 9)).toBe(3);
    expect(await send(quotas, person('192.0.2.1'), 20)).toBe(10);
    expect(await send(open({ user: few(1) }).quotas, { address: '192.0.2.1' }, 9)).toBe(9);
  });

  test('a call that is free in its operator’s unit passes, and holds up nobody', async () => {
    const { quotas } = open({ user: HUNDRED, operators: { acme: { clients: ['a'], limits: few(1) } } });
    expect(await send(quotas, agent('a'), 3, { cost: { requests: 0 } })).toBe(3);
    expect(await send(quotas, agent('a'), 3)).toBe(1);
  });
});
