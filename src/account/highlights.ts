// What the page puts first: the limit that matters most to the user and to each agent, and who has spent most of it.

import { fullnessOf } from '../model/limit.ts';
import { type AccountLimit, ownUse } from './activity.ts';
import type { Agent, Overview } from './overview.ts';

const NEARLY_OUT = 0.8;
/** From this part of its allowance on, a budget is what an agent's card shows, whichever limit leads the page. */
const WORTH_WATCHING = 0.1;
const NAMED_SPENDERS = 4;

const [CALM, STOPS_AN_AGENT, NEARLY_SPENT, SPENT] = [0, 1, 2, 3];

export function isBudget({ period }: AccountLimit): boolean {
  return period.kind === 'calendar';
}

/** The agents that a limit refuses because of what all have used, rather than for their own share. */
export function crowdedOut({ grants }: Overview, { name }: AccountLimit): Agent[] {
  return grants.filter(({ refusal }) => refusal?.limit === name && refusal.scope !== 'grant' && !refusal.reserved);
}

/**
 * The limit that leads the page: the most urgent. Ties go to the limit that comes back last, and then to the fullest.
 *
 * A live update names the limit that `leads` so far. A rate can fill and empty between two updates, so the lead then
 * passes only to a budget that has become more urgent, or away from a budget that is in no danger.
 */
export function leadOf(overview: Overview, leads: string | null): AccountLimit | undefined {
  const ranked = overview.limits
    .map((limit) => ({ limit, urgency: urgencyOf(overview, limit), backAt: backAt(limit, overview.now) }))
    .sort((a, b) => byUrgency(a, b) || fullness(b.limit) - fullness(a.limit));
  const [first] = ranked;
  const present = ranked.find(({ limit }) => limit.name === leads);
  if (first === undefined || present === undefined) return first?.limit;
  const mayTakeOver = isBudget(first.limit) || (isBudget(present.limit) && present.urgency === CALM);
  return (mayTakeOver && byUrgency(first, present) < 0 ? first : present).limit;
}

interface Ranked {
  readonly urgency: number;
  readonly backAt: number;
}

function byUrgency(a: Ranked, b: Ranked): number {
  return b.urgency - a.urgency || (a.urgency > CALM ? b.backAt - a.backAt : 0);
}

function urgencyOf(overview: Overview, limit: AccountLimit): number {
  if (limit.agentsOutUntil !== undefined || crowdedOut(overview, limit).length > 0) return SPENT;
  if (fullness(limit) >= NEARLY_OUT) return NEARLY_SPENT;
  return overview.grants.some(({ refusal }) => refusal?.limit === limit.name && !refusal.reserved)
    ? STOPS_AN_AGENT
    : CALM;
}

/** How full the whole limit or the agents' part is, whichever is more. A concurrency limit fills only for moments. */
function fullness({ period, limit, reserve, used, agents }: AccountLimit): number {
  return period.kind === 'concurrent' ? 0 : Math.max(fullnessOf(used, limit), fullnessOf(agents, limit - reserve));
}

/** One agent's part of a limit. An agent that has used nothing has no part, even of a prepaid budget with no credit. */
export function partOf(used: number, size: number): number {
  return used === 0 ? 0 : fullnessOf(used, size);
}

/** When all that is used of a limit now is back. */
export function backAt({ period, resetsAt }: AccountLimit, now: number): number {
  return resetsAt ?? now + (period.kind === 'rolling' ? period.perMs : 0);
}

/** The limit that an agent's card shows: the one that refuses it, or else one that it draws on. */
export function limitFor({ limits }: Overview, agent: Agent, lead: AccountLimit): AccountLimit {
  const partUsed = (limit: AccountLimit): number => {
    const index = limits.indexOf(limit);
    return partOf(ownUse(agent, index), agent.limits[index]?.limit || limit.limit);
  };
  const drawsOn = (limit: AccountLimit): boolean =>
    partUsed(limit) > 0 || !!agent.history?.some(({ units }) => Object.hasOwn(units, limit.unit));
  const lasting = limits.filter(({ period }) => period.kind !== 'concurrent');
  const [fullestBudget] = limits.filter(isBudget).sort((a, b) => partUsed(b) - partUsed(a));
  return (
    limits.find(({ name }) => name === agent.refusal?.limit) ??
    (fullestBudget && partUsed(fullestBudget) >= WORTH_WATCHING ? fullestBudget : undefined) ??
    [lead, ...lasting].find(drawsOn) ??
    lead
  );
}

export interface Spender {
  readonly agent: Agent;
  readonly units: number;
}

/** The agents that hold units under a limit, most first. */
export function spendersOf({ limits, grants }: Overview, limit: AccountLimit): Spender[] {
  const index = limits.indexOf(limit);
  return grants
    .filter(({ tenantless }) => !tenantless)
    .map((agent) => ({ agent, units: ownUse(agent, index) }))
    .filter(({ units }) => units > 0)
    .sort((a, b) => b.units - a.units || Number(a.agent.surplus) - Number(b.agent.surplus));
}

/** The spenders that a limit names before it says "N others". "1 other" would take as much room as a name. */
export function namedOf(spenders: readonly Spender[]): readonly Spender[] {
  return spenders.length <= NAMED_SPENDERS + 1 ? spenders : spenders.slice(0, NAMED_SPENDERS);
}
