import { afterEach, expect, test, vi } from 'vitest';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { createQuotas } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { DEFAULT_REPORT_DAYS } from '../../src/settings/reports/store.ts';
import { agent, send } from '../support/stores.ts';

afterEach(() => vi.useRealTimers());

function open() {
  vi.useFakeTimers();
  const counters = new MemoryCounters(() => Date.now());
  return {
    counters,
    quotas: createQuotas({ policy: { user: [{ limit: 10, per: '1m' }] }, counters, now: () => Date.now() }),
  };
}

async function outlastHistory() {
  vi.setSystemTime(Date.now() + (DEFAULT_REPORT_DAYS + 1) * DAY_MS);
  await vi.advanceTimersByTimeAsync(60_000);
}

test('100,000 one-off grants need no timer each, and are freed after the window', async () => {
  const { counters, quotas } = open();
  const timers = [];
  for (let id = 0; id < 100_000; id++) {
    await quotas.charge(agent(`agent-${id}`, `user-${id}`));
    if (id % 1000 === 999) timers.push(vi.getTimerCount());
  }
  // One for each table, and one for the writer.
  expect(Math.max(...timers)).toBeLessThanOrEqual(5);
  vi.advanceTimersByTime(59_000);
  expect(counters.size).toBe(100_000);
  await vi.advanceTimersByTimeAsync(180_000);
  expect(counters.size).toBe(0);
  await outlastHistory();
  expect(vi.getTimerCount()).toBe(0);
});

test('a flood of other users never evicts a live counter', async () => {
  const { quotas } = open();
  await send(quotas, agent('a'), 5);
  for (let id = 0; id < 20_000; id++) await quotas.charge(agent('a', `user-${id}`));
  vi.advanceTimersByTime(59_000);
  expect(await send(quotas, agent('a'), 1)).toBe(0);
});

test('what is known of an agent lasts as long as its history, and no longer', async () => {
  vi.useFakeTimers();
  const plans = { pro: { user: [{ limit: 50, per: '1h' }] } };
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1m' }], plans }, now: () => Date.now() });
  await quotas.charge({ ...agent('a'), plan: 'pro' });
  await vi.advanceTimersByTimeAsync(3_500_000);
  expect(await quotas.usage({ user: 'u' })).toMatchObject({ plan: 'pro', limits: [{ used: 1 }] });
  await vi.advanceTimersByTimeAsync(3_700_000);
  expect((await quotas.history({ user: 'u' })).get('a')).toMatchObject([{ allowed: 1 }]);
  await outlastHistory();
  expect(vi.getTimerCount()).toBe(0);
});
