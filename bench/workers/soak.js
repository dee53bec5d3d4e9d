// 10,000 users call at a steady 10,000 a second, with embedded counters. Each minute gives the heap after a collection.

import { setTimeout as sleep } from 'node:timers/promises';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options } from '../load.js';
import { heapBytes } from '../meters.js';

const load = createLoad(await grantquota({ embedded: true }), { users: 10_000 });
const start = performance.now();
const heapMb = [];
for (let tenth = 1; tenth <= options().minutes * 600; tenth++) {
  await load.run({ calls: 1000, inFlight: 16 });
  await sleep(Math.max(0, start + 100 * tenth - performance.now()));
  if (tenth % 600 > 0) continue;
  heapMb.push(heapBytes() / 2 ** 20);
}
finish(heapMb);
