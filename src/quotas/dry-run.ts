import { dryRunOf, ownersOf, RECENT_MS } from '../counters/views.ts';
import { requestOf } from '../engine/calls.ts';
import { decisionOf } from '../engine/decision.ts';
import type { Engine } from '../engine/engine.ts';
import type { Decision } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import type { BasisPoints } from '../model/limit.ts';
import { type User, userKey } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import { planOf } from '../policy/policy.ts';
import { renewalDayForTopUps } from './usage.ts';

/** A hold that is judged, but not made. */
export interface TrialCall {
  /** Without it, the person calls. */
  readonly grant?: TrialGrant;
  readonly cost: Cost;
  /** As in `ChargeOptions`. */
  readonly reports?: readonly string[] | undefined;
}

/** It need not be what the user has set, so a trial can show what another share would change. */
export interface TrialGrant {
  readonly agent: string;
  readonly operator: string | undefined;
  readonly surplus: boolean;
  readonly share: BasisPoints;
}

/** What the limits would say to each of a user's calls, if it were the next. Pauses and blocks are not looked at. */
export async function dryRun(user: User, trials: readonly TrialCall[], engine: Engine): Promise<Decision[]> {
  if (trials.length === 0) return [];
  const { policy, compiler } = engine;
  const { counters } = engine.context;
  const renewsOn = user.renewsOn ?? (await renewalDayForTopUps(user, planOf(policy, user.plan), engine, counters));
  const key = userKey(user);
  const calls = trials.map(({ grant, cost, reports }) => {
    const who = grant ? { agent: grant.agent, operator: grant.operator ?? null } : { person: true as const };
    const caller = { ...user, renewsOn, ...who };
    const request = { ...requestOf(undefined, true, policy.units), cost, reports };
    return engine.callOf(
      caller,
      request,
      compiler.compile(caller, grant),
      key,
      counters.open(key),
      grant && holderOf(grant),
    );
  });
  const owners = calls.map(ownersOf);
  const { views, outage } = await counters.read(owners.flat(), { maxAgeMs: RECENT_MS });
  if (outage) throw outage;
  const [left, now] = [[...views], counters.now()];
  return calls.map((call, i) => decisionOf(dryRunOf(call, left.splice(0, owners[i]?.length), now)));
}
