// The bytes that a light user with one grant takes: after one call, and the most after any of the first ten.

import { Redis } from 'ioredis';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options, untilQuiet } from '../load.js';
import { cpuPerCall, heapBytes, redisInfo } from '../meters.js';

const USERS = 10_000;
const { workload, url } = options();
const contender = await grantquota(options());
const redis = url && new Redis(url);
const loadOf = (prefix, users) => createLoad(contender, { workload, users, agents: ['agent-a'], prefix });

async function bytes() {
  await untilQuiet(1.5, 10);
  return { heap: heapBytes(), redis: redis ? await redisInfo(redis, 'used_memory') : 0 };
}

// Other users call first, so that compiled code and connections' buffers are not put down to those who are measured.
await loadOf('early-', 1000).run({ calls: 10_000, inFlight: 128 });
const load = loadOf('user-', USERS);
const start = await bytes();
const samples = [];
for (let calls = 1; calls <= 10; calls++) {
  await load.run({ calls: USERS, inFlight: 128 });
  samples.push(await bytes());
}
await load.verify();

const figures = {};
for (const place of ['heap', 'redis']) {
  const perUser = samples.map((sample) => (sample[place] - start[place]) / USERS);
  figures[place] = { first: perUser[0], most: Math.max(...perUser) };
}
if (redis) {
  // With one call in flight, each has a request to Redis to itself, as most do on a Cluster.
  const redisUs = async (inFlight) => (await cpuPerCall(redis, () => load.run({ seconds: 1, inFlight }))).redisUs;
  Object.assign(figures, { batchedUs: await redisUs(128), aloneUs: await redisUs(1) });
}
finish(figures);
