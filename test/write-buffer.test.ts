import { setImmediate } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WriteBuffer } from '../src/common/write-buffer.ts';

function setUp(options = {}) {
  const write = vi.fn(async (_batch) => {});
  const buffer = new WriteBuffer({ delayMs: 1000, batchSize: 2, write, ...options });
  onTestFinished(() => buffer.close());
  return { buffer, write, batches: () => write.mock.calls.map(([batch]) => batch) };
}

test('a write that fails is tried again after the delay, with the latest item for each key', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const { buffer, write, batches } = setUp();
  write.mockRejectedValueOnce(new Error('away'));
  buffer.set('a', 1);
  await vi.advanceTimersByTimeAsync(1000);
  buffer.set('a', 2);
  await vi.advanceTimersByTimeAsync(1000);
  expect([batches(), buffer.size, vi.getTimerCount()]).toEqual([[[1], [2]], 0, 0]);
});

test('during a write, an item that changes is kept for the next, and one that is dropped is never written', async () => {
  const { buffer, write, batches } = setUp();
  let finish;
  write.mockReturnValueOnce(
    new Promise((resolve) => {
      finish = resolve;
    }),
  );
  for (const key of ['a', 'b', 'c']) buffer.set(key, key);
  const flushed = buffer.flush();
  await setImmediate();
  buffer.set('a', 'newer');
  const dropped = buffer.drop((item) => item === 'c');
  expect(await Promise.race([dropped, setImmediate('waiting')])).toBe('waiting');
  finish();
  await flushed;
  await buffer.flush();
  expect(batches()).toEqual([['a', 'b'], ['newer']]);
});

test('a full buffer takes a newer item for a key that it has, and no new key', () => {
  const { buffer } = setUp({ capacity: 1 });
  expect([buffer.set('a', 1), buffer.set('b', 1), buffer.set('a', 2)]).toEqual([true, false, true]);
});
