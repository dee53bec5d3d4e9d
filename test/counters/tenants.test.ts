import { describe, expect, test } from 'vitest';
import { Ledger } from '../support/ledger.ts';
import { onMemoryAndRedis, send } from '../support/stores.ts';

const MINUTE = 60_000;
const perMinute = (limit) => [{ limit, per: '1m' }];
const ROOMY = perMinute(1_000_000);
const agentOf = (tenant, user = 'u') => ({ tenant, user, agent: 'a' });
const personOf = (tenant, user = 'u') => ({ tenant, user, person: true });

onMemoryAndRedis((open, store) => {
  test('a tenant’s limit spans its users, leaves people the reserve, and can be overridden', async () => {
    const tenant = { limits: perMinute(20), overrides: { big: { limits: perMinute(40) } } };
    const { quotas } = open({ user: ROOMY, tenant });
    // Of the agents' 16, the second user leaves two as headroom.
    expect([await send(quotas, agentOf('t', 'u1'), 10), await send(quotas, agentOf('t', 'u2'), 10)]).toEqual([10, 4]);
    expect(await send(quotas, personOf('t', 'u3'), 10)).toBe(6);
    expect(await send(quotas, personOf('big'), 50)).toBe(40);
    expect(await send(quotas, personOf(undefined), 50)).toBe(50);
  });

  test('a tenant’s refusal moves no other counter', async () => {
    const operators = { acme: { clients: ['a'], limits: perMinute(6) } };
    const { quotas } = open({ user: perMinute(100), operators, tenant: { limits: perMinute(10) } });
    await send(quotas, personOf('t', 'another'), 10);
    expect(await send(quotas, agentOf('t'), 20)).toBe(0);
    expect(await quotas.charge(agentOf('t'))).toMatchObject({ scope: 'tenant', limits: [{ remaining: 50 }] });
    expect((await quotas.usage({ tenant: 't', user: 'u' })).limits[0].used).toBe(0);
    expect(await send(quotas, agentOf('elsewhere'), 20)).toBe(6);
  });

  test('agents and unknown callers leave people the reserve of the service', async () => {
    const { quotas } = open({ user: ROOMY, anonymous: ROOMY, service: perMinute(50) });
    expect([await send(quotas, agentOf('t'), 30), await send(quotas, { address: 'a' }, 30)]).toEqual([30, 10]);
    expect((await quotas.charge(agentOf('t'))).scope).toBe('service');
    expect(await send(quotas, personOf('t'), 30)).toBe(10);
  });

  describe('in simulation', () => {
    const some = (cases) => (store === 'memory' ? cases : cases.slice(0, Math.ceil(0.6 * cases.length)));

    /**
     * Runs five windows through two processes. Noisy tenants take all that they can before each paced call, and once a
     * second. It gives each tenant's mean use and refusals after the first two windows.
     */
    async function simulate({ limit, noisy, paced = {}, weights = {}, caller = agentOf }) {
      const overrides = Object.fromEntries(Object.entries(weights).map(([name, weight]) => [name, { weight }]));
      const { quotas, clock, join } = open({ user: ROOMY, service: perMinute(limit), tenant: { overrides } });
      const processes = [quotas, join()];
      const start = clock.now;
      const events = Array.from({ length: 300 }, (_, second) => ({ afterMs: second * 1000 }));
      for (const [tenant, { perWindow, fromMs = 0 }] of Object.entries(paced)) {
        for (let ms = fromMs; ms < 5 * MINUTE; ms += MINUTE / perWindow)
          events.push({ afterMs: Math.round(ms), tenant });
      }
      const ledger = new Ledger();
      const refusals = {};
      let turn = 0;
      const call = async (who) => {
        const { allowed } = await processes[turn++ % 2].charge(who);
        if (allowed) ledger.add(clock.now, who, 1);
        return allowed;
      };
      for (const { afterMs, tenant } of events.sort((a, b) => a.afterMs - b.afterMs)) {
        clock.now = start + afterMs;
        for (const name of noisy) while (await call(caller(name)));
        if (tenant && !(await call(agentOf(tenant))) && afterMs >= 2 * MINUTE + (paced[tenant].fromMs ?? 0)) {
          refusals[tenant] = (refusals[tenant] ?? 0) + 1;
        }
      }
      expect(ledger.peak(MINUTE)).toBeLessThanOrEqual(limit);
      // Units are held for up to 1.05 windows, and noisy tenants take theirs in bursts that far apart.
      const use = (name) => ledger.sum(clock.now, 2.1 * MINUTE, (made) => made.tenant === name) / 2.1;
      if (process.env.FIGURES) console.log(store, limit, noisy.map(use), refusals);
      return { use, refusals };
    }

    test('a lone tenant gets at least 85% of what the reserve leaves', async () => {
      expect((await simulate({ limit: 250, noisy: ['t'] })).use('t')).toBeGreaterThanOrEqual(0.85 * 200);
    });

    test('so does one beside nine nearly idle tenants', async () => {
      const paced = Object.fromEntries(
        Array.from({ length: 9 }, (_, i) => [`idle-${i}`, { perWindow: 1, fromMs: i * 5000 }]),
      );
      const { use, refusals } = await simulate({ limit: 1250, noisy: ['t'], paced });
      expect(use('t')).toBeGreaterThanOrEqual(0.85 * 1000);
      expect(refusals).toEqual({});
    });

    test.each(
      some([
        [50, ['n1', 'n2', 'n3'], 9, 0],
        [25, ['n1'], 9, 31_700],
        [375, ['n1', 'n2'], 90, 45_500],
        [375, ['n1', 'n2'], 20, 0],
      ]),
    )(
      'of %d, beside %j, a tenant pacing %d a window is never refused after two',
      async (limit, noisy, perWindow, fromMs) => {
        expect((await simulate({ limit, noisy, paced: { quiet: { perWindow, fromMs } } })).refusals).toEqual({});
      },
    );

    test('a tenant’s people cannot crowd out another tenant’s agents', async () => {
      const { refusals } = await simulate({
        limit: 100,
        noisy: ['n'],
        caller: personOf,
        paced: { quiet: { perWindow: 30 } },
      });
      expect(refusals).toEqual({});
    });

    test.each(some([[{ a: 1, b: 1, c: 2 }], [{ a: 1, b: 10 }]]))(
      'noisy tenants end within 10% of their parts, at %j',
      async (weights) => {
        const { use } = await simulate({ limit: 550, noisy: Object.keys(weights), weights });
        const all = Object.values(weights).reduce((a, b) => a + b);
        for (const [name, weight] of Object.entries(weights)) {
          expect(Math.abs(use(name) / ((440 * weight) / all) - 1)).toBeLessThanOrEqual(0.1);
        }
      },
    );
  });
});
