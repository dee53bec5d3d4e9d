// Why agents are refused, and what is left for the person. Every answer comes from a dry run of the engine's own rules.

import { randomUUID } from 'node:crypto';
import type { ActiveLoop } from '../history/events/types.ts';
import type { HistoryRow } from '../history/reports/types.ts';
import type { Decision, Violation } from '../model/decision.ts';
import { type Scope, WHOLE } from '../model/limit.ts';
import { HOUR_MS } from '../model/period.ts';
import type { User } from '../policy/caller.ts';
import type { Amounts } from '../policy/cost.ts';
import { percentSchema } from '../policy/values.ts';
import type { TrialCall, TrialGrant } from '../quotas/dry-run.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { GrantUsage, LimitUsage } from '../quotas/usage.ts';

/** The limit that stands in an agent's way. Of several, it is the one with the longest wait. */
export interface Refusal {
  readonly scope: Scope;
  /** The name of the user's limit. Undefined for a limit that spans users. */
  readonly limit: string | undefined;
  /** When it has room again, in Unix milliseconds, if that is known. */
  readonly until: number | undefined;
  /** Whether it would have room, but for what running calls have reserved. */
  readonly reserved: boolean;
  /** Whether a higher share would let the agent's next call pass. */
  readonly higherShareHelps: boolean;
}

export interface Room {
  /** What the person can still spend. Undefined while the counter store is failing. */
  readonly left: number | undefined;
  /** If no agent can spend any more, whatever its share: when one can again, in Unix milliseconds. */
  readonly agentsOutUntil: number | undefined;
}

export interface ActiveGrant extends GrantUsage {
  /** The last 24 hours, without those that had no calls. Undefined while the settings store is failing. */
  readonly history: readonly HistoryRow[] | undefined;
  /** Its loop, while it keeps retrying against a limit. */
  readonly loop: ActiveLoop | undefined;
}

/** An agent that has used nothing, and has the largest share. */
const NEWCOMER = { agent: randomUUID(), operator: undefined, surplus: false, share: WHOLE };

function isOfUser(scope: Scope): boolean {
  return scope === 'grant' || scope === 'agents' || scope === 'user';
}

/** One for each of `limits`. */
export async function roomUnder(
  quotas: Quotas,
  user: User,
  limits: readonly LimitUsage[],
  now: number,
): Promise<Room[]> {
  const cost = Object.fromEntries(limits.map(({ unit }) => [unit, 1]));
  const [person, newcomer] = await internalsOf(quotas).dryRun(user, [{ cost }, { cost, grant: NEWCOMER }]);
  return limits.map(({ name }) => {
    const out = violationsOf(newcomer).find(({ scope, limit }) => isOfUser(scope) && limit.name === name);
    return {
      left: person?.limits.find(({ limit }) => limit.name === name)?.remaining,
      agentsOutUntil: out && endOf(out, now),
    };
  });
}

/**
 * By agent. A rate that is full for a moment is no news, so an agent that has not been refused lately is listed only if
 * a budget that it draws on is spent.
 */
export async function refusalsOf(
  quotas: Quotas,
  user: User,
  limits: readonly LimitUsage[],
  grants: readonly ActiveGrant[],
  now: number,
): Promise<Map<string, Refusal>> {
  const trials = grants.filter(({ barred }) => !barred).map((grant) => trialOf(grant, limits, now));
  const decisions = await internalsOf(quotas).dryRun(
    user,
    trials.map(({ call }) => call),
  );
  const refused = trials
    .map((trial, i) => ({ ...trial, violation: mainViolation(trial, violationsOf(decisions[i])) }))
    .filter(({ violation, grant }) => violation ?? grant.loop);
  const atFullShare = await internalsOf(quotas).dryRun(
    user,
    refused.map(({ call }) => ({ ...call, grant: { ...call.grant, surplus: false, share: WHOLE } })),
  );
  return new Map(
    refused.map((trial, i) => [trial.grant.agent, refusalOf(trial, trial.violation, atFullShare[i] as Decision, now)]),
  );
}

interface Trial {
  readonly grant: ActiveGrant;
  readonly call: TrialCall & { readonly grant: TrialGrant; readonly cost: Amounts };
  readonly wasRefused: boolean;
}

/** An agent can be refused with some units left, so one that was refused lately is tried at the cost of its usual call. */
function trialOf(grant: ActiveGrant, limits: readonly LimitUsage[], now: number): Trial {
  const { agent, operator, surplus, history = [] } = grant;
  const wasRefused = !!grant.loop || history.some(({ hour, refused }) => refused > 0 && hour > now - 2 * HOUR_MS);
  const cost: Record<string, number> = { requests: 1 };
  for (const [i, { unit }] of limits.entries()) if (ownUse(grant, i) > 0) cost[unit] = 1;
  for (const { allowed, units } of history) {
    for (const [unit, amount] of Object.entries(units)) {
      cost[unit] = wasRefused && allowed > 0 ? Math.ceil(amount / allowed) : 1;
    }
  }
  // A true cost can overrun the whole allowance. The call was let in on a lower estimate, as the next one will be.
  for (const [i, { unit }] of limits.entries()) {
    const allowance = grant.limits[i]?.limit ?? Infinity;
    if (Math.min(cost[unit] ?? 0, ownUse(grant, i)) > allowance) cost[unit] = 1;
  }
  const share = percentSchema.parse(grant.share);
  const call = { grant: { agent, operator, surplus, share }, cost, reports: wasRefused ? undefined : [] };
  return { grant, call, wasRefused };
}

/** What an agent itself holds under the limit at `index`, without the others that share its allowance. */
export function ownUse({ limits }: GrantUsage, index: number): number {
  return limits[index]?.own ?? limits[index]?.used ?? 0;
}

/** A limit in a unit that the agent has never spent is the reason only if there is no other. */
function mainViolation({ call, wasRefused }: Trial, violations: readonly Violation[]): Violation | undefined {
  if (!wasRefused) return violations.find(({ limit, reserved }) => limit.period.kind === 'calendar' && !reserved);
  return violations.find(({ limit }) => Object.hasOwn(call.cost, limit.unit)) ?? violations[0];
}

/** A looping agent has room for a moment whenever units expire. It then has no `violation`, and its last refusal stands. */
function refusalOf({ grant }: Trial, violation: Violation | undefined, atFullShare: Decision, now: number): Refusal {
  const latest = violation ? { scope: violation.scope, limit: violation.limit.name } : grant.loop?.refusal;
  const { scope = 'grant', limit: name } = latest ?? {};
  // Where the agents' part of the limit is spent too, the share is not what the user needs to hear of.
  const wider = violationsOf(atFullShare).find((other) => isOfUser(other.scope) && other.limit.name === name);
  const allowanceNow = grant.limits.find((use) => use.name === name)?.limit ?? 0;
  const mostAllowance = atFullShare.limits.find(({ limit }) => limit.name === name)?.allowance ?? Infinity;
  return {
    scope: scope === 'grant' ? (wider?.scope ?? scope) : scope,
    limit: isOfUser(scope) ? name : undefined,
    until: violation && endOf(violation, now),
    reserved: violation?.reserved === true,
    higherShareHelps: scope === 'grant' && atFullShare.allowed && (grant.surplus || mostAllowance > allowanceNow),
  };
}

function violationsOf(decision: Decision | undefined): readonly Violation[] {
  return decision?.allowed === false ? decision.violations : [];
}

/** Nobody knows when running calls will end. */
function endOf({ limit, waitMs, reserved }: Violation, now: number): number | undefined {
  return reserved || limit.period.kind === 'concurrent' || waitMs === Infinity ? undefined : now + waitMs;
}
