import type { Use, UseRecord } from '../../history/reports/types.ts';
import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import type { AgentCaller, PersonCaller, User } from '../../policy/caller.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import { LOOPING_CLIENT, POLITE_CLIENT, SPENDING_CLIENT } from './callers.ts';
import { USER } from './issuer.ts';
import { AGENTS, TENANTS } from './policy.ts';

const HOURS = 7 * 24;
/** Made-up use ends so long before the demo starts, and so takes nothing from a limit per minute. */
const LEAD_MS = 61_000;
/** What the made-up changes are signed with. */
const BY = 'made-up staff';

type MadeUpCaller = AgentCaller | PersonCaller;

/** One made-up caller's habits. */
interface Habit {
  readonly caller: MadeUpCaller;
  readonly callsAtNoon: number;
  readonly tokensPerCall: number;
  readonly microusdPerToken: number;
  /** Hours ahead of UTC. */
  readonly offset: number;
}

/** The clock of the quotas, which tells the true time unless it is set. */
export interface Clock {
  setTo: number | undefined;
}

/** Fills the console and the account page with a week of made-up use, and a few changes by staff. */
export async function addMadeUpHistory(quotas: Quotas, clock: Clock): Promise<void> {
  const now = Date.now();
  const random = seededRandom();
  const habits = [...habitsOf(random), ...habitsOfDemoUser(now)];
  const records: UseRecord[] = [];
  for (let hoursAgo = HOURS - 1; hoursAgo >= 0; hoursAgo--) {
    const at = now - hoursAgo * HOUR_MS - LEAD_MS;
    clock.setTo = at;
    for (const habit of habits) {
      const hour = hourOf(habit, at, random);
      // Imported use counts against no limit. So what the limits still hold, which is today's money and the last hour's
      // tokens, is charged at its own time, as one call.
      const { tokens = 0, ...money } = hour.units;
      const isToday = at >= now - (now % DAY_MS);
      if (hoursAgo === 0 || isToday) {
        await quotas.charge(habit.caller, { cost: hoursAgo === 0 ? hour.units : money });
        records.push({ ...hour, allowed: hour.allowed - 1, units: hoursAgo === 0 ? {} : { tokens } });
      } else records.push(hour);
    }
  }
  clock.setTo = undefined;
  await quotas.importUse(records);

  await quotas.override(
    { user: 'grace', tenant: 'brightwater' },
    { plan: 'pro', until: now + 14 * DAY_MS },
    { by: BY },
  );
  await quotas.topUp({ user: 'mateo', tenant: 'foxglove' }, '$5', { id: 'payment-1041', by: BY });
  await quotas.block({ agent: 'scraper-9000' }, { by: BY });
}

function habitsOf(random: () => number): Habit[] {
  return TENANTS.flatMap(({ tenant, users, offset }) =>
    users.flatMap((user, rank): Habit[] => {
      // As in real traffic, a few users make most of the calls.
      const appetite = (0.7 + 0.6 * random()) / (1 + rank / 2);
      const agents = AGENTS.filter((_, index) => index === rank % AGENTS.length || random() < 0.3);
      return [
        {
          caller: { user, tenant, person: true },
          callsAtNoon: 150 * appetite,
          tokensPerCall: 200,
          microusdPerToken: 4,
          offset,
        },
        ...agents.map(({ agent, operator, calls, tokensPerCall, microusdPerToken }) => ({
          caller: { user, tenant, agent, operator },
          callsAtNoon: calls * appetite * (0.5 + random()),
          tokensPerCall,
          microusdPerToken,
          offset,
        })),
      ];
    }),
  );
}

/** It is always afternoon for this user, so that the last hours have use to show. */
function habitsOfDemoUser(now: number): Habit[] {
  const offset = 15 - new Date(now).getUTCHours();
  const cheap = { tokensPerCall: 50, microusdPerToken: 4, offset };
  const costly = { tokensPerCall: 600, microusdPerToken: 15, offset };
  return [
    { caller: { user: USER, person: true }, callsAtNoon: 60, ...costly },
    { caller: { user: USER, agent: LOOPING_CLIENT }, callsAtNoon: 1500, ...cheap },
    { caller: { user: USER, agent: POLITE_CLIENT }, callsAtNoon: 3000, ...cheap },
    { caller: { user: USER, agent: SPENDING_CLIENT, operator: 'orbit' }, callsAtNoon: 300, ...costly },
  ];
}

function hourOf(habit: Habit, at: number, random: () => number): UseRecord & Use {
  const { user, tenant, agent, operator } = habit.caller as Partial<AgentCaller> & User;
  const allowed = Math.ceil(habit.callsAtNoon * activityAt(at + habit.offset * HOUR_MS) * (0.5 + random()));
  // Now and then an agent runs into its limit.
  const refused = agent !== undefined && user !== USER && random() < 0.04 ? Math.round(4 * allowed * random()) : 0;
  const tokens = Math.round(allowed * habit.tokensPerCall * (0.7 + 0.6 * random()));
  const units = { tokens, [MONEY_UNIT]: tokens * habit.microusdPerToken };
  return { at, user, tenant, agent, operator: operator ?? undefined, allowed, refused, units };
}

/** From near 0 on a weekend night to 1 on a weekday at 13:00. */
function activityAt(localTime: number): number {
  const date = new Date(localTime);
  const daylight = (1 + Math.cos(((date.getUTCHours() - 13) / 12) * Math.PI)) / 2;
  const isWeekend = date.getUTCDay() % 6 === 0;
  return (0.08 + 0.92 * daylight ** 2) * (isWeekend ? 0.55 : 1);
}

/** The Park-Miller generator, so that every run has the same cast. */
function seededRandom(): () => number {
  let state = 20_270_101;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}
