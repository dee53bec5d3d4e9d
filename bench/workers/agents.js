// The CPU for a metered call when one user has many agents, which all have a share of their own and hold some units.

import { memorySettings } from 'grantquota';
import { Redis } from 'ioredis';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options, profiled } from '../load.js';
import { cpuPerCall } from '../meters.js';
import { LIMITS, policyOf } from '../workloads.js';

const { agents: count, refused, seconds = 3, profile, ...store } = options();
const [workload, user, inFlight] = ['metered', 'user-0', 16];
const agents = Array.from({ length: count }, (_, id) => `agent-${id}`);
const contender = await grantquota({ ...store, workload, settings: memorySettings() });
for (const agent of agents) await contender.quotas.setShare({ user, agent }, '25%');

const load = createLoad(contender, { workload, users: 1, agents });
await load.run({ calls: count, inFlight: 128 });
await load.run({ seconds: 1, inFlight });
await load.verify();

if (refused) {
  // With the limit lowered to a tenth more than is in use, the agents are over their 80%, and each is within its share.
  const rate = Math.ceil(1.1 * (await contender.counted(user)).rate);
  contender.quotas.setPolicy(policyOf({ ...store, workload, limits: { ...LIMITS, rate } }));
}

async function refusal() {
  const { scope } = await load.next();
  if (scope !== 'agents') throw new Error(`a call was not refused by the agents' ceiling: its scope is ${scope}`);
}

const run = () => load.run({ seconds, inFlight }, refused ? refusal : load.next);
const result = await profiled(profile, () => cpuPerCall(new Redis(store.url), run));
if (!refused) await load.verify();
finish(result);
