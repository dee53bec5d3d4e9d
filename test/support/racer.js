// One process of a fleet. It is sent a job, says that it is ready, and on "go" reports how many calls passed.
import { once } from 'node:events';
import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';

const [{ redis, policy, callers, rounds, skewMs = 0 }] = await once(process, 'message');
const trueNow = Date.now;
Date.now = () => trueNow() + skewMs;

const quotas = createQuotas({ policy, counters: redisCounters(redis) });
await quotas.ready();
process.send('ready');
await once(process, 'message');

let passed = 0;
for (let round = 0; round < rounds; round++) {
  const decisions = await Promise.all(callers.map((caller) => quotas.charge(caller)));
  passed += decisions.filter(({ allowed }) => allowed).length;
}
await quotas.close();
process.send(passed, () => process.disconnect());
