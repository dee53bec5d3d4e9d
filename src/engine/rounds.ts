// Deciding a call that may be the next round of one that has been paid for.

import { setTimeout as sleep } from 'node:timers/promises';
import { SweptMap } from '../common/swept-map.ts';
import type { Counters } from '../counters/counters.ts';
import type { Decision } from '../model/decision.ts';
import { type Caller, callerKey, checkCaller } from '../policy/caller.ts';
import type { Request } from './calls.ts';
import type { Decided } from './decision.ts';
import { Hold } from './hold.ts';
import { findRounds, takeRound } from './saved-holds.ts';

/** A result in an event stream reaches its client while another process may still be saving the round. */
const SAVE_LAG_MS = 250;
/** How long a refused caller is taken to have no suspended call, so that its retries do not each ask the store. */
const NO_ROUNDS_MS = 1000;

export type Decide = (request: Request) => Decided;

/** Decides a call that claims to continue the one saved under `key`. If that is not so, it pays like any other. */
export async function resumeHold(
  counters: Counters,
  decide: Decide,
  caller: Caller,
  key: string,
  request: Request,
): Promise<Decision> {
  checkCaller(caller);
  let rounds = await findRounds(counters, caller, key);
  if (rounds.length === 0 && counters.shared) {
    await sleep(SAVE_LAG_MS);
    rounds = await findRounds(counters, caller, key);
  }
  if (rounds.length === 0) return decide(request);

  // The round is taken only once it has passed, so that a client that must wait for a slot can try again.
  const decision = await decide({ ...request, isPaid: true, overhead: 1 });
  if (!(decision instanceof Hold)) return decision;
  const round = await takeRound(counters, caller, rounds);
  if (round) {
    decision.continueFrom(key, round);
    return decision;
  }
  await decision.release();
  return decide(request);
}

type Preflight = (decide: Decide, caller: Caller, request: Request) => Promise<Decision>;

/**
 * Makes a function that decides whether a call of unknown price may be read. A caller with a suspended call needs no
 * quota, since this may be that call's next round.
 */
export function createPreflight(counters: Counters, now: () => number): Preflight {
  const noRoundsUntil = new SweptMap<number>((until) => until <= now());
  return async (decide, caller, request) => {
    checkCaller(caller);
    const key = JSON.stringify([callerKey(caller), caller.agent]);
    const mayHaveRounds = (noRoundsUntil.get(key) ?? 0) <= now();
    const isPaid = mayHaveRounds && (await findRounds(counters, caller)).length > 0;
    const decision = await decide({ ...request, slots: 0, isPreflight: true, isPaid });
    if (mayHaveRounds && !isPaid && !decision.allowed) noRoundsUntil.set(key, now() + NO_ROUNDS_MS);
    return decision;
  };
}
