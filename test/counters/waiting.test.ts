import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { internalsOf } from '../../src/quotas/internals.ts';
import { agent, MAIN_STORES, onEveryStore, openInMemory, person } from '../support/stores.ts';

const [A, B] = [agent('a'), agent('b')];
const WAIT = { waitMs: 50_000 };
/** Each agent has two slots, and all agents together three. */
const SLOTS = { user: [{ concurrent: 4 }, { limit: 10_000, per: '1h' }] };

const times = (length, make) => Array.from({ length }, (_, i) => make(i));
/** Longer than a poll, so that whatever could be decided has been. */
const isPending = async (promise) => (await Promise.race([promise, sleep(200, 'pending')])) === 'pending';
const fill = (quotas, caller = A) => Promise.all(times(2, () => quotas.hold(caller)));
const usedBy = async (quotas) => (await quotas.usage({ user: 'u' })).limits.map(({ used }) => used);

onEveryStore((open) => {
  test('a burst runs in order of arrival, within its slots, and no wait counts as a refusal', async () => {
    const { quotas } = open(SLOTS);
    const decisions = [];
    quotas.events.on('decision', (_, { allowed }) => decisions.push(allowed));
    const order = [];
    let [running, most] = [0, 0];
    const call = async (i) => {
      const held = await quotas.hold(A, WAIT);
      order.push(i);
      most = Math.max(most, ++running);
      await sleep(2);
      running--;
      await held.release();
    };
    const first = times(16, call);
    await first[0];
    await Promise.all([...first, ...times(16, (i) => call(16 + i))]);
    expect([order, most]).toEqual([times(32, (i) => i), 2]);
    expect(decisions).toEqual(times(32, () => true));
    expect(await quotas.report({ by: 'agent' })).toMatchObject([{ allowed: 32, refused: 0 }]);
  });

  test('a slot that another process frees, or that a detached hold gives back, goes to the waiter', async () => {
    const { quotas, join } = open(SLOTS);
    const other = join();
    const [one, two] = await fill(other);
    const id = await two.detach(60_000);
    const [first, second] = times(2, () => quotas.hold(A, WAIT));
    expect(await isPending(first)).toBe(true);
    await one.release();
    expect([(await first).allowed, await isPending(second)]).toEqual([true, true]);
    await other.release(id);
    expect((await second).allowed).toBe(true);
  });

  test('beside a full queue, the person and another agent pass with no wait, and the waiters hold no quota', async () => {
    const { quotas } = open(SLOTS);
    await fill(quotas);
    const waiters = times(1024, () => quotas.hold(A, WAIT));
    expect(await isPending(Promise.race(waiters))).toBe(true);
    expect(await quotas.hold(A, WAIT)).toMatchObject({ reason: 'exhausted', retryAfterMs: 1000 });
    // Nothing is freed, so a call that waited would never pass.
    for (const caller of [B, person()]) expect((await quotas.hold(caller, WAIT)).allowed).toBe(true);
    expect(await usedBy(quotas)).toEqual([4, 4]);
  });

  test('agents that wait for the same slots take turns', async () => {
    const { quotas } = open({ user: [{ concurrent: 1 }], agentShare: '100%' });
    const first = await quotas.hold(A);
    const order = [];
    const calls = [A, A, A, A, B, B].map(async (caller) => {
      const held = await quotas.hold(caller, WAIT);
      order.push(caller.agent);
      await sleep(2);
      await held.release();
    });
    expect(await isPending(Promise.race(calls))).toBe(true);
    await first.release();
    await Promise.all(calls);
    expect(order.lastIndexOf('b')).toBeLessThan(order.lastIndexOf('a'));
  });

  test('a call waits for a reservation, while its agent’s other calls go on', async () => {
    const { quotas } = open({ user: [{ limit: 1000, unit: 'tokens', resets: 'daily' }] });
    const options = { cost: { tokens: 10 }, upTo: { tokens: 500 }, ...WAIT };
    const first = await quotas.hold(A, options);
    const second = quotas.hold(A, options);
    expect(await isPending(second)).toBe(true);
    expect((await quotas.hold(A, { reports: [], ...WAIT })).allowed).toBe(true);
    await first.settle({ tokens: 20 });
    const third = quotas.hold(A, options);
    await (await second).settle({ tokens: 480 });
    // What it waited for has been spent, and that is not waited for.
    expect((await third).retryAfterMs).toBeGreaterThan(3_600_000);
  });
}, MAIN_STORES);

test('a call that waits too long gets the usual refusal, which counts once', async () => {
  const { quotas } = openInMemory(SLOTS);
  await fill(quotas);
  expect(await quotas.hold(A, { waitMs: 200 })).toEqual(await quotas.hold(A));
  expect(await quotas.report({ by: 'agent' })).toMatchObject([{ allowed: 2, refused: 2 }]);
});

test('a spent rate or a cost that never fits is refused at once, even behind a queue', async () => {
  const { quotas } = openInMemory({ user: [{ concurrent: 4 }, { limit: 10, per: '1h' }] });
  await fill(quotas);
  const waiter = quotas.hold(A, WAIT);
  expect(await quotas.hold(A, { cost: 6, ...WAIT })).toMatchObject({ reason: 'too-costly' });
  expect((await quotas.hold(A, { cost: 4, ...WAIT })).retryAfterMs).toBeGreaterThan(3_000_000);
  expect(await isPending(waiter)).toBe(true);
});

test.each([
  ['a pause', 'paused', (quotas) => quotas.pause(A)],
  ['a block', 'denied', (quotas) => quotas.block({ user: 'u' })],
  ['shutdown', 'exhausted', (quotas) => quotas.close()],
  ['a higher share', undefined, (quotas) => quotas.setPolicy({ user: [{ concurrent: 5000 }] })],
  ['shadow mode', undefined, (quotas) => quotas.setPolicy({ ...SLOTS, shadow: true })],
])('%s ends every wait', async (_, reason, change) => {
  const { quotas } = openInMemory(SLOTS);
  await fill(quotas);
  const waiters = times(1000, () => quotas.hold(A, WAIT));
  await change(quotas);
  expect(new Set((await Promise.all(waiters)).map((decision) => decision.reason))).toEqual(new Set([reason]));
});

test('a signal or a client that leaves ends its wait, and leaves no timer and no place in the queue', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { quotas } = openInMemory(SLOTS);
  const [running] = await fill(quotas);
  await vi.advanceTimersByTimeAsync(10_000);
  const timers = vi.getTimerCount();
  const [controller, leaves] = [new AbortController(), []];
  const aborted = expect(quotas.hold(A, { ...WAIT, signal: controller.signal })).rejects.toThrow('no longer needed');
  const client = { onOver: (leave) => leaves.push(leave) };
  const left = times(1000, () => internalsOf(quotas).hold(A, WAIT, { client }));
  controller.abort(new Error('no longer needed'));
  for (const leave of leaves) leave();
  await aborted;
  expect((await Promise.all(left)).some(({ allowed }) => allowed)).toBe(false);
  await vi.advanceTimersByTimeAsync(200);
  expect(vi.getTimerCount()).toBe(timers);
  await running.release();
  expect(await usedBy(quotas)).toEqual([1, 2]);
});

test.each([
  ['hold', { waitMs: -1 }, 'from 0 to 600000'],
  ['hold', { waitMs: '15s' }, 'whole number of milliseconds'],
  ['hold', { waitMs: 1, signal: {} }, 'must be an AbortSignal'],
  ['charge', { waitMs: 1 }, 'only for hold'],
])('%s with %j says what is wrong', async (method, options, message) => {
  await expect(openInMemory(SLOTS).quotas[method](A, options)).rejects.toThrow(message);
});
