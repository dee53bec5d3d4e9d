import { randomBytes } from 'node:crypto';
import { OwnerState } from '../../model/owner-state.ts';
import { formerKeyOfMachine, sumOf } from '../../upgrade/former-accounts.ts';
import { loadFormat1 } from '../../upgrade/redis-format-1.ts';
import { snapshotEntry } from './entries.ts';
import { type Format1Store, ID_LENGTH } from './log-store.ts';

/** Below that of any checkpoint, so that a budget's copy, which has the use of every spelling, counts if it is larger. */
const FIRST_VERSION = 1;

/** Runs a command on the server that has this user's keys. It gives nothing if that server is away. */
export type RunFor = <T>(owner: string, run: (store: Format1Store) => Promise<T>) => Promise<T | undefined>;

/**
 * Starts a user's log with what version 0.1 counted under other keys. `spelling` is `owner` as a caller spells it. A log
 * that has begun is left alone, so use is carried over once, however many processes try.
 */
export async function carryOver(owner: string, spelling: string, now: number, runFor: RunFor): Promise<void> {
  const keys = [...new Set([owner, spelling])];
  const formerKeys = keys.flatMap((key) => formerKeyOfMachine(key) ?? []);
  const read = (some: readonly string[]): Promise<(string | undefined)[]> =>
    Promise.all(some.map((key) => runFor(key, (store) => store.read(key))));
  const [own, shared] = await Promise.all([read(keys), read(formerKeys)]);
  // With a hook, version 0.1 gave machines accounts of their own already.
  const state = own.some(Boolean) ? sumOf(statesIn(own), 'everyone') : sumOf(statesIn(shared), 'person');
  if (!(state.expiresAt > now)) return;
  const entry = snapshotEntry(randomBytes(ID_LENGTH).toString('hex').slice(ID_LENGTH), state, FIRST_VERSION);
  if (!(await runFor(owner, (store) => store.startLog(owner, entry, state.expiresAt - now).then(() => true)))) return;
  // An erasure would not find the other spelling, and its use would then be carried over again.
  await Promise.all(keys.map((key, i) => key !== owner && own[i] && runFor(key, (store) => store.erase(key))));
}

function statesIn(texts: readonly (string | undefined)[]): OwnerState[] {
  return texts.flatMap((text) => {
    if (!text) return [];
    const state = new OwnerState();
    loadFormat1(state, text);
    return [state];
  });
}
