// Judges calls by the engine's own rules, and counts nothing.

import { type Call, type Counters, type OwnerView, type StateOwner, scopeOfTable } from '../counters/counters.ts';
import { admittedUse, dryRunOf, ownersOf, RECENT_MS, readUse } from '../counters/views.ts';
import { type Request, requestOf } from '../engine/calls.ts';
import { decisionOf } from '../engine/decision.ts';
import type { Engine } from '../engine/engine.ts';
import type { Decision, Violation } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import type { BasisPoints, Limit } from '../model/limit.ts';
import { dayOfMonth } from '../model/period.ts';
import { renews } from '../model/renewal.ts';
import { type User, userKey } from '../policy/caller.ts';
import { type Plan, planOf } from '../policy/policy.ts';

/** A call that is judged, but not made. */
export interface TrialCall {
  /** Without it, the person calls. */
  readonly grant?: TrialGrant;
  /** What it leaves out is as in a hold with no options. */
  readonly request: Partial<Request>;
}

/** It need not be what the user has set, so a trial can show what another share would change. */
export interface TrialGrant {
  readonly agent: string;
  readonly operator: string | undefined;
  readonly surplus: boolean;
  readonly share: BasisPoints;
}

/** What the limits would say to each of a user's calls, if it were the next. */
export async function dryRun(user: User, trials: readonly TrialCall[], engine: Engine): Promise<Decision[]> {
  const { counters } = engine.context;
  const plan = planOf(engine.policy, user.plan);
  const renewsOn = user.renewsOn ?? (await renewalDayForTopUps(user, plan, engine, counters));
  const run = new DryRun({ ...user, renewsOn }, engine);
  const outage = await run.read(trials);
  if (outage) throw outage;
  return trials.map((trial) => run.judge(trial));
}

/** The counters that bear on one user's calls, at one moment. Pauses and blocks are not looked at. */
export class DryRun {
  /** When the counters were read. */
  now = 0;
  readonly #user: User;
  readonly #engine: Engine;
  readonly #views = new Map<string, OwnerView>();

  constructor(user: User, engine: Engine) {
    this.#user = user;
    this.#engine = engine;
  }

  /** Reads what is needed for any call by the callers of `trials`. Resolves to an error if the store is away. */
  async read(trials: readonly TrialCall[]): Promise<Error | undefined> {
    const { counters } = this.#engine.context;
    const owners = new Map(trials.flatMap((trial) => ownersOf(this.callOf(trial))).map((one) => [idOf(one), one]));
    // Whoever asks has just read the user's own counters, but not those of limits that span users.
    const { views, outage } = await counters.read([...owners.values()], owners.size > 1 ? {} : { maxAgeMs: RECENT_MS });
    for (const [i, id] of [...owners.keys()].entries()) this.#views.set(id, views[i] as OwnerView);
    this.now = counters.now();
    return outage;
  }

  judge(trial: TrialCall): Decision {
    const call = this.callOf(trial);
    const views = ownersOf(call).map((owner) => this.#viewOf(owner));
    return decisionOf(dryRunOf(call, views, this.now));
  }

  /** The limits under which the caller holds something. Its part of one that spans users is counted in a tally. */
  drawnOn(trial: TrialCall): Limit[] {
    const { limits, holder, user } = this.callOf(trial);
    const { state } = this.#viewOf({ table: 'user', owner: user });
    const row = state.findRow(holder);
    return limits.limits.filter(({ key }) => state.heldAt(state.findPool(key), row, this.now) > 0);
  }

  /** What agents could still take of a limit together, if no rule kept part of it for the quieter ones. */
  freeUnder(trial: TrialCall, { scope, limit }: Pick<Violation, 'scope' | 'limit'>): number {
    const call = this.callOf(trial);
    // The service's own limit comes after the tenant's fair share of it.
    const shared = call.shared.findLast((one) => scopeOfTable(one.table) === scope && one.limit.key === limit.key);
    const view = this.#viewOf(shared ?? { table: 'user', owner: call.user });
    const { used, agents } = admittedUse(view, undefined, limit.key, this.now);
    const { size, ceiling } = shared?.limit ?? limit;
    return Math.max(0, Math.min(ceiling - agents, size - used));
  }

  callOf({ grant, request }: TrialCall): Call {
    const engine = this.#engine;
    const who = grant ? { agent: grant.agent, operator: grant.operator ?? null } : { person: true as const };
    const caller = { ...this.#user, ...who };
    const key = userKey(caller);
    return engine.callOf(
      caller,
      { ...requestOf(undefined, true, engine.policy.units), ...request },
      engine.compiler.compile(caller, grant),
      key,
      engine.context.counters.open(key),
      grant && holderOf(grant),
    );
  }

  #viewOf(owner: StateOwner): OwnerView {
    return this.#views.get(idOf(owner)) as OwnerView;
  }
}

function idOf({ table, owner }: StateOwner): string {
  return `${table} ${owner}`;
}

/** A top-up from before the user's first call of a month ends on the day that the call named, which only its use tells. */
export async function renewalDayForTopUps(
  user: User,
  named: Plan,
  { adjusted }: Engine,
  counters: Counters,
): Promise<number | undefined> {
  const month = adjusted.adjustUser(user, named)?.owner.limits.find(renews);
  if (month?.period.kind !== 'calendar') return undefined;
  const [pool] = await readUse(counters, userKey(user), [month]);
  return pool?.lastEnd ? (pool.hiddenDay ?? dayOfMonth(month.period, pool.lastEnd)) : undefined;
}
