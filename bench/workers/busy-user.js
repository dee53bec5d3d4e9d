// The largest that a key of one busy user gets, and then the keys that are left once every user is idle.

import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options } from '../load.js';

/** Short, so that the user calls for longer than a window, and so that idling takes little time. */
const WINDOW_S = 2;
const { workload, url, seconds = 3 } = options();
const contender = await grantquota({ workload, url, windowS: WINDOW_S });
const redis = new Redis(url);

const load = createLoad(contender, { workload, users: 1, prefix: 'busy-' });
await load.next();
let isBusy = true;
const calling = load.run({ seconds, inFlight: 128 }).then(() => {
  isBusy = false;
});
const sizes = new Set();
while (isBusy) {
  for (const key of await redis.keys('*busy-0*')) sizes.add(await redis.memory('USAGE', key, 'SAMPLES', 0));
}
await calling;
if (sizes.size === 0) throw new Error("no key has the user's id in its name");

// A budget's keys rightly stay until its period ends, so only a rate can be seen to leave none.
let idleKeys;
if (workload === 'rate') {
  await createLoad(contender, { workload, users: 1000 }).run({ calls: 3000, inFlight: 128 });
  for (let waitedS = 0; waitedS < 90 && idleKeys !== 0; waitedS++) {
    await sleep(1000);
    idleKeys = await redis.dbsize();
  }
}
finish({ largestBytes: Math.max(...sizes), idleKeys });
