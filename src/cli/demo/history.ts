import type { Quotas } from '../../engine/quotas.ts';
import type { Use, UseRecord } from '../../engine/reports/types.ts';
import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import type { AgentCaller, PersonCaller, User } from '../../policy/caller.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { AGENTS, TENANTS } from './policy.ts';

const HOURS = 7 * 24;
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

/** Fills the console with a week of made-up use, and a few changes by staff. */
export async function addMadeUpHistory(quotas: Quotas, now: number): Promise<void> {
  const random = seededRandom();
  const records: UseRecord[] = [];
  for (const habit of habitsOf(random)) {
    const latest = hourOf(habit, now, random);
    // Imported use counts against no limit, so the present hour's is charged, as one call.
    await quotas.charge(habit.caller, { cost: latest.units });
    records.push({ ...latest, allowed: latest.allowed - 1, units: {} });
    for (let hoursAgo = 1; hoursAgo < HOURS; hoursAgo++) records.push(hourOf(habit, now - hoursAgo * HOUR_MS, random));
  }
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

function hourOf(habit: Habit, at: number, random: () => number): UseRecord & Use {
  const { user, tenant, agent, operator } = habit.caller as Partial<AgentCaller> & User;
  const allowed = Math.ceil(habit.callsAtNoon * activityAt(at + habit.offset * HOUR_MS) * (0.5 + random()));
  // Now and then an agent runs into its limit.
  const refused = agent !== undefined && random() < 0.04 ? Math.round(4 * allowed * random()) : 0;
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
