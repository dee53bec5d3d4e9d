import { expect, onTestFinished, test, vi } from 'vitest';
import { throttled } from '../../src/gateway/throttle.ts';
import { startSite } from '../support/gateway.ts';

test('a burst gives a line at once and one for the rest, and after a quiet time a line comes at once again', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const lines = [];
  const log = throttled((fields) => lines.push(fields), 1000);
  for (let n = 1; n <= 500; n++) log({ n }, 'failed');
  expect(lines).toEqual([{ n: 1 }]);
  vi.advanceTimersByTime(2000);
  log({ n: 501 }, 'failed');
  expect(lines).toEqual([{ n: 1 }, { n: 500, times: 499 }, { n: 501 }]);
});

test('a failing upstream does not fill the log', async () => {
  const { call, logs } = await startSite({}, (request) => request.socket.destroy());
  for (let n = 0; n < 20; n++) expect((await call()).status).toBe(502);
  expect(logs).toHaveLength(1);
});
