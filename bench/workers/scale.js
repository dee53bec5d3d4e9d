// Users with one grant each come, call, go idle and are freed. The clock is moved on, so that idling need not be waited for.

import { setTimeout as sleep } from 'node:timers/promises';
import { grantquota } from '../contenders.js';
import { median } from '../figures.js';
import { createLoad, finish, options, untilQuiet } from '../load.js';
import { heapBytes } from '../meters.js';
import { longestPauses } from '../pauses.js';

const { users, embedded } = options();
const WINDOW_S = 1800;
/** Longer than the window, and short enough that grantquota trusts the clock's jump. */
const IDLE_MS = 50 * 60_000;
let skippedMs = 0;
const now = () => Date.now() + skippedMs;
const load = createLoad(await grantquota({ windowS: WINDOW_S, embedded, now }), { users, agents: ['agent-a'] });

const startBytes = heapBytes();
await load.run({ calls: users, inFlight: 128 });
await untilQuiet(3);
const bytesPerUser = (heapBytes() - startBytes) / users;

const runs = [];
for (let run = 0; run < 5; run++) {
  const { calls, seconds } = await load.run({ calls: 1_000_000, inFlight: 1 });
  runs.push((1e9 * seconds) / calls);
}
await load.verify(users / 1000);
if (!embedded) finish({ decisionNs: median(runs), bytesPerUser });
else {
  // Every user calls five times more, 100 to a turn, so that saving goes on throughout.
  const calling = await longestPauses(async () => {
    for (let calls = 0; calls < 5 * users; calls += 100)
      await load.run({ calls: 100, inFlight: 1 }).then(() => sleep(1));
    // A user is kept until their history has been written.
    await untilQuiet(12);
  });
  // Expired checkpoints are pruned once a minute.
  const expiring = await longestPauses(async () => {
    skippedMs += IDLE_MS;
    await sleep(65_000);
  });
  finish({ decisionNs: median(runs), bytesPerUser, idleBytes: heapBytes() - startBytes, calling, expiring });
}
