import type { Quotas } from '../../engine/quotas.ts';
import type { UseRecord } from '../../engine/reports/types.ts';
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
  const habits = habitsOf(random);
  const weeks = habits.map((habit) => weekOf(habit, now, random));
  await quotas.importUse(weeks.flat());

  await quotas.override(
    { user: 'grace', tenant: 'brightwater' },
    { plan: 'pro', until: now + 14 * DAY_MS },
    { by: BY },
  );
  await quotas.topUp({ user: 'mateo', tenant: 'foxglove' }, '$5', { id: 'payment-1041', by: BY });
  await quotas.block({ agent: 'scraper-9000' }, { by: BY });
  for (const [index, { caller }] of habits.entries()) await fillLimits(quotas, caller, weeks[index] ?? [], now);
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

function weekOf(habit: Habit, now: number, random: () => number): UseRecord[] {
  const { user, tenant, agent, operator } = habit.caller as Partial<AgentCaller> & User;
  return Array.from({ length: HOURS }, (_, hoursAgo) => {
    const at = now - hoursAgo * HOUR_MS;
    const partOfHour = hoursAgo === 0 ? (now % HOUR_MS) / HOUR_MS : 1;
    const wanted = habit.callsAtNoon * activityAt(at + habit.offset * HOUR_MS) * partOfHour * (0.5 + random());
    const allowed = Math.round(wanted);
    // Now and then an agent runs into its limit.
    const refused = agent !== undefined && random() < 0.04 ? Math.round(4 * wanted * random()) : 0;
    const tokens = Math.round(allowed * habit.tokensPerCall * (0.7 + 0.6 * random()));
    const units = { tokens, [MONEY_UNIT]: tokens * habit.microusdPerToken };
    return { at, user, tenant, agent, operator: operator ?? undefined, allowed, refused, units };
  }).filter(({ allowed, refused }) => allowed + refused > 0);
}

/** From near 0 on a weekend night to 1 on a weekday at 13:00. */
function activityAt(localTime: number): number {
  const date = new Date(localTime);
  const daylight = (1 + Math.cos(((date.getUTCHours() - 13) / 12) * Math.PI)) / 2;
  const isWeekend = date.getUTCDay() % 6 === 0;
  return (0.08 + 0.92 * daylight ** 2) * (isWeekend ? 0.55 : 1);
}

/** Imported use is charged to no limit. A probe is the reverse: it fills the limits, and adds nothing to reports. */
async function fillLimits(
  quotas: Quotas,
  caller: MadeUpCaller,
  week: readonly UseRecord[],
  now: number,
): Promise<void> {
  const usedSince = (from: number, unit: string): number =>
    week.reduce((total, { at, units }) => total + (Number(at) >= from ? (units?.[unit] ?? 0) : 0), 0);
  const cost = {
    tokens: usedSince(now - DAY_MS + 1, 'tokens'),
    [MONEY_UNIT]: usedSince(now - (now % DAY_MS), MONEY_UNIT),
  };
  const held = await quotas.probe(caller, { cost });
  if (held.allowed) await held.release();
}

/** The Park-Miller generator, so that every run has the same cast. */
function seededRandom(): () => number {
  let state = 20_270_101;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}
