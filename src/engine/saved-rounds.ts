// Calls that wait for their next round, as an MCP call does when its server asks for input. Each is a saved hold, so any
// process can take it up, and only once.

import { createHash, randomBytes } from 'node:crypto';
import type { Counters } from '../counters/counters.ts';
import type { SavedHold } from '../model/owner-state.ts';
import { HOUR_MS } from '../model/period.ts';
import { findHolds } from '../model/update.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import { Ledger, type LedgerContext } from './ledger.ts';

/** A server may repeat its work in each round, so one charge covers only so many more. The official clients stop there too. */
const MAX_ROUNDS = 10;

/** How long the user has to give the input. */
const KEEP_MS = HOUR_MS;

export interface Round {
  /** 1 for the round after the one that paid. */
  readonly round: number;
  /** What is left of the call's estimate. */
  readonly ledger: Ledger;
}

export interface SavedRound extends Round {
  readonly id: string;
}

export async function saveRound(
  caller: Caller,
  key: string,
  { round, ledger }: Round,
  context: LedgerContext,
): Promise<void> {
  if (round > MAX_ROUNDS) return;
  const { counters } = context;
  // A caller may have several calls that are exactly alike.
  const id = `${prefixOf(caller, key)}${round}~${randomBytes(9).toString('base64url')}`;
  const saves = { id, keepUntil: counters.now() + KEEP_MS, data: ledger.serialize() };
  await counters.update('user', callerKey(caller), { holder: undefined, changes: [], saves });
}

export async function findRounds(caller: Caller, key: string, counters: Counters): Promise<SavedRound[]> {
  const user = callerKey(caller);
  const saved = await savedUnder(counters, user, prefixOf(caller, key));
  return saved.map(({ id, data }) => ({ id, round: Number(id.split('~')[2]), ledger: Ledger.parse(user, data) }));
}

export async function hasRounds(caller: Caller, counters: Counters): Promise<boolean> {
  return (await savedUnder(counters, callerKey(caller), prefixOf(caller))).length > 0;
}

/** Removes the first of these rounds that no other call has taken, and gives it. */
export async function takeRound(rounds: readonly SavedRound[], counters: Counters): Promise<Round | undefined> {
  for (const round of rounds) {
    const update = { holder: undefined, changes: [], closes: round.id };
    if (await counters.update('user', round.ledger.user, update)) return round;
  }
  return undefined;
}

/** If the store is away, those that this process knows. */
async function savedUnder(counters: Counters, user: string, prefix: string): Promise<SavedHold[]> {
  const { views } = await counters.read([{ table: 'user', owner: user }], { beforeWrite: true });
  return views.flatMap(({ state }) => findHolds(state, prefix, counters.now()));
}

/**
 * How the ids of a caller's rounds begin, or of those under one key. No id of a detached hold has a `~`, so
 * `quotas.settle` cannot name a round.
 */
function prefixOf({ agent }: Caller, key?: string): string {
  const parts = key === undefined ? [[agent]] : [[agent], [key]];
  return parts.map((part) => `${createHash('sha256').update(JSON.stringify(part)).digest('base64url')}~`).join('');
}
