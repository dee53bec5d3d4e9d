import { grantquota } from '../contenders.js';
import { createLoad, finish, options, profiled } from '../load.js';
import { LIMITS } from '../workloads.js';

const { workload, seconds = 3, profile } = options();
const contender = await grantquota({ ...options(), limits: { ...LIMITS, rate: 100, operator: 1000 } });
const load = createLoad(contender, { workload, users: 1, agents: ['runaway'] });
await load.run({ seconds: 1, inFlight: 1 });
const run = await profiled(profile, () => load.run({ seconds, inFlight: 1 }));
if ((await contender.counted('user-0')).rate !== 50) throw new Error('the runaway did not get exactly its share');
finish(run.calls / run.seconds);
