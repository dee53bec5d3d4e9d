import { readdirSync, readFileSync } from 'node:fs';

/** Live objects and buffers. It needs `node --expose-gc`. */
export function heapBytes() {
  global.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** The sum of some figures of Redis's INFO. */
export async function redisInfo(redis, ...names) {
  const info = await redis.info();
  return names.reduce((sum, name) => sum + Number(new RegExp(`^${name}:(.*)$`, 'm').exec(info)[1]), 0);
}

/** The CPU that this process and Redis each spend on a call, during `run`, which gives its number of `calls`. */
export async function cpuPerCall(redis, run) {
  const redisS = () => redisInfo(redis, 'used_cpu_sys', 'used_cpu_user');
  const [redisBefore, before] = [await redisS(), process.cpuUsage()];
  const { calls } = await run();
  const { user, system } = process.cpuUsage(before);
  return { processUs: (user + system) / calls, redisUs: (1e6 * ((await redisS()) - redisBefore)) / calls };
}

/** The µs of CPU that a process and its children have spent, to the nearest 10 ms. It needs Linux. */
export function familyCpuUs(pid) {
  let ticks = 0;
  for (const id of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    // After the name in brackets, the second field is the parent, and the twelfth to fifteenth are times.
    const fields = statOf(id).split(') ').at(-1).split(' ').map(Number);
    if (Number(id) === pid || fields[1] === pid) ticks += fields[11] + fields[12] + fields[13] + fields[14];
  }
  return 10_000 * ticks;
}

function statOf(id) {
  try {
    return readFileSync(`/proc/${id}/stat`, 'utf8');
  } catch {
    // The process has just ended.
    return '';
  }
}
