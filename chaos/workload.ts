// Who calls, and under which limits. Every rolling limit is asked for several times what it has.

import type { Caller, PolicyInput } from 'grantquota';

export const WORKERS = 4;
export const CALLS_PER_SECOND = 150;
export const WINDOW_MS = 2000;
export const LIMITS = { grant: 10, agents: 16, user: 20, operator: 40, tenant: 50, slots: 3, savings: 20 } as const;
export const ESTIMATE = 10;

/** They loop, as person and through two agents. The first four are a tenant, and agent `a` has an operator. */
export const LOOPERS = Array.from({ length: 8 }, (_, index) => `looper-${index}`);
export const TENANT = LOOPERS.slice(0, 4);
/** They hold and settle tokens of budgets that never run out, through the operator `meter`. */
export const SPENDERS = Array.from({ length: 6 }, (_, index) => `spender-${index}`);
export const METER = 'meter';
/** It spends a small budget at the start, and goes on asking. */
export const SAVER = 'saver';

/** In the `crowd` workload, each of so many processes keeps so many holds under way for `ms`, all for a few users. */
export const CROWD = { workers: 8, holdsEach: 6, ms: 5000 } as const;

/** `mixed` has all the callers above, at a steady rate. `crowd` calls as fast as it is answered, and is never refused. */
export const WORKLOADS = {
  mixed: { workers: WORKERS, spenders: SPENDERS, plan: 'spender' },
  crowd: { workers: CROWD.workers, spenders: SPENDERS.slice(0, 3), plan: 'crowd' },
} as const;

export type WorkloadName = keyof typeof WORKLOADS;

/** A zone in which it is about noon, so that no budget resets during a run. */
export function noonZone(): string {
  const hours = new Date().getUTCHours() - 12;
  return `Etc/GMT${hours < 0 ? '' : '+'}${hours}`;
}

export function policyIn(timeZone: string, workload: WorkloadName = 'mixed'): PolicyInput {
  const per = `${WINDOW_MS}ms`;
  const budget = { limit: 1e9, unit: 'tokens', resets: 'daily', timeZone } as const;
  return {
    user: [{ limit: LIMITS.user, per }],
    plans: {
      spender: { user: [budget, { concurrent: LIMITS.slots }] },
      crowd: { user: [budget, { concurrent: 1000 }] },
      saver: { user: [{ limit: LIMITS.savings, resets: 'daily', timeZone }] },
    },
    operators: {
      acme: { clients: ['a'], limits: [{ limit: LIMITS.operator, per }] },
      [METER]: { clients: [METER], limits: [budget] },
    },
    tenant: { limits: [{ limit: LIMITS.tenant, per }] },
    service: [{ limit: workload === 'crowd' ? 1e9 : 10_000, per }],
  };
}

export type Random = () => number;

/** Park and Miller's generator. */
export function seeded(seed: number): Random {
  let state = ((seed * 2_654_435_761) % 2_147_483_646) + 1;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}

export function nextCaller(random: Random, workload: WorkloadName): Caller & { user: string } {
  const pick = <Item>(items: readonly Item[]): Item => items[Math.floor(random() * items.length)] as Item;
  const kind = random();
  if (kind < 0.05 && workload === 'mixed') return { user: SAVER, plan: 'saver', person: true };
  if (kind < 0.35 || workload === 'crowd') {
    const spender = { user: pick(WORKLOADS[workload].spenders), plan: WORKLOADS[workload].plan };
    return random() < 0.5 ? { ...spender, person: true } : { ...spender, agent: METER };
  }
  const user = pick(LOOPERS);
  const looper = { user, ...(TENANT.includes(user) && { tenant: 'globex' }) };
  return random() < 0.1 ? { ...looper, person: true } : { ...looper, agent: pick(['a', 'b']) };
}
