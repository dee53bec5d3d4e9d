// One contender on one workload. `measure` is `rate` (calls a second), `latency` (median µs) or `cpu` (µs a call).

import { Redis } from 'ioredis';
import { CONTENDERS, spread } from '../contenders.js';
import { median } from '../figures.js';
import { createLoad, finish, options, profiled, untilStored } from '../load.js';
import { cpuPerCall } from '../meters.js';

const { name = 'grantquota', workload, url, windowS, profile, ...rest } = options();
const { users = 10_000, instances: instanceCount = 1, inFlight = 1, seconds = 3, measure = 'rate' } = rest;

const instances = [];
while (instances.length < instanceCount) instances.push(await CONTENDERS[name]({ workload, url, windowS }));
const load = createLoad(spread(instances), { workload, users });

// What is measured is a running service. So every grant has called and been stored, and every instance has seen every
// grant. The peer keeps nothing in the process unless it counts there, so on a store it needs none of that.
if (name === 'grantquota' || !url) for (const instance of instances) await load.introduceGrantsTo(instance);
if (name === 'grantquota' && users > 1) await untilStored(users);
await load.run({ seconds: 1, inFlight });

const MEASURES = {
  async rate() {
    const run = await load.run({ seconds, inFlight });
    return run.calls / run.seconds;
  },
  async latency() {
    const latenciesUs = [];
    await load.run({ seconds, inFlight }, async () => {
      const start = performance.now();
      await load.next();
      latenciesUs.push(1000 * (performance.now() - start));
    });
    return median(latenciesUs);
  },
  cpu: () => cpuPerCall(new Redis(url), () => load.run({ seconds, inFlight })),
};

const result = await profiled(profile, MEASURES[measure]);
await load.verify();
finish(result);
