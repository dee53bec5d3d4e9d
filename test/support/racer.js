// One process of a fleet. It is sent a job, says that it is ready, and on "go" reports the calls that passed.
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';

const [{ redis, policy, callers, rounds = Infinity, forMs = Infinity, skewMs = 0 }] = await once(process, 'message');
const trueNow = Date.now;
Date.now = () => trueNow() + skewMs;

const quotas = createQuotas({ policy, counters: redisCounters(redis) });
const outages = [];
quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
await quotas.ready();
process.send('ready');
await once(process, 'message');

const admissions = [];
for (let round = 0, endsAt = trueNow() + forMs; round < rounds && trueNow() < endsAt; round++) {
  const from = trueNow();
  const decisions = await Promise.all(callers.map((caller) => quotas.charge(caller)));
  const passed = decisions.filter(({ allowed }) => allowed).length;
  if (passed > 0) admissions.push({ from, to: trueNow(), passed });
  await nextTurn();
}
await quotas.close();
process.send({ admissions, outages }, () => process.disconnect());
