// One process of either version. It makes the calls of the `mixed` workload, and does what its parent asks.

import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Caller, Grant, User } from 'grantquota';
import type { CountersAddress } from '../counters.ts';
import { type Call, now } from '../record.ts';
import { CALLS_PER_SECOND, ESTIMATE, nextCaller, policyIn, SAVER, seeded, WINDOW_MS, WORKLOADS } from '../workload.ts';

export interface Orders {
  /** The built package that it runs. */
  readonly folder: string;
  readonly worker: number;
  readonly seed: number;
  readonly counters: CountersAddress;
  /** Where the settings are. */
  readonly postgres: string;
  readonly timeZone: string;
}

/** A detached hold, which another process is to settle. */
export interface Job {
  readonly id: string;
  readonly tokens: number;
}

export type Commands = typeof COMMANDS;

const LIFETIME_MS = 60_000;

const { folder, worker, seed, counters, postgres, timeZone }: Orders = JSON.parse(process.argv[2] as string);
const { resolve } = createRequire(join(folder, 'package.json'));
const { createQuotas }: typeof import('grantquota') = await import(resolve('grantquota'));
const { redisCounters }: typeof import('grantquota/redis') = await import(resolve('grantquota/redis'));
const { postgresCounters, sqlSettings }: typeof import('grantquota/sql') = await import(resolve('grantquota/sql'));

const quotas = createQuotas({
  policy: policyIn(timeZone),
  settings: await sqlSettings({ url: postgres }),
  counters: 'redis' in counters ? redisCounters(counters.redis) : postgresCounters(counters.postgres),
});
// Nothing is done to the servers, so an outage means that one version cannot read what the other wrote.
quotas.events.on('outage', (_, error) => {
  throw error;
});
await quotas.ready();

const random = seeded(seed + worker);
const calls: Call[] = [];
const underWay: Promise<void>[] = [];
let timer: NodeJS.Timeout | undefined;

async function call(): Promise<void> {
  const picked = nextCaller(random, 'mixed');
  // There is a new saver in each window, so that every mix of versions races for the end of a budget.
  const caller = picked.user === SAVER ? { ...picked, user: `${SAVER}-${Math.floor(now() / WINDOW_MS)}` } : picked;
  const [tokens, holdMs, isDetached] = [1 + Math.floor(random() * 2 * ESTIMATE), random() * 50, random() < 0.3];
  const entry: Call = { worker, user: caller.user, agent: caller.agent, start: now(), end: Infinity, outcome: 'hung' };
  calls.push(entry);
  const bounds = { cost: { tokens: ESTIMATE }, upTo: { tokens: 2 * ESTIMATE } };
  const held = caller.plan === WORKLOADS.mixed.plan ? await quotas.hold(caller, bounds) : undefined;
  const decision = held ?? (await quotas.charge(caller));
  Object.assign(entry, { end: now(), outcome: decision.reason ?? 'allowed' });
  if (!held?.allowed) return;
  const id = isDetached ? await held.detach(LIFETIME_MS) : undefined;
  await sleep(holdMs);
  Object.assign(entry, { tokens, releasedAt: now() });
  if (id === undefined) await held.settle({ tokens });
  else process.send?.({ job: { id, tokens } satisfies Job });
}

const COMMANDS = {
  async startCalling() {
    timer = setInterval(() => underWay.push(call()), 1000 / CALLS_PER_SECOND);
  },
  async stopCalling() {
    clearInterval(timer);
    await Promise.all(underWay);
    return calls;
  },
  /** Reserves up to so many requests, and gives the id of the detached hold. */
  async reserve(caller: Caller, requests: number) {
    const held = await quotas.hold(caller, { upTo: { requests } });
    if (!held.allowed) throw new Error(`a first hold was refused as ${held.reason}`);
    return held.detach(LIFETIME_MS);
  },
  async charge(caller: Caller, cost: Record<string, number>) {
    const { reason, remaining, limits } = await quotas.charge(caller, { cost });
    return { outcome: reason ?? 'allowed', remaining, allowance: limits[0]?.allowance };
  },
  settle: (id: string, cost: Record<string, number>) => quotas.settle(id, cost),
  pause: (grant: Grant) => quotas.pause(grant),
  resume: (grant: Grant) => quotas.resume(grant),
  setShare: (grant: Grant, share: string) => quotas.setShare(grant, share),
  usage: (user: User & { plan: string }) => quotas.usage(user),
  pools: () => quotas.pools(),
  report: () => quotas.report({ by: 'user' }),
  close: () => quotas.close(),
};

// An error is not caught. It ends the process, which fails the stage.
process.on('message', async ({ number, name, args }: { number: number; name: keyof Commands; args: unknown[] }) => {
  process.send?.({ number, result: await Reflect.apply(COMMANDS[name], undefined, args) });
});
process.on('disconnect', () => process.exit());
process.send?.({ number: 0 });
