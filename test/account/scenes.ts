import type { site } from './site.ts';

type Site = Awaited<ReturnType<typeof site>>;

export const FOUR_LIMITS = {
  user: [
    { limit: 100, per: '1m' },
    { limit: 1_000_000, unit: 'tokens', resets: 'monthly' },
    { limit: '$10', resets: 'daily' },
    { concurrent: 4 },
  ],
} as const;

/** Gives Ada the agents bot10, bot11 and so on, each with a share of its own and one call a while ago. */
export async function addAgents({ quotas, call, clock }: Site, count: number): Promise<void> {
  for (let i = 10; i < 10 + count; i++) {
    await quotas.setShare({ user: 'ada', agent: `bot${i}` }, '50%');
    await call(`bot${i}`);
    clock.now += 2000;
  }
  clock.now += 60_000;
}

export function spend({ quotas }: Site, agent: string, cost, more = {}) {
  return quotas.charge({ user: 'ada', agent, ...more }, { cost });
}

/** The agent makes 20 calls a second for 8 seconds, whatever it is told. */
export async function runLoop({ call, clock }: Site, agent: string, more = {}): Promise<void> {
  for (let i = 0; i < 16; i++) {
    clock.now += 500;
    await call(agent, 10, more);
  }
}

export async function textOf(response: Response | Promise<Response>): Promise<string> {
  const body = await (await response).text();
  return body.replace(/<(style|script|svg)[\s\S]*?<\/\1>|<[^>]*>/g, '').replace(/\s+/g, ' ');
}
