import { expect, onTestFinished, test, vi } from 'vitest';
import { throttled, throttledByTopic } from '../../src/gateway/log-throttle.ts';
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

test('one topic hides no other, too many share a line, and quiet ones make room', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const lines = [];
  const log = throttledByTopic((fields) => lines.push(fields), 1000);
  for (let n = 0; n < 100; n++) log(`${n}`, { n }, 'failed');
  vi.advanceTimersByTime(2000);
  log('new', { n: 100 }, 'failed');
  expect(lines.slice(19)).toEqual([{ n: 19 }, { n: 20, others: true }, { n: 99, times: 79, others: true }, { n: 100 }]);
});
