// A rolling deploy: processes of the earlier release are replaced one by one, under load.

import { setTimeout as sleep } from 'node:timers/promises';
import { startPostgres } from '../../test/support/postgres.ts';
import { startRedis } from '../../test/support/redis.ts';
import { watchLogs } from '../compaction.ts';
import { PATIENT } from '../counters.ts';
import { type LogReader, postgresLogs, redisLogs } from '../logs.ts';
import type { Call } from '../record.ts';
import { METER, noonZone, SAVER, SPENDERS, WINDOW_MS, WORKLOADS } from '../workload.ts';
import type { DeployRecord, Reading } from './checks.ts';
import { MixedFleet } from './fleet.ts';
import { handOver } from './handovers.ts';
import type { Version } from './member.ts';

export async function rollingDeploy(store: 'redis' | 'postgres', seed: number): Promise<DeployRecord> {
  const [postgres, redis] = await Promise.all([startPostgres(), store === 'redis' ? startRedis() : undefined]);
  const counters = redis ? { redis: { url: redis.url, ...PATIENT } } : { postgres: { url: postgres.url, ...PATIENT } };
  const fleet = new MixedFleet({ seed, counters, postgres: postgres.url, timeZone: noonZone() });
  const logs = redis ? redisLogs([redis]) : await postgresLogs(postgres.url);
  try {
    return await replaceOneByOne(fleet, logs);
  } finally {
    fleet.kill();
    await logs.close();
    await Promise.all([postgres.stop(), redis?.stop()]);
  }
}

async function replaceOneByOne(fleet: MixedFleet, logs: LogReader): Promise<DeployRecord> {
  const [old1, old2] = await Promise.all([fleet.add('old'), fleet.add('old')]);
  await sleep(WINDOW_MS);

  const new1 = await fleet.add('new');
  const handovers = await handOver(old1, new1, 'first');
  await fleet.retire(old1);

  // An old process starts on the tables and logs that a new one has opened, as after a crash in mid-deploy.
  const lateOld = await fleet.add('old');
  const new2 = await fleet.add('new');
  const sightings = await watchLogs(logs, SPENDERS, WINDOW_MS);
  await fleet.retire(old2);
  handovers.push(...(await handOver(new2, lateOld, 'late')));
  await fleet.retire(lateOld);

  await sleep(WINDOW_MS);
  await fleet.retire(new1);
  await fleet.retire(new2);

  const calls = fleet.calls.sort((a, b) => a.start - b.start);
  const [old, present] = await Promise.all([read(fleet, 'old', calls), read(fleet, 'new', calls)]);
  const settlements = await Promise.all(fleet.settlements);
  return { calls, handovers, sightings, settlements, readings: { old, new: present } };
}

/** What a fresh process of a version finds in the stores. */
async function read(fleet: MixedFleet, version: Version, calls: readonly Call[]): Promise<Reading> {
  const reader = await fleet.open(version);
  const savers = new Set(calls.map(({ user }) => user).filter((user) => user.startsWith(SAVER)));
  const used: Record<string, number | undefined> = {};
  let stillHeld = 0;
  for (const user of [...SPENDERS, ...savers]) {
    const plan = savers.has(user) ? 'saver' : WORKLOADS.mixed.plan;
    const [budget, slots] = (await reader.ask('usage', { user, plan })).limits;
    used[user] = budget?.used;
    stillHeld += (budget?.reserved ?? 0) + (slots?.used ?? 0);
  }
  used[METER] = (await reader.ask('pools')).find(({ owner }) => owner === METER)?.used;
  return { used, stillHeld, report: await reader.ask('report') };
}
