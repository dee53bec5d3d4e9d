import { expect, onTestFinished, test, vi } from 'vitest';
import { Writer } from '../../src/users/writer.ts';

/** A writer that has just told its store that calls go on. Each write takes 20 ms. */
async function busyWriter() {
  vi.useFakeTimers();
  const batches = [];
  async function write(batch) {
    batches.push(batch);
    await new Promise((resolve) => setTimeout(resolve, 20));
    return [];
  }
  const writer = new Writer(write, 100, () => Date.now());
  onTestFinished(() => {
    vi.useRealTimers();
    return writer.close();
  });
  const use = { ids: { user: 'ann' }, hour: 0, amounts: [['#allowed', 1]] };
  const call = () => writer.add({ isQueued: false, takeChanges: (batch) => batch.use.push(use) });
  const expectsMore = () => batches.at(-1).unwrittenSince !== undefined;
  call();
  await vi.advanceTimersByTimeAsync(120);
  expect(expectsMore()).toBe(true);
  return { writer, call, expectsMore };
}

test.each([
  ['a flush, as for a report,', (writer) => Promise.all([writer.flush(), vi.advanceTimersByTimeAsync(50)])],
  ['a write that is still under way', () => vi.advanceTimersByTimeAsync(3010)],
])('after %s has ended a busy time, the store learns of the next call at once', async (_, endBusyTime) => {
  const { writer, call, expectsMore } = await busyWriter();
  await endBusyTime(writer);
  expect(expectsMore()).toBe(false);
  call();
  await vi.advanceTimersByTimeAsync(200);
  expect(expectsMore()).toBe(true);
});
