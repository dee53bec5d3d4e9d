import { expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { OpenCall } from '../../src/mcp/open-call.ts';
import { OpenCalls, taskLimitsSchema } from '../../src/mcp/open-calls.ts';

const origin = { caller: { user: 'u', agent: 'a' }, session: 's' };
const working = { taskId: 't', status: 'working' };
const MINUTE = 60_000;

/** A call that has become a task, under the default limits and a clock that the test moves. */
async function setUp({ asked = {}, granted = {}, ask = undefined } = {}) {
  vi.useFakeTimers();
  const quotas = createQuotas({ policy: { user: [{ concurrent: 2 }] } });
  onTestFinished(() => quotas.close().finally(() => vi.useRealTimers()));
  const calls = new OpenCalls(quotas);
  const options = { ...origin, limits: taskLimitsSchema.parse(undefined), onPause() {}, onEnd() {} };
  const call = new OpenCall(calls, { id: 1, method: 'tools/call', params: { task: asked } }, options);
  await call.answer({ task: { ...working, ...granted } }, ask);
  async function isOverAfter(durationMs: number) {
    await vi.advanceTimersByTimeAsync(durationMs);
    return call.isOver;
  }
  return { calls, call, isOverAfter };
}

test.each([
  [{}, { ttl: null }, 60 * MINUTE],
  [{}, { ttl: 1e15 }, 60 * MINUTE],
  [{}, { ttl: 500 }, 500],
  [{}, { ttlMs: 500 }, 500],
  [{ ttl: 5 * MINUTE }, { ttl: 5 * MINUTE }, 5 * MINUTE],
  [{ ttl: 1 }, { ttl: 1 }, MINUTE],
  [{ ttl: { valueOf: 1, toString: 1 } }, { ttl: 1 }, MINUTE],
])('a task asked for with %j and granted with %j stays open for %d ms', async (asked, granted, lifeMs) => {
  const { isOverAfter } = await setUp({ asked, granted });
  expect([await isOverAfter(lifeMs - 1), await isOverAfter(1)]).toEqual([false, true]);
});

test('a task that the server no longer tells of ends a minute later, unless it is seen again', async () => {
  const ask = vi.fn().mockRejectedValue(new Error('not found'));
  const { isOverAfter } = await setUp({ ask });
  expect(await isOverAfter(MINUTE)).toBe(false);
  ask.mockResolvedValueOnce(working);
  expect([await isOverAfter(MINUTE), await isOverAfter(5000)]).toEqual([false, true]);
  const polls = ask.mock.calls.length;
  await isOverAfter(MINUTE);
  expect(ask).toHaveBeenCalledTimes(polls);
});

test('the server is polled only while the client does not poll it', async () => {
  const ask = vi.fn().mockResolvedValue(working);
  const { calls, isOverAfter } = await setUp({ granted: { pollInterval: 5000 }, ask });
  for (let poll = 0; poll < 10; poll++) {
    await isOverAfter(5000);
    await calls.report(origin, [{ taskId: 't', isOver: false }]);
  }
  expect(ask).not.toHaveBeenCalled();
  await isOverAfter(11_000);
  expect(ask).toHaveBeenCalledTimes(2);
});

test('a task with the same id, of another caller or session, ends no other', async () => {
  const { calls, call } = await setUp();
  const ended = [{ taskId: 't', isOver: true }];
  for (const other of [{ user: 'v' }, { agent: 'b' }, { tenant: 'x' }]) {
    await calls.report({ ...origin, caller: { ...origin.caller, ...other } }, ended);
  }
  await calls.report({ ...origin, session: 'other' }, ended);
  expect(call.isOver).toBe(false);
  await calls.report(origin, ended);
  expect(call.isOver).toBe(true);
});
