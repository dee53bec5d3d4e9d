import type { Counters, OwnerView } from '../counters/counters.ts';
import { appliesInShadow } from '../engine/decision.ts';
import type { Engine } from '../engine/engine.ts';
import { allowanceOf, type Period } from '../model/limit.ts';
import { periodAround } from '../model/renewal.ts';
import { type PoolUse, useOf } from '../model/use.ts';
import type { Block, Override, TopUp } from '../policy/adjustment.ts';
import { type Grant, type User, userKey } from '../policy/caller.ts';
import { operatorOf, type Plan, type Policy, planOf } from '../policy/policy.ts';
import { formatPercent, type Percent } from '../policy/values.ts';
import { shownTopUp } from '../settings/adjustments/store.ts';
import type { LastRefusal } from '../settings/rows.ts';
import { type CreditFigures, creditFigures, periodsOfUser, withCredit } from '../users/adjustments/credit.ts';
import { type BarredReason, refusalOfGrant } from '../users/caller-checks.ts';
import { type SettingChange, shareOf } from '../users/choices.ts';
import { reservationOf } from '../users/compiler.ts';
import { classifyNewGrant } from '../users/new-grants.ts';
import type { UserRecord } from '../users/record.ts';
import type { Settings } from '../users/settings.ts';
import { type GrantRefusal, refusalsOf } from './refusals.ts';

/** A user's settings, and who holds how much of their quota now. */
export interface Usage {
  /** The plan that these figures follow, or undefined for the policy's own limits. */
  readonly plan: string | undefined;
  /** The share that an agent gets when it first appears. At 0%, each new one waits for approval. */
  readonly defaultShare: Percent;
  /** Whether the user chose `defaultShare`, rather than the plan. */
  readonly defaultShareChosen: boolean;
  /** So many agents have appeared in a day that any further one is refused until the user gives it a share. */
  readonly tooManyNewAgents: boolean;
  /** Each of the user's limits, in the policy's order. */
  readonly limits: readonly LimitUsage[];
  /** Every agent that is known or holds units, in order of id, but for those that are revoked. */
  readonly grants: readonly GrantUsage[];
  /** The override that `plan` and `limits` follow: the user's, or else the tenant's if that names a plan. */
  readonly override?: Override;
  /** The top-ups that have something left, if any, newest first. */
  readonly topUps?: readonly TopUp[];
  /** The block of the user, or of the user's tenant. */
  readonly block?: Block;
}

/** How much of one of a user's limits is used. */
export interface LimitUsage extends CreditFigures {
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** What the limit counts: `requests`, `microusd` for money, or a unit of your own. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** Only for a budget: when its present period ends, in Unix milliseconds. */
  readonly resetsAt?: number;
  /** Whether it only reports what it would refuse. */
  readonly shadow: boolean;
  /** Its size, with any override and credit. */
  readonly limit: number;
  /** How much of `limit` is kept for the person. */
  readonly reserve: number;
  /** `person` plus `agents`. */
  readonly used: number;
  /** What the person has used. */
  readonly person: number;
  /** What all of the user's agents have used. */
  readonly agents: number;
  /** What running calls have reserved with `upTo`, if anything. It is no part of `used`. */
  readonly reserved?: number;
}

/** One agent's settings and use. */
export interface GrantUsage {
  /** The agent's id. */
  readonly agent: string;
  /** The most of each of the user's limits that it may use. */
  readonly share: Percent;
  /** Whether the user chose `share`, rather than a default. */
  readonly shareChosen: boolean;
  /** Its operator's cap. A higher `share` gives no more than this. */
  readonly maxShare: Percent;
  /** Whether it is paused, whatever its `share`. */
  readonly paused: boolean;
  /** It came under a default share of 0%, and waits for the user to give it one. */
  readonly pending: boolean;
  /** The reason with which all of its calls are refused, if they are. */
  readonly barred: BarredReason | undefined;
  /** Present if a limit would refuse its next call. */
  readonly refusal?: GrantRefusal;
  /** The limit that last refused it, even if its calls have passed since. */
  readonly lastRefusal?: LastRefusal;
  /** Whether it shares one allowance with other new agents. */
  readonly surplus: boolean;
  /** The user's name for it. */
  readonly nickname: string | undefined;
  /** What the agent last called itself. */
  readonly name: string | undefined;
  /** Its verified operator, at its last call. */
  readonly operator: string | undefined;
  /** When it joined the list, in Unix milliseconds. */
  readonly firstSeen: number | undefined;
  /** When it last called, in Unix milliseconds. */
  readonly lastSeen: number | undefined;
  /** In the order of `Usage.limits`. */
  readonly limits: readonly GrantLimitUsage[];
}

export interface GrantLimitUsage {
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** The agent's allowance. */
  readonly limit: number;
  /** What counts against that allowance. For a surplus agent, this includes what the others that share it hold. */
  readonly used: number;
  /** Only for a surplus agent: how much of `used` is its own. */
  readonly own?: number;
  /** What its running calls have reserved with `upTo`, if anything. It is no part of `used`. */
  readonly reserved?: number;
}

export interface UsageSources {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly now: () => number;
}

export async function readUsage(user: User, engine: Engine, sources: UsageSources): Promise<Usage> {
  const { usage, account, resolved } = await readUsageAndPlan(user, engine, sources);
  const refusals = await refusalsOf(resolved, usage.grants, account, engine);
  const grants = usage.grants.map((grant) => {
    const refusal = refusals.get(grant.agent);
    return refusal ? { ...grant, refusal } : grant;
  });
  return { ...usage, grants };
}

/** The change that revokes a grant, if the user's list has it. */
export async function revocationOf(
  grant: Grant,
  engine: Engine,
  sources: UsageSources,
): Promise<(SettingChange & { kind: 'revoke' }) | undefined> {
  const { usage, plan } = await readUsageAndPlan(grant, engine, sources);
  const listed = usage.grants.find(({ agent }) => agent === grant.agent);
  return listed && { kind: 'revoke', agent: listed.agent, planShare: plan.agentShare, surplus: listed.surplus };
}

async function readUsageAndPlan(
  user: User,
  engine: Engine,
  { counters, settings, now }: UsageSources,
): Promise<{ usage: Usage; plan: Plan; account: UserRecord; resolved: User }> {
  const { policy } = engine;
  const [account, named = policy.defaultPlan] = await Promise.all([
    settings.read(user),
    user.plan === undefined ? planLastSeen(policy, user, settings) : planOf(policy, user.plan),
    settings.catchUp(),
  ]);
  const resolved = { ...user, plan: named.name };
  const { owner: base = named, override, topUps } = engine.adjusted.adjustUser(resolved, named) ?? {};
  counters.noteSpelling?.(user);
  const { views } = await counters.read([{ table: 'user', owner: userKey(user) }]);
  const [{ state }, at] = [views[0] as OwnerView, counters.now()];
  const credit = withCredit(base, topUps, state, periodsOfUser(base.limits, state, user.renewsOn, at), at);
  const plan = { ...base, limits: credit.limits };
  const pools = [...plan.limits, ...plan.limits.map(reservationOf)].map((limit) => useOf(state, limit, at));
  const block = engine.adjusted.blockOfUser(user);
  const usage = usageOf(engine, plan, pools, account, user, now());
  const limits = usage.limits.map((limit, i) => ({ ...limit, ...creditFigures(base.limits, credit, i) }));
  const unspent = [...(topUps?.leftOfEach(credit.state.credit, at) ?? [])].reverse();
  const adjustments = {
    ...(override && { override }),
    ...(unspent.length > 0 && { topUps: unspent.map(([topUp, left]) => ({ ...shownTopUp(topUp), left })) }),
    ...(block && { block }),
  };
  return { usage: { ...usage, limits, ...structuredClone(adjustments) }, plan, account, resolved };
}

/** `pools` are those of the plan's limits in order, and then those of what is reserved under each. */
function usageOf(
  { policy, adjusted }: Engine,
  plan: Plan,
  pools: readonly PoolUse[],
  account: UserRecord,
  user: User,
  now: number,
): Usage {
  const userBlock = adjusted.blockOfUser(user);
  const reservedPools = pools.slice(plan.limits.length);
  const known = new Map(account.grants.map((grant) => [grant.agent, grant]));
  const holders = pools.flatMap((pool) => [...pool.grants.keys(), ...pool.portions.keys()]);
  const grants = [...new Set([...known.keys(), ...holders])].sort().map((agent): GrantUsage => {
    const grant = known.get(agent);
    const share = shareOf(grant ?? {}, plan.agentShare);
    const operator = operatorOf(policy, agent, grant?.operator ?? null);
    const { maxShare } = operator;
    const block = userBlock ?? adjusted.blockOfClient(agent, grant?.operator);
    const refused = refusalOfGrant(block, grant ?? {}, plan, operator);
    const isBarred = refused !== undefined && (!policy.shadow || appliesInShadow(refused));
    // Another process may have admitted an agent that it has yet to store.
    const surplus = grant?.surplus ?? pools.some(({ portions }) => portions.has(agent));
    const limits = plan.limits.map((limit, index) => {
      const allowance = allowanceOf(limit, Math.min(share, maxShare));
      const use = useBy(agent, surplus, pools[index] as PoolUse);
      const reserved = heldBy(agent, reservedPools[index] as PoolUse);
      return { name: limit.name, limit: allowance, ...use, ...ifReserved(reserved, allowance - use.used) };
    });
    const { paused = false, nickname, name, firstSeen, lastSeen } = grant ?? {};
    const shareChosen = grant?.share !== undefined;
    const state = { share: formatPercent(share), shareChosen, paused, pending: share === 0 && !shareChosen, surplus };
    return {
      agent,
      ...state,
      barred: isBarred ? (refused.reason as BarredReason) : undefined,
      maxShare: formatPercent(maxShare),
      nickname,
      name,
      operator: grant?.operator,
      firstSeen,
      lastSeen,
      ...(grant?.lastRefusal && { lastRefusal: structuredClone(grant.lastRefusal) }),
      limits,
    };
  });
  const defaultShare = formatPercent(account.defaultShare ?? plan.agentShare);
  const defaultShareChosen = account.defaultShare !== undefined;
  const tooManyNewAgents = classifyNewGrant(account.grants, now) === 'refused';
  const limits = plan.limits.map(({ name, unit, period, size, ceiling, shadow }, index): LimitUsage => {
    const pool = pools[index] as PoolUse;
    const [person, agents] = [pool.person, heldByAgents(pool)];
    const byAgents = grants.reduce((sum, grant) => sum + (grant.limits[index]?.reserved ?? 0), 0);
    const reserved = (reservedPools[index] as PoolUse).person + Math.min(byAgents, Math.max(0, ceiling - agents));
    const use = { used: person + agents, person, agents, ...ifReserved(reserved, size - person - agents) };
    const end = period.kind === 'calendar' && {
      resetsAt: periodAround(period, pool.lastEnd, user.renewsOn ?? pool.hiddenDay, now).endsAt,
    };
    return {
      name,
      unit,
      period,
      ...end,
      shadow: shadow || policy.shadow,
      limit: size,
      reserve: size - ceiling,
      ...use,
    };
  });
  const listed = grants.filter(({ agent }) => !known.get(agent)?.revoked);
  return { plan: plan.name, defaultShare, defaultShareChosen, tooManyNewAgents, limits, grants: listed };
}

function heldByAgents({ grants, surplus }: PoolUse): number {
  return [...grants.values()].reduce((sum, units) => sum + units, surplus);
}

function heldBy(agent: string, { grants, portions }: PoolUse): number {
  return (grants.get(agent) ?? 0) + (portions.get(agent) ?? 0);
}

/** A call reserves its whole bound, which may be far more than is left. */
function ifReserved(units: number, left: number): { readonly reserved?: number } {
  const reserved = Math.min(units, left);
  return reserved > 0 ? { reserved } : {};
}

function useBy(agent: string, isSurplus: boolean, pool: PoolUse): Pick<GrantLimitUsage, 'used' | 'own'> {
  const own = heldBy(agent, pool);
  return isSurplus ? { used: Math.max(own, pool.surplus), own } : { used: own };
}

/** For when nobody says which plan a user is on. A plan that the policy no longer has gives way to the default. */
export async function planLastSeen(policy: Policy, user: User, settings: Settings): Promise<Plan | undefined> {
  const latest = policy.plans.size > 0 ? await settings.latestPlan(user) : undefined;
  return latest && (policy.plans.get(latest.plan ?? '') ?? policy.defaultPlan);
}
