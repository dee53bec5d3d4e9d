import { setTimeout as sleep } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';
import { sqlSettings } from 'grantquota/sql';
import { Redis } from 'ioredis';
import { Fleet } from './fleet.ts';
import { type Audit, type Diary, type Fault, now, type StageRecord } from './record.ts';
import { METER_KEY, type Stage } from './stages.ts';
import { METER, noonZone, policyIn, SPENDERS, WINDOW_MS } from './workload.ts';

/** Puts the fleet through a stage's faults, with a calm window before and after each. */
export async function play(stage: Stage, postgres: string, seed: number): Promise<StageRecord> {
  const timeZone = noonZone();
  const fleet = new Fleet({ seed, redis: stage.redis, postgres, timeZone });
  try {
    await fleet.start();
    await sleep(WINDOW_MS);
    const faults: Fault[] = [];
    for (const [name, kind, inject] of stage.faults) {
      const start = now();
      await inject();
      const end = now();
      faults.push({ name, kind, start, end, recoveryMs: (await fleet.recovered(end)) ? now() - end : Infinity });
      await sleep(WINDOW_MS);
    }
    const diary = await fleet.close();
    return { ...diary, faults, audit: await audit(stage, postgres, timeZone, diary) };
  } finally {
    fleet.kill();
  }
}

async function audit(stage: Stage, postgres: string, timeZone: string, { settings }: Diary): Promise<Audit> {
  const quotas = createQuotas({
    policy: policyIn(timeZone),
    counters: redisCounters({ ...stage.redis, timeoutMs: 20_000 }),
    settings: await sqlSettings({ url: postgres }),
  });
  try {
    const tokens: Record<string, number> = { [METER]: await meteredTokens(stage) };
    const shares: Record<string, string | undefined> = {};
    let slots = 0;
    for (const user of SPENDERS) {
      const [budget, concurrent] = (await quotas.usage({ user, plan: 'spender' })).limits;
      tokens[user] = budget?.used ?? 0;
      slots += concurrent?.used ?? 0;
    }
    for (const { user } of settings) shares[user] = (await quotas.usage({ user })).grants[0]?.share;
    return { tokens, slots, shares };
  } finally {
    await quotas.close();
  }
}

/** No method shows an operator's use, so this reads the total that starts its counter. */
async function meteredTokens(stage: Stage): Promise<number> {
  for (const node of await stage.primaries()) {
    if (((await node.call('KEYS', METER_KEY)) as string[]).length === 0) continue;
    const redis = new Redis(node.url);
    const counter = await redis.hgetBuffer(METER_KEY, 'a tokens/daily').finally(() => redis.disconnect());
    return counter?.readDoubleLE() ?? 0;
  }
  return 0;
}
