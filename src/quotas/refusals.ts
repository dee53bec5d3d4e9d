// Why an agent is refused. Its latest refused call is judged again by the engine's own rules, so no cost is guessed.

import { scopeOfTable } from '../counters/counters.ts';
import type { Engine } from '../engine/engine.ts';
import type { ActiveLoop } from '../history/events/types.ts';
import { firstPassing } from '../model/bisect.ts';
import type { Decision, Violation } from '../model/decision.ts';
import { allowanceOf, OVERHEAD_UNIT, type Period, type Scope, WHOLE } from '../model/limit.ts';
import { isLasting } from '../model/period.ts';
import type { User } from '../policy/caller.ts';
import { type Amounts, amountOf, amountsOf } from '../policy/cost.ts';
import { formatPercent, type Percent, percentSchema } from '../policy/values.ts';
import { LOOP_REST_MS } from '../settings/events/store.ts';
import type { RefusedCall } from '../settings/rows.ts';
import type { BarredReason } from '../users/caller-checks.ts';
import type { UserRecord } from '../users/record.ts';
import { DryRun, type TrialCall, type TrialGrant } from './dry-run.ts';

/** The limit that stands in an agent's way. Of several, it is the one with the longest wait. */
export interface GrantRefusal {
  /** As in a decision. A call that is `too-costly` never passes, however long it waits. */
  readonly reason: 'exhausted' | 'too-costly';
  /** Whose use fills the limit. */
  readonly scope: Scope;
  /** The limit that refuses. */
  readonly limit: RefusingLimit;
  /** Whose pool it is: the operator's name, or the tenant. Agents with no verified operator share a pool with no name. */
  readonly owner?: string | undefined;
  /** What the refused call asked for. Absent if no call has been refused since one last passed. */
  readonly cost?: Amounts | undefined;
  /** When the refusals began, in Unix milliseconds. Absent if they have yet to begin. */
  readonly since?: number | undefined;
  /** When the call passes, if nobody else calls. Absent if it never does, if running calls decide, or if `intermittent`. */
  readonly until?: number | undefined;
  /** Set if the agent keeps retrying, and gets a call through whenever units expire. This is what last refused it. */
  readonly intermittent?: true | undefined;
  /** What would let the call pass. */
  readonly remedy: Remedy;
}

export interface RefusingLimit {
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** What the limit counts. It is `(overhead)` for the policy's `overhead`. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** The limit's whole size. Do not show a user the size of a limit that spans users. */
  readonly size: number;
}

/** What would help. */
export type Remedy =
  /** A rolling limit frees units as they expire. */
  | { readonly kind: 'wait' }
  /**
   * The lowest share, in whole percent or at the operator's cap, at which the call passes now. With `thenWait`, no share
   * does that, and this one only makes the wait short, or lets a call that is too costly fit some day.
   */
  | { readonly kind: 'share'; readonly share: Percent; readonly thenWait?: true | undefined }
  /** A budget is spent: only a higher limit or a top-up helps before it resets. */
  | { readonly kind: 'limit' }
  /** The call can never fit. */
  | { readonly kind: 'smaller-call' }
  /** Running calls have the slots, or have reserved what is left. */
  | { readonly kind: 'running-calls' }
  /** Nothing: the limit has room, but that is kept for quieter agents, users or tenants. */
  | { readonly kind: 'kept' };

const PERCENT = WHOLE / 100;
/** How long a call is held up, in rising order. */
const [NONE, SHORT, LONG, NEVER] = [0, 1, 2, 3];

/** What is needed here of a `GrantUsage`. */
interface ListedGrant extends Omit<TrialGrant, 'share'> {
  readonly share: Percent;
  readonly maxShare: Percent;
  readonly barred: BarredReason | undefined;
  readonly lastSeen: number | undefined;
}

interface AgentTrial extends TrialCall {
  readonly grant: TrialGrant;
}

/** What is in the way of which call. */
interface Obstacle extends Pick<GrantRefusal, 'cost' | 'since' | 'intermittent'> {
  readonly trial: AgentTrial;
  readonly violation: Violation;
}

/** By agent. `user` names the plan. While the counter store is away, nothing is claimed. */
export async function refusalsOf(
  user: User,
  grants: readonly ListedGrant[],
  account: UserRecord,
  engine: Engine,
): Promise<Map<string, GrantRefusal>> {
  const refusals = new Map<string, GrantRefusal>();
  const judged = grants.filter(({ barred }) => !barred);
  if (engine.policy.shadow || judged.length === 0) return refusals;
  const loops = await loopsOf(account, judged, engine);
  const run = new DryRun(user, engine);
  const outage = await run.read(judged.map((grant) => trialOf(grant, {})));
  if (outage) return refusals;

  for (const grant of judged) {
    const refused = account.find(grant.agent)?.refusedCall;
    const loop = loops.find(({ agent }) => agent === grant.agent);
    const obstacle =
      (refused && judgedAgain(run, grant, refused)) ??
      spentBudget(run, grant) ??
      (loop && lastInLoop(run, grant, loop, refused));
    if (obstacle) refusals.set(grant.agent, refusalOf(run, user, grant, obstacle));
  }
  return refusals;
}

async function loopsOf(
  account: UserRecord,
  grants: readonly ListedGrant[],
  { context }: Engine,
): Promise<ActiveLoop[]> {
  if (grants.every(({ lastSeen = 0 }) => lastSeen <= context.now() - LOOP_REST_MS)) return [];
  // Without the settings store, only the refusals that stand at this moment are told.
  const loops = await context.notifier.loops({ user: account.user }).catch(() => []);
  return loops.filter((loop) => loop.tenant === account.tenant && isAgainstLimit(loop));
}

/** A paused or waiting agent is told of no time to wait, so even its slow retries add up to a loop. */
export function isAgainstLimit({ refusal: { reason } }: ActiveLoop): boolean {
  return reason === 'exhausted' || reason === 'too-costly';
}

function trialOf({ agent, operator, surplus, share }: ListedGrant, request: TrialCall['request']): AgentTrial {
  return { grant: { agent, operator, surplus, share: percentSchema.parse(share) }, request };
}

function judgedAgain(run: DryRun, grant: ListedGrant, refused: RefusedCall): Obstacle | undefined {
  const trial = trialOf(grant, refused);
  const [violation] = violationsOf(run.judge(trial));
  return violation && { trial, violation, cost: amountsOf(refused.cost), since: refused.since };
}

/** For the least call in the units that the agent draws on. A rate that is full for a moment is no news. */
function spentBudget(run: DryRun, grant: ListedGrant): Obstacle | undefined {
  const cost = Object.fromEntries(run.drawnOn(trialOf(grant, {})).map(({ unit }) => [unit, 1]));
  const trial = trialOf(grant, { cost, isHold: false });
  const violations = violationsOf(run.judge(trial));
  const isSpent = violations.some((violation) => delayOf(violation) >= LONG);
  return isSpent ? { trial, violation: violations[0] as Violation } : undefined;
}

function lastInLoop(run: DryRun, grant: ListedGrant, loop: ActiveLoop, refused?: RefusedCall): Obstacle | undefined {
  const { scope, limit: name } = loop.refusal;
  const trial = trialOf(grant, refused ?? { reports: [] });
  const { limits, shared } = run.callOf({ ...trial, request: { overhead: 1 } });
  const pools = shared.filter(({ table }) => scopeOfTable(table) === scope).map(({ limit }) => limit);
  const limit = [...pools.reverse(), ...limits.limits].find((one) => one.name === name && !one.tallyOf);
  // No units expire within a budget's period, so room under one means that it was raised.
  if (limit === undefined || limit.period.kind === 'calendar' || loop.refusal.reason === 'too-costly') return undefined;
  const violation = { scope, limit, waitMs: 0 };
  return { trial, violation, cost: refused && amountsOf(refused.cost), since: loop.sinceMs, intermittent: true };
}

function refusalOf(run: DryRun, { tenant }: User, grant: ListedGrant, obstacle: Obstacle): GrantRefusal {
  const { trial, violation, ...history } = obstacle;
  const { scope, waitMs } = violation;
  // A tenant's fair share of a service limit changes from second to second, so the whole limit is named.
  const pool = run
    .callOf(trial)
    .shared.findLast(({ table, limit }) => table === scope && limit.key === violation.limit.key);
  const { name, unit, period, size } = pool?.limit ?? violation.limit;
  const until = obstacle.intermittent ? undefined : passesAt(violation, run.now);
  return {
    reason: waitMs === Infinity ? 'too-costly' : 'exhausted',
    scope,
    limit: { name, unit, period: { ...period }, size },
    ...(scope === 'operator' && pool?.owner && { owner: pool.owner }),
    ...(scope === 'tenant' && { owner: tenant }),
    ...history,
    ...(until !== undefined && { until }),
    remedy: remedyFor(run, grant, obstacle),
  };
}

function remedyFor(run: DryRun, grant: ListedGrant, { trial, violation, intermittent }: Obstacle): Remedy {
  const { scope, limit, waitMs } = violation;
  const { unit, period } = limit;
  if (waitMs !== Infinity && violation.reserved) return { kind: 'running-calls' };
  const byShare = scope === 'grant' && unit !== OVERHEAD_UNIT && higherShare(run, grant, trial, violation);
  if (byShare) return byShare;
  if (waitMs === Infinity) return { kind: limit.isPrepaid ? 'limit' : 'smaller-call' };
  if (waitsForRunningCalls(violation)) return { kind: 'running-calls' };
  const units = Math.max(1, amountOf(trial.request.cost ?? 1, unit) ?? 0);
  if (scope !== 'grant' && !intermittent && units <= run.freeUnder(trial, violation)) return { kind: 'kept' };
  return { kind: period.kind === 'calendar' ? 'limit' : 'wait' };
}

function higherShare(run: DryRun, listed: ListedGrant, trial: AgentTrial, violation: Violation): Remedy | undefined {
  const cap = percentSchema.parse(listed.maxShare);
  // Any share that the user sets gives a surplus agent an allowance of its own.
  const allowance = listed.surplus ? 0 : allowanceOf(violation.limit, Math.min(trial.grant.share, cap));
  const shareAt = (percent: number): number => Math.min(cap, percent * PERCENT);
  const delayAt = (percent: number): number => {
    const grant = { ...trial.grant, surplus: false, share: shareAt(percent) };
    if (allowanceOf(violation.limit, grant.share) <= allowance) return NEVER;
    return Math.max(NONE, ...violationsOf(run.judge({ ...trial, grant })).map(delayOf));
  };
  const least = delayAt(100);
  if (least >= delayOf(violation)) return undefined;
  const share = formatPercent(shareAt(firstPassing(0, 100, (percent) => delayAt(percent) <= least)));
  return { kind: 'share', share, ...(least > NONE && { thenWait: true }) };
}

function delayOf({ limit, waitMs, reserved }: Violation): number {
  if (waitMs === Infinity) return NEVER;
  return isLasting(limit.period) && !reserved ? LONG : SHORT;
}

/** In Unix milliseconds, unless the call never passes. Nobody knows when running calls will end, either. */
export function passesAt(violation: Violation, now: number): number | undefined {
  return violation.waitMs === Infinity || waitsForRunningCalls(violation) ? undefined : now + violation.waitMs;
}

function waitsForRunningCalls({ limit, reserved }: Violation): boolean {
  return reserved === true || limit.period.kind === 'concurrent';
}

function violationsOf(decision: Decision): readonly Violation[] {
  return decision.allowed ? [] : decision.violations;
}
