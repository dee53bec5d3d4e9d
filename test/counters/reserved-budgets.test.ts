// What model calls reserve, and what any call reserves in a budget that spans users.

import { expect, test } from 'vitest';
import { internalsOf } from '../../src/quotas/internals.ts';
import { MAIN_STORES, onEveryStore } from '../support/stores.ts';

const monthly = (limit) => [{ limit, resets: 'monthly' }];
const TENANT = { user: [{ limit: 10_000, per: '1h' }], tenant: { limits: monthly('$10') } };
const of = (user, agent = 'a') => ({ tenant: 'acme', user, agent });
const person = (user) => ({ tenant: 'acme', user, person: true });
const upTo = (dollars) => ({ cost: { microusd: 100 }, upTo: { microusd: dollars * 1e6 } });
const metered = (quotas, caller, dollars, more = {}) =>
  internalsOf(quotas).hold(caller, { ...upTo(dollars), ...more }, { isMetered: true });
const burst = async (length, make) => {
  const decisions = await Promise.all(Array.from({ length }, (_, i) => make(i)));
  return decisions.filter(({ allowed }) => allowed);
};
const spent = async (quotas) => (await quotas.report({ by: 'tenant' }))[0].units.microusd / 1e6;

onEveryStore((open) => {
  test.each([
    ['a user', { user: monthly('$5') }, 1.25],
    ['a tenant', TENANT, 4],
    ['an operator', { user: TENANT.user, unverified: { limits: monthly('$10') } }, 5],
    ['the service', { user: TENANT.user, service: monthly('$10') }, 4],
  ])(
    'eight model calls with no bound run side by side on the fresh budget of %s, and four on half',
    async (_, policy, half) => {
      const { quotas, join } = open(policy);
      const processes = [quotas, join()];
      const held = await burst(12, (i) => metered(processes[i % 2], of('u'), Infinity));
      expect(held).toHaveLength(8);
      expect(await metered(quotas, of('u'), Infinity)).toMatchObject({
        retryAfterMs: 1000,
        violations: [{ reserved: true }],
      });
      await Promise.all(held.map((hold) => hold.settle({ microusd: (half * 1e6) / 8 })));
      expect(await burst(12, () => metered(quotas, of('u'), Infinity, { waitMs: 400 }))).toHaveLength(4);
    },
  );

  test.each([
    // A user's agent may spend $5, and a tenant's agents $8.
    ['a user', { user: monthly('$10') }, 1, 5 + 8 * 3],
    ['a tenant', TENANT, 1, 8 + 8 * 3],
    ['a tenant with many users', TENANT, 20, 8 + 9 * 3],
  ])(
    'a runaway whose calls all reach their worst case overruns %s by no more than is stated',
    async (_, policy, users, most) => {
      const { quotas, join } = open(policy);
      const processes = [quotas, join()];
      const loop = async (i) => {
        for (;;) {
          const held = await metered(processes[i % 2], of(`u${i % users}`), 3, { waitMs: 50_000 });
          if (!held.allowed) return;
          await new Promise((resolve) => setTimeout(resolve, 10));
          await held.settle({ microusd: 3e6 });
        }
      };
      await Promise.all(Array.from({ length: 40 }, (_, i) => loop(i)));
      expect(await spent(quotas)).toBeGreaterThanOrEqual(5);
      expect(await spent(quotas)).toBeLessThanOrEqual(most);
    },
  );

  test.each([
    ['people', person, 10],
    ['agents', of, 9],
  ])('fifty holds of up to $1 by %s spend about the $10 of their tenant', async (_, callerOf, dollars) => {
    const { quotas, join } = open(TENANT);
    const processes = [quotas, join()];
    const held = await burst(50, (i) => processes[i % 2].hold(callerOf(`u${i}`), upTo(1)));
    expect(held).toHaveLength(dollars);
    await Promise.all(held.map((hold) => hold.settle({ microusd: 1e6 })));
    expect(await spent(quotas)).toBe(dollars);
    // The calls that came too late have given back all that they took.
    for (const process of processes) await internalsOf(process).counters.flush?.();
    expect(await quotas.pools({ tenant: 'acme' })).toMatchObject([{ used: dollars * 1e6 }]);
  });

  test('a runaway that has reserved all that it can holds up neither another agent nor a person', async () => {
    const { quotas, join } = open(TENANT);
    expect(await burst(20, () => metered(quotas, of('runaway'), Infinity))).toHaveLength(8);
    expect((await quotas.charge(of('runaway'), { cost: { microusd: 1 } })).violations).toMatchObject([
      { reserved: true },
    ]);
    const other = join();
    for (const caller of [of('runaway', 'quiet'), person('ann')])
      expect((await metered(other, caller, Infinity)).allowed).toBe(true);
  });

  test('a reservation there is not use, lasts while it is renewed or detached, and lapses when it is not', async () => {
    const { quotas, clock, join } = open(TENANT);
    const other = join();
    const passes = async () => {
      const held = await other.hold(person('bob'), { cost: { microusd: 5e6 }, waitMs: 200 });
      await held.settle?.({ microusd: 0 });
      return held.allowed;
    };
    const held = await quotas.hold(person('ann'), upTo(9));
    await internalsOf(quotas).counters.flush?.();
    expect(await quotas.pools({ tenant: 'acme' })).toMatchObject([{ used: 100 }]);
    clock.now += 10_000;
    held.renewSlots();
    await internalsOf(quotas).counters.flush?.();
    clock.now += 10_000;
    expect(await passes()).toBe(false);
    const id = await held.detach(60_000);
    clock.now += 50_000;
    expect(await passes()).toBe(false);
    await other.settle(id, { microusd: 100 });
    expect(await passes()).toBe(true);

    await (await quotas.hold(person('ann'), upTo(9))).detach(1000);
    clock.now += 1001;
    expect(await passes()).toBe(true);
  });
}, MAIN_STORES);
