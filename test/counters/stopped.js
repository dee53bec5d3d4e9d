// Makes a call, stops itself, and prints what becomes of its first calls after it is continued.
import { writeSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';
import { postgresCounters } from 'grantquota/sql';

const { policy, options, stopsMidCall } = JSON.parse(process.argv[2]);
const counters = (options.url?.startsWith('postgres') ? postgresCounters : redisCounters)(options);
const quotas = createQuotas({ policy, counters });
const outages = [];
quotas.events.on('outage', (_, error) => outages.push(error.message));
const outcome = async (user) => (await quotas.charge({ user, agent: 'a' })).reason ?? 'allowed';

// On PostgreSQL so many users make several batches, which leave several idle connections in the pool.
await Promise.all(['ann', 'bob', ...Array.from({ length: 100 }, (_, i) => `user-${i}`)].map(outcome));
const underWay = stopsMidCall && outcome('cy');
await nextTurn();

writeSync(1, 'stopping\n');
process.kill(process.pid, 'SIGSTOP');
const after = await Promise.all([outcome('ann'), outcome('bob'), underWay || outcome('cy')]);
await quotas.close();
writeSync(1, `${JSON.stringify({ after, outages })}\n`);
