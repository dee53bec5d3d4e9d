import { afterEach, describe, expect, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';

// The package's source was imported under real timers, and its build is imported under fake ones.
vi.useFakeTimers();
const { bot, MONTH, play, policy, SETUPS } = await import('./scenarios.js');
vi.useRealTimers();

afterEach(() => vi.useRealTimers());

const common = {
  on: () => vi.useFakeTimers({ now: Date.UTC(2040, 0, 15) }),
  off: vi.useRealTimers,
  advance: vi.advanceTimersByTimeAsync,
};

describe.each(SETUPS)('turned on %s, with %s', (when, store) => {
  test('advanceTimersByTime works', () =>
    play({ ...common, advance: vi.advanceTimersByTime, move: vi.advanceTimersByTime }, when, store));

  test('setSystemTime works', () => play({ ...common, move: (ms) => vi.setSystemTime(Date.now() + ms) }, when, store));

  // Settings in SQL are polled four times a second, and this form waits for each poll.
  if (store === 'memory')
    test('advanceTimersByTimeAsync works', () => play({ ...common, move: vi.advanceTimersByTimeAsync }, when, store));
});

/** Turns on fake timers, and counts their callbacks. It stops them at a thousand, so that a failure comes quickly. */
function countCallbacks() {
  vi.useFakeTimers();
  const count = { callbacks: 0 };
  for (const name of ['setTimeout', 'setInterval']) {
    const set = globalThis[name];
    const counted = (run, ms) => set(() => (++count.callbacks < 1000 ? run() : vi.clearAllTimers()), ms);
    vi.spyOn(globalThis, name).mockImplementation(counted);
  }
  return count;
}

/** With calls, listeners, a webhook, an open hold and a detached one. */
async function busyQuotas() {
  const webhooks = [{ url: 'http://127.0.0.1:1/', secret: `whsec_${btoa('x'.repeat(32))}`, events: ['approval'] }];
  const quotas = createQuotas({ policy, webhooks });
  const heard = [];
  for (const event of ['usage', 'threshold', 'loop', 'decision']) quotas.events.on(event, () => heard.push(event));
  await quotas.charge(bot('spent'), { cost: 100 });
  await quotas.charge(bot('spent'));
  await quotas.pause(bot('paused'));
  await quotas.hold(bot('open'));
  heard.length = 0;
  return { quotas, heard };
}

describe('in memory', () => {
  afterEach(() => void vi.restoreAllMocks());

  test.each([
    ['a month', () => vi.advanceTimersByTime(MONTH)],
    ['a month, with promises', () => vi.advanceTimersByTimeAsync(MONTH)],
    ['runAllTimers', () => vi.runAllTimers()],
    ['runAllTimersAsync', () => vi.runAllTimersAsync()],
    ['runOnlyPendingTimers', () => vi.runOnlyPendingTimers()],
  ])('%s takes a few callbacks, and an open hold keeps its slot', async (_, advance) => {
    const count = countCallbacks();
    const { quotas } = await busyQuotas();
    await advance();
    expect(count.callbacks).toBeLessThan(10);
    await vi.advanceTimersByTimeAsync(10_000);
    expect(vi.getTimerCount()).toBe(0);
    expect(await quotas.hold(bot('open'))).toMatchObject({ allowed: false });
    await quotas.close();
  });

  test('a detached hold that nobody settles has its usage event, and then no timer is left', async () => {
    const count = countCallbacks();
    const { quotas, heard } = await busyQuotas();
    await (await quotas.hold(bot('detached'))).detach(1000);
    await vi.advanceTimersByTimeAsync(2 * MONTH);
    expect(heard.filter((event) => event === 'usage')).toHaveLength(1);
    expect(count.callbacks).toBeLessThan(50);
    expect(vi.getTimerCount()).toBe(0);
    await quotas.close();
  });

  test('a month after calls by 2,000 users takes hundreds of callbacks', async () => {
    const count = countCallbacks();
    const quotas = createQuotas({ policy });
    for (let user = 0; user < 2000; user++) await quotas.charge(bot(`user-${user}`));
    await vi.advanceTimersByTimeAsync(MONTH);
    expect(count.callbacks).toBeLessThan(500);
    await quotas.close();
  });
});
