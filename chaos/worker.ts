// One process of the fleet. It makes the calls of its workload, whatever the answers, and writes everything down.

import { setTimeout as sleep } from 'node:timers/promises';
import { createQuotas } from 'grantquota';
import { sqlSettings } from 'grantquota/sql';
import { type CountersAddress, openCounters, viewOf } from './counters.ts';
import { type Call, type Diary, now, type Outage, type View } from './record.ts';
import {
  CALLS_PER_SECOND,
  CROWD,
  ESTIMATE,
  nextCaller,
  policyIn,
  SAVER,
  seeded,
  WORKLOADS,
  type WorkloadName,
} from './workload.ts';

export interface Orders {
  readonly worker: number;
  readonly seed: number;
  readonly workload: WorkloadName;
  readonly counters: CountersAddress;
  /** Where the settings are. */
  readonly postgres: string;
  readonly timeZone: string;
}

export interface Status {
  readonly inOutage: boolean;
  /** How many it has had so far. */
  readonly outages: number;
  /** Whether it has refused the saver, whose budget is then spent. */
  readonly hasRefusedSaver: boolean;
  /** When the latest change that was acknowledged began. */
  readonly storedAt: number;
}

/** Each gets one reply: `view` a `View`, `close` the diary, and the others a `Status`. */
export type Command = 'start' | 'status' | 'pause' | 'view' | 'close';

const PATIENCE_MS = 10_000;

const { worker, seed, workload, counters, postgres, timeZone }: Orders = JSON.parse(process.argv[2] as string);
const { spenders, plan } = WORKLOADS[workload];
const random = seeded(seed + worker);
const diary: Diary = { calls: [], outages: [], settings: [] };
const open = new Map<string, Outage>();
const underWay = new Set<Promise<void>>();
const timers: NodeJS.Timeout[] = [];
let storedAt = 0;
let changes = 0;
let isPaused = false;
let hasRefusedSaver = false;

// The counters connect at once. Nothing is awaited between that and the listeners, so that no outage is missed.
const settings = await sqlSettings({ url: postgres });
const quotas = createQuotas({ policy: policyIn(timeZone, workload), counters: openCounters(counters), settings });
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
  const caller = nextCaller(random, workload);
  const [tokens, holdMs] = [1 + Math.floor(random() * 2 * ESTIMATE), random() * (workload === 'crowd' ? 3 : 100)];
  const entry: Call = { worker, user: caller.user, agent: caller.agent, start: now(), end: Infinity, outcome: 'hung' };
  diary.calls.push(entry);
  try {
    const held = caller.plan === plan ? await quotas.hold(caller, { cost: { tokens: ESTIMATE } }) : undefined;
    const decision = held ?? (await quotas.charge(caller));
    entry.end = now();
    if (held?.allowed) {
      await sleep(holdMs);
      Object.assign(entry, { tokens, releasedAt: now() });
      await held.settle({ tokens });
    }
    entry.outcome = decision.reason ?? 'allowed';
    hasRefusedSaver ||= caller.user === SAVER && entry.outcome === 'exhausted';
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

async function callUntilPaused(): Promise<void> {
  while (!isPaused) await call();
}

function repeat(work: () => Promise<void>, everyMs: number): void {
  const begin = (): void => {
    const working = work().finally(() => underWay.delete(working));
    underWay.add(working);
  };
  timers.push(setInterval(begin, everyMs));
}

async function obey(command: Command): Promise<Status | View | Diary> {
  if (command === 'start') {
    if (workload === 'mixed') repeat(call, 1000 / CALLS_PER_SECOND);
    else for (let i = 0; i < CROWD.holdsEach; i++) underWay.add(callUntilPaused());
    repeat(changeShare, 250);
  } else if (command === 'pause') {
    isPaused = true;
    for (const timer of timers) clearInterval(timer);
    await Promise.race([Promise.all(underWay), sleep(PATIENCE_MS, undefined, { ref: false })]);
  } else if (command === 'view') {
    return viewOf(quotas, spenders, plan);
  } else if (command === 'close') {
    await quotas.close();
    return diary;
  }
  return { inOutage: open.size > 0, outages: diary.outages.length, hasRefusedSaver, storedAt };
}

process.on('message', async (command: Command) => {
  // After `close` the process must end by itself, which shows that no timer or socket was left behind.
  process.send?.(await obey(command), () => command === 'close' && process.off('disconnect', orphaned).disconnect());
});
const orphaned = (): never => process.exit(1);
process.on('disconnect', orphaned);
process.send?.('ready');
