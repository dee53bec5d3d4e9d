import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { hasPostgres } from '../support/postgres.ts';
import { startTap } from '../support/tap.ts';
import { databases, open, outcome, policy } from './databases.ts';

const { all, postgres } = databases();

describe.skipIf(!hasPostgres)('on a distant PostgreSQL', () => {
  async function distant(delayMs) {
    const url = new URL(await postgres.create());
    await (await open(url.href)).close();
    const tap = await startTap(url.href);
    tap.delayMs = delayMs;
    return tap;
  }

  test.each([
    [300, 20],
    [1000, 10],
  ])('a fresh process serves %i new users a second at %i ms, and stores them all', async (rate, delayMs) => {
    const quotas = await open((await distant(delayMs)).url);
    const outcomes = [];
    for (let tick = 0; tick < 100; tick++) {
      for (let i = 0; i < rate / 50; i++) outcomes.push(outcome(quotas, { user: `u${outcomes.length}`, agent: 'a' }));
      await sleep(20);
    }
    expect(new Set(await Promise.all(outcomes))).toEqual(new Set(['allowed']));
    await quotas.settings.flush();
    expect(await quotas.report({ by: 'agent' })).toMatchObject([{ allowed: 2 * rate }]);
  });

  test('a warm call with waitUntil takes one trip', async () => {
    const tap = await distant(0);
    // No timer runs in a frozen process, so it neither polls nor prunes meanwhile.
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date'] });
    onTestFinished(() => void vi.useRealTimers());
    const waits = [];
    const settings = await sqlSettings({ url: tap.url });
    const quotas = createQuotas({
      policy,
      settings,
      counters: memoryCounters(),
      waitUntil: (wait) => waits.push(wait),
    });
    onTestFinished(() => quotas.close());
    async function trips() {
      const before = tap.trips;
      await quotas.charge({ user: 'ann', agent: 'a' });
      await Promise.all(waits);
      return tap.trips - before;
    }
    // The first calls share the line with the pruning that follows every start.
    await expect.poll(trips).toBe(1);
    expect([await trips(), await trips()]).toEqual([1, 1]);
  });
});

test.each(all)('close rejects, and says what reports have lost, if $name is down', async ({ create }) => {
  const settings = await sqlSettings({ url: await create() });
  const budget = { user: [{ limit: '$1000', resets: 'monthly' }] };
  const quotas = createQuotas({ policy: budget, settings, counters: memoryCounters() });
  await quotas.charge({ user: 'ann', agent: 'a' }, { cost: { microusd: 1e6 } });
  await settings.flush();
  await quotas.charge({ user: 'ann', agent: 'a' }, { cost: { microusd: 100e6 } });
  await settings.store.close();
  vi.spyOn(settings.store, 'close').mockResolvedValue();
  await expect(quotas.close()).rejects.toMatchObject({
    code: 'settings-unavailable',
    message: expect.stringMatching(
      /^reports have lost 1 allowed and 0 refused calls, with \$100: settings could not be saved/,
    ),
  });
});

test('the right limit refuses among 16 in a plan, 16 more by override, and the overhead limit', async () => {
  const limits = (from) => Array.from({ length: 16 }, (_, i) => ({ limit: 1000, per: `${from + i}m` }));
  const quotas = createQuotas({ policy: { user: limits(1), overhead: { limit: 2, per: '1m' } } });
  onTestFinished(() => quotas.close());
  await quotas.override({ user: 'ann' }, { limits: limits(17) });
  const charge = () => quotas.charge({ user: 'ann', agent: 'a' }, { overhead: 1 });
  expect([await charge(), await charge()]).toMatchObject([{ allowed: true }, { allowed: true }]);
  const { violations, retryAfterMs } = await charge();
  expect(violations.map(({ limit }) => limit.name)).toEqual(['overhead']);
  expect(retryAfterMs).toBeGreaterThan(0);
  expect(retryAfterMs).toBeLessThanOrEqual(60_000);
});
