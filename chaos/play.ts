import { setTimeout as sleep } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { sqlSettings } from 'grantquota/sql';
import { watchLogs } from './compaction.ts';
import { openCounters, PATIENT, viewOf } from './counters.ts';
import { Fleet } from './fleet.ts';
import { agentsTokensIn, type LogReader } from './logs.ts';
import { type Audit, type Diary, type Fault, now, type StageRecord } from './record.ts';
import type { Stage } from './stage.ts';
import { CROWD, METER, noonZone, policyIn, WINDOW_MS, WORKLOADS } from './workload.ts';

/** Puts the fleet through a stage's faults, with a calm window before and after each. */
export async function play(stage: Stage, postgres: string, seed: number): Promise<StageRecord> {
  const timeZone = noonZone();
  const { counters, workload = 'mixed' } = stage;
  const fleet = new Fleet({ seed, workload, counters, postgres, timeZone });
  try {
    await fleet.start();
    await sleep(WINDOW_MS);
    // What a failover loses may be spent again, so the saver's budget must be spent before any fault.
    if (workload === 'mixed') await fleet.untilSaverRefused();
    const sightings =
      workload === 'crowd' ? await withLogs(stage, (logs) => watchLogs(logs, WORKLOADS.crowd.spenders, CROWD.ms)) : [];
    const faults: Fault[] = [];
    for (const [name, kind, inject] of stage.faults) {
      const start = now();
      await inject();
      const end = now();
      faults.push({ name, kind, start, end, recoveryMs: (await fleet.recovered(end)) ? now() - end : Infinity });
      await sleep(WINDOW_MS);
    }
    const views = await fleet.pause();
    const diary = await fleet.close();
    const stored = await audit(stage, postgres, timeZone, diary);
    const deadlocks = await stage.deadlocks?.();
    return {
      ...diary,
      workload,
      faults,
      views,
      sightings,
      rollback: stage.rollback?.(),
      audit: { ...stored, deadlocks },
    };
  } finally {
    fleet.kill();
  }
}

async function audit(
  stage: Stage,
  postgres: string,
  timeZone: string,
  { settings }: Diary,
): Promise<Omit<Audit, 'deadlocks'>> {
  const { spenders, plan } = WORKLOADS[stage.workload ?? 'mixed'];
  const quotas = createQuotas({
    policy: policyIn(timeZone, stage.workload),
    counters: openCounters(stage.counters, PATIENT),
    settings: await sqlSettings({ url: postgres }),
  });
  try {
    // No method shows an operator's use, so its log is replayed.
    const meterLog = await withLogs(stage, (logs) => logs.read(`operator:${METER}`));
    const tokens: Record<string, number> = { [METER]: agentsTokensIn(meterLog) };
    const shares: Record<string, string | undefined> = {};
    let slots = 0;
    for (const user of spenders) {
      const [budget, concurrent] = (await quotas.usage({ user, plan })).limits;
      tokens[user] = budget?.used ?? 0;
      slots += concurrent?.used ?? 0;
    }
    for (const { user } of settings) shares[user] = (await quotas.usage({ user })).grants[0]?.share;
    return { tokens, slots, shares, view: await viewOf(quotas, spenders, plan) };
  } finally {
    await quotas.close();
  }
}

async function withLogs<Result>(stage: Stage, use: (logs: LogReader) => Promise<Result>): Promise<Result> {
  const logs = await stage.openLogs();
  return use(logs).finally(logs.close);
}
