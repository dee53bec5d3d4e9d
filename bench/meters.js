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
