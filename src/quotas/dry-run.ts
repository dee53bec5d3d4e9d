import type { Counters } from '../counters/counters.ts';
import { dryRunOf, ownersOf, RECENT_MS } from '../counters/views.ts';
import type { ResolvedCaller } from '../engine/calls.ts';
import type { Decider } from '../engine/decider.ts';
import { decisionOf } from '../engine/decision.ts';
import { resolveAgent, resolveWithoutGrant } from '../engine/resolve.ts';
import type { Decision } from '../model/decision.ts';
import type { BasisPoints } from '../model/limit.ts';
import type { User } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import { operatorOf, planOf } from '../policy/policy.ts';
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
export async function dryRun(
  user: User,
  trials: readonly TrialCall[],
  decider: Decider,
  counters: Counters,
): Promise<Decision[]> {
  if (trials.length === 0) return [];
  const { policy, adjusted } = decider;
  const named = planOf(policy, user.plan);
  const renewsOn = user.renewsOn ?? (await renewalDayForTopUps(user, named, decider, counters));
  const person = resolveWithoutGrant({ ...user, renewsOn, person: true }, named, undefined, adjusted);
  const asAgent = (grant: TrialGrant): ResolvedCaller => {
    const { agent, operator = null } = grant;
    const caller = { ...user, renewsOn, agent };
    return resolveAgent(
      caller,
      { key: person.user },
      grant,
      person.plan,
      operatorOf(policy, agent, operator),
      adjusted,
    );
  };
  const calls = trials.map(({ grant, cost, reports }) =>
    decider.calls.callOf(grant ? asAgent(grant) : person, { cost, reports, isHold: true, overhead: 0, slots: 1 }),
  );
  const owners = calls.map(ownersOf);
  const { views, outage } = await counters.read(owners.flat(), { maxAgeMs: RECENT_MS });
  if (outage) throw outage;
  const [left, now] = [[...views], counters.now()];
  return calls.map((call, i) => decisionOf(dryRunOf(call, left.splice(0, owners[i]?.length), now)));
}
