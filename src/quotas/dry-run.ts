// Judges calls by the engine's own rules, and counts nothing.

import { type Call, type OwnerView, type StateOwner, scopeOfTable, type Table } from '../counters/counters.ts';
import { admittedUse, dryRunOf, ownersOf, RECENT_MS } from '../counters/views.ts';
import { type Request, requestOf } from '../engine/calls.ts';
import { type CallCredit, creditOfCall } from '../engine/credit.ts';
import { decisionOf } from '../engine/decision.ts';
import type { Engine } from '../engine/engine.ts';
import type { Decision, Violation } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import type { BasisPoints, Limit } from '../model/limit.ts';
import { type Caller, type User, userKey } from '../policy/caller.ts';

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
  const run = new DryRun(user, engine);
  const outage = await run.read(trials);
  if (outage) throw outage;
  return trials.map((trial) => run.judge(trial));
}

/** The counters that bear on one user's calls, at one moment. Pauses and blocks are not looked at. */
export class DryRun {
  /** When the counters were read. */
  now: number;
  readonly #user: User;
  readonly #engine: Engine;
  readonly #views = new Map<string, OwnerView>();

  constructor(user: User, engine: Engine) {
    this.#user = user;
    this.#engine = engine;
    this.now = engine.context.counters.now();
  }

  /** Reads what is needed for any call by the callers of `trials`. Resolves to an error if the store is away. */
  async read(trials: readonly TrialCall[]): Promise<Error | undefined> {
    const { counters } = this.#engine.context;
    const owners = new Map(trials.flatMap((trial) => ownersOf(this.callOf(trial))).map((one) => [idOf(one), one]));
    // Whoever asks has just read the user's own counters, but not those of limits that span users.
    const { views, outage } = await counters.read([...owners.values()], owners.size > 1 ? {} : { maxAgeMs: RECENT_MS });
    for (const [i, id] of [...owners.keys()].entries()) this.#views.set(id, views[i] as OwnerView);
    this.now = counters.now();
    // A call would first give each ledger its present terms.
    for (const { state, ...owner } of trials.flatMap((trial) => this.#creditOf(trial).owners))
      this.#views.set(idOf(owner), { ...this.#viewOf(owner), state });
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

  callOf(trial: TrialCall): Call {
    const { grant, request } = trial;
    const engine = this.#engine;
    const key = userKey(this.#user);
    return engine.callOf(
      this.#callerOf(grant),
      { ...requestOf(undefined, true, engine.policy.units), ...request },
      this.#creditOf(trial).compiled,
      key,
      engine.context.counters.open(key),
      grant && holderOf(grant),
    );
  }

  #callerOf(grant: TrialGrant | undefined): Caller {
    return { ...this.#user, ...(grant ? { agent: grant.agent, operator: grant.operator ?? null } : { person: true }) };
  }

  #creditOf({ grant }: TrialCall): CallCredit {
    const compiled = this.#engine.compiler.compile(this.#callerOf(grant), grant);
    const payer = { user: userKey(this.#user), renewsOn: this.#user.renewsOn };
    const known = { peek: (table: Table, owner: string): OwnerView => this.#viewOf({ table, owner }) };
    return creditOfCall(compiled, payer, known, this.now);
  }

  #viewOf(owner: StateOwner): OwnerView {
    return this.#views.get(idOf(owner)) ?? this.#engine.context.counters.peek(owner.table, owner.owner);
  }
}

function idOf({ table, owner }: StateOwner): string {
  return `${table} ${owner}`;
}
