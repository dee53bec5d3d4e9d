// When a user has too many new agents in a day, the rest are surplus agents, and share one allowance. A surplus agent's
// portion is what it has itself used of that allowance.
//
// An agent can move between that allowance and a share of its own. No units move with it. Instead its portion and its own
// use both count against whichever allowance it has now. So a move hands out no fresh quota, and charges for nobody
// else's calls.

import { agentOf, holderOf, isSurplusCaller, portionOf } from './holders.ts';
import { ABSENT, type Holder, OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';

/**
 * The user's state as the rules must read it to judge this holder's call. That is `state` itself, unless the
 * agent is or was surplus. Never change the result, and do not keep it past a change of `state`.
 */
export function asSeenBy(state: OwnerState, holder: Holder): OwnerState {
  if (holder === undefined) return state;
  return isSurplusCaller(holder) || state.portions?.has(agentOf(holder)) ? new AgentView(state, holder) : state;
}

/** What the caller itself holds, with none of what other surplus agents hold of an allowance that it shares. */
export function heldByCallerAlone(state: OwnerState, pool: Pool, holder: Holder, now: number): number {
  if (holder === undefined) return state.heldAt(pool, PERSON, now);
  const agent = agentOf(holder);
  const own = state.findRow(holderOf({ agent, surplus: false }));
  return state.heldAt(pool, own, now) + state.heldAt(pool, state.portions?.get(agent) ?? ABSENT, now);
}

/** Adds a surplus agent's units to its portion, or takes them off if they are negative. It may renumber the rows. */
export function countPortion(
  state: OwnerState,
  pool: Pool,
  holder: string,
  units: number,
  expiresAt: number,
  bucketMs: number,
  now: number,
): void {
  if (units === 0 || expiresAt <= now) return;
  const agent = agentOf(holder);
  const row = state.portions?.get(agent) ?? (units > 0 ? state.openRow(portionOf(agent), now) : ABSENT);
  if (row !== ABSENT) state.add(pool, row, units, expiresAt, bucketMs, now);
}

/** In this view the caller's row holds all that counts against its allowance. */
class AgentView extends OwnerState {
  /** The row that the rules judge: the agent's own, or that of all surplus agents. */
  private readonly judged: Row;
  private readonly own: Row;
  private readonly portion: Row;

  constructor(state: OwnerState, holder: string) {
    super();
    this.shareCountersOf(state);
    const agent = agentOf(holder);
    this.judged = state.findRow(holder);
    this.own = isSurplusCaller(holder) ? state.findRow(holderOf({ agent, surplus: false })) : this.judged;
    this.portion = state.portions?.get(agent) ?? ABSENT;
  }

  override heldAt(pool: Pool, row: Row, at: number): number {
    const held = super.heldAt(pool, row, at);
    if (row !== this.judged) return held;
    return Math.max(held, super.heldAt(pool, this.own, at) + super.heldAt(pool, this.portion, at));
  }

  override nextExpiry(pool: Pool, row: Row, at: number): number {
    if (row !== this.judged) return super.nextExpiry(pool, row, at);
    const rows = [row, this.own, this.portion].filter((one) => one !== ABSENT);
    return Math.min(...rows.map((one) => super.nextExpiry(pool, one, at)));
  }
}
