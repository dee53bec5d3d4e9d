// Users with one grant each call, go idle and are freed. The clock is moved on, so that idling need not be waited for.

import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options, settle } from '../load.js';

const { users, embedded } = options();
let skippedMs = 0;
const now = () => Date.now() + skippedMs;
const load = createLoad(await grantquota({ windowS: 3600, embedded, now }), users, ['agent-a']);

function heapBytes() {
  global.gc();
  return process.memoryUsage().heapUsed;
}

/** The longest pause that work off the hot path causes until it has died down. */
async function longestPause() {
  const delay = monitorEventLoopDelay({ resolution: 5 });
  delay.enable();
  await settle(3);
  return delay.max / 1e6;
}

const startBytes = heapBytes();
await load.run(users, 128);
const writingPauseMs = await longestPause();
const bytesPerUser = (heapBytes() - startBytes) / users;

const calls = 3_000_000;
const decisionNs = (1e9 * (await load.run(calls, 1))) / calls;
await load.verify(users / 1000);
const savingPauseMs = await longestPause();

const delay = monitorEventLoopDelay({ resolution: 5 });
let [expiryPauseMs, idleBytes] = [0, Infinity];
for (let round = 0; round < 24 && idleBytes > 0.02 * bytesPerUser * users + 2 ** 21; round++) {
  // Each round, since a book whose last calls are filed only now is idle from now.
  skippedMs += 2 * 3_600_000;
  delay.reset();
  delay.enable();
  await sleep(5000);
  delay.disable();
  expiryPauseMs = Math.max(expiryPauseMs, delay.max / 1e6);
  idleBytes = heapBytes() - startBytes;
}
finish({ decisionNs, bytesPerUser, idleBytes, expiryPauseMs, writingPauseMs: Math.max(writingPauseMs, savingPauseMs) });
