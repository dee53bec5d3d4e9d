// What Redis spends on a light grant, and on a call. Users call once, then again in a later twentieth of the window.

import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options } from '../load.js';

const { url } = options();
const USERS = 20_000;
const WINDOW_S = 10;
const redis = new Redis(url);
const figure = async (name) => Number(new RegExp(`^${name}:(.*)$`, 'm').exec(await redis.info())[1]);
const cpuS = async () => (await figure('used_cpu_sys')) + (await figure('used_cpu_user'));

/** `inFlight` of 1 gives each call a script call of its own, as on a Cluster. */
async function cpuUsPerCall(load, inFlight) {
  const before = await cpuS();
  await load.run(USERS, inFlight);
  return (1e6 * ((await cpuS()) - before)) / USERS;
}

const load = createLoad(await grantquota({ url, windowS: WINDOW_S }), USERS, ['agent-a']);
const startBytes = await figure('used_memory');
await load.run(USERS, 128);
const bytesPerUser = ((await figure('used_memory')) - startBytes) / USERS;
await sleep((1000 * WINDOW_S) / 20);
const batchedUs = await cpuUsPerCall(load, 128);
await load.verify(20);
const aloneUs = await cpuUsPerCall(load, 1);
await sleep(1000 * (WINDOW_S + 3));
finish({ bytesPerUser, batchedUs, aloneUs, idleKeys: await redis.dbsize() });
