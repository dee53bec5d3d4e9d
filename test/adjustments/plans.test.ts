import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { sqlSettings } from '../../src/sql.ts';
import { count, databases } from '../settings/databases.ts';

const policy = {
  user: [{ limit: '$20', resets: 'monthly' }],
  plans: { pro: { user: [{ limit: '$200', per: '24h' }] } },
};
const ADA = { user: 'ada' };

describe.each([{ name: 'memory' }, ...databases().all])('with settings in $name', ({ create }) => {
  /** `start` gives another process. In memory there is only one. */
  async function fleet() {
    const clock = { now: Date.UTC(2026, 5, 10) };
    const now = () => clock.now;
    const url = await create?.();
    const memory = url ? undefined : memorySettings({ now });
    async function start() {
      const settings = memory ?? (await sqlSettings({ url, now }));
      const quotas = createQuotas({ policy, settings, counters: memoryCounters({ now }), now });
      onTestFinished(() => quotas.close());
      async function call(caller) {
        clock.now += 1000;
        await quotas.charge(caller);
        await settings.flush();
        // The record of an idle user is dropped, and only the store knows then.
        settings.records.clear();
      }
      return { quotas, call, planOf: async (user) => (await quotas.usage(user)).plan };
    }
    return { clock, url, start };
  }

  test('every process knows the plan of the latest call, whoever made it', async () => {
    const { start } = await fleet();
    const [one, two] = [await start(), await start()];
    await one.call({ ...ADA, person: true, plan: 'pro' });
    await one.call({ user: 'job', machine: true, plan: 'pro' });
    expect([await two.planOf(ADA), await two.planOf({ user: 'job', machine: true })]).toEqual(['pro', 'pro']);
    await expect(two.quotas.topUp(ADA, '$5')).rejects.toThrow("the plan of the user's latest call has no");
    await two.call({ ...ADA, agent: 'bot' });
    expect(await one.planOf(ADA)).toBeUndefined();
    await one.call({ ...ADA, person: true, plan: 'pro' });
    expect(await (await start()).planOf(ADA)).toBe('pro');
    await two.call({ ...ADA, person: true });
    expect(await one.planOf(ADA)).toBeUndefined();
    await one.quotas.charge({ ...ADA, person: true, plan: 'pro' });
    expect(await one.planOf(ADA)).toBe('pro');
  });

  test('a tenant’s plan is not another’s, and it is gone after `forget` or 30 days', async () => {
    const { start, clock, url } = await fleet();
    const { quotas, call, planOf } = await start();
    const [inAcme, inZed] = ['acme', 'zed'].map((tenant) => ({ ...ADA, tenant }));
    await call({ ...inAcme, person: true, plan: 'pro' });
    expect(await Promise.all([inAcme, inZed, ADA].map(planOf))).toEqual(['pro', undefined, 'pro']);
    await quotas.charge({ ...inZed, person: true, plan: 'pro' });
    await quotas.forget(ADA);
    await call({ user: 'bob', person: true, plan: 'pro' });
    expect(await Promise.all([inAcme, inZed, ADA].map(planOf))).toEqual([undefined, undefined, undefined]);
    if (url) expect(await count(url, 'plans')).toBe(1);
    clock.now += 30 * DAY_MS;
    expect(await planOf({ user: 'bob' })).toBeUndefined();
  });
});
