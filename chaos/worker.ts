// One process of the fleet. It calls at a steady rate, whatever the answers, and writes everything down.

import { setTimeout as sleep } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { type RedisCountersOptions, redisCounters } from 'grantquota/redis';
import { sqlSettings } from 'grantquota/sql';
import { type Call, type Diary, now, type Outage } from './record.ts';
import { CALLS_PER_SECOND, ESTIMATE, nextCaller, policyIn, seeded } from './workload.ts';

export interface Orders {
  readonly worker: number;
  readonly seed: number;
  readonly redis: RedisCountersOptions;
  readonly postgres: string;
  readonly timeZone: string;
}

export interface Status {
  readonly inOutage: boolean;
  /** When the latest change that was acknowledged began. */
  readonly storedAt: number;
}

/** Each gets one reply: `pause` and `status` a `Status`, and `close` the diary. */
export type Command = 'start' | 'status' | 'pause' | 'close';

const PATIENCE_MS = 10_000;

const { worker, seed, redis, postgres, timeZone }: Orders = JSON.parse(process.argv[2] as string);
const random = seeded(seed + worker);
const diary: Diary = { calls: [], outages: [], settings: [] };
const open = new Map<string, Outage>();
const underWay = new Set<Promise<void>>();
const timers: NodeJS.Timeout[] = [];
let storedAt = 0;
let changes = 0;

const quotas = createQuotas({
  policy: policyIn(timeZone),
  counters: redisCounters(redis),
  settings: await sqlSettings({ url: postgres }),
});
quotas.events.on('outage', (server, { message }) => {
  const outage = { worker, cause: message, start: now(), end: Infinity };
  diary.outages.push(outage);
  open.set(server, outage);
});
quotas.events.on('recovery', (server) => {
  (open.get(server) as Outage).end = now();
  open.delete(server);
});
await quotas.ready();

async function call(): Promise<void> {
  const caller = nextCaller(random);
  const [tokens, holdMs] = [1 + Math.floor(random() * 2 * ESTIMATE), random() * 100];
  const entry: Call = { worker, user: caller.user, agent: caller.agent, start: now(), end: Infinity, outcome: 'hung' };
  diary.calls.push(entry);
  try {
    const held = caller.plan === 'spender' ? await quotas.hold(caller, { cost: { tokens: ESTIMATE } }) : undefined;
    const decision = held ?? (await quotas.charge(caller));
    entry.end = now();
    if (held?.allowed) {
      await sleep(holdMs);
      Object.assign(entry, { tokens, releasedAt: now() });
      await held.settle({ tokens });
    }
    entry.outcome = decision.reason ?? 'allowed';
  } catch (error) {
    entry.outcome = `threw: ${(error as Error).message}`;
  }
}

async function changeShare(): Promise<void> {
  const setting = { user: `chooser-${worker}-${++changes}`, share: `${1 + (changes % 40)}%` };
  const start = now();
  try {
    await quotas.setShare({ user: setting.user, agent: 'a' }, setting.share);
    diary.settings.push(setting);
    storedAt = start;
  } catch {
    // It was not acknowledged, so nothing was promised.
  }
}

function repeat(work: () => Promise<void>, everyMs: number): void {
  const begin = (): void => {
    const working = work().finally(() => underWay.delete(working));
    underWay.add(working);
  };
  timers.push(setInterval(begin, everyMs));
}

async function obey(command: Command): Promise<Status | Diary> {
  if (command === 'start') {
    repeat(call, 1000 / CALLS_PER_SECOND);
    repeat(changeShare, 250);
  } else if (command === 'pause') {
    for (const timer of timers) clearInterval(timer);
    await Promise.race([Promise.all(underWay), sleep(PATIENCE_MS, undefined, { ref: false })]);
  } else if (command === 'close') {
    await quotas.close();
    return diary;
  }
  return { inOutage: open.size > 0, storedAt };
}

process.on('message', async (command: Command) => {
  // After `close` the process must end by itself, which shows that no timer or socket was left behind.
  process.send?.(await obey(command), () => command === 'close' && process.off('disconnect', orphaned).disconnect());
});
const orphaned = (): never => process.exit(1);
process.on('disconnect', orphaned);
process.send?.('ready');
