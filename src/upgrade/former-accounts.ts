// Version 0.1 had an account for each spelling of an email address, and counted the machine `42` as the person `42`.
// Those two were then limited by the sum of their use, and nothing tells whose it was. So each starts with that sum, and
// neither sees what the other uses afterwards. What the user's agents used stays the user's alone.

import type { Checkpoint } from '../common/checkpoints.ts';
import { AGENTS, ALL_AGENTS, FIRST_GRANT, OwnerState, PERSON } from '../model/owner-state.ts';
import { loadSnapshot, takeSnapshot } from '../model/snapshot.ts';
import { accountOfCaller, clientOfMachine, MACHINE_PREFIX, spelledKey, type User } from '../policy/caller.ts';
import { userOfKey } from '../policy/erasure.ts';

/** The `store` of checkpoints with what a machine starts with in embedded counters, should one with that id ever call. */
export const FORMER_MACHINES = 'embedded machines of format 1';

export function machineOf(user: User): User {
  return accountOfCaller({ ...user, machine: true });
}

/** The key under which version 0.1 counted a machine. Nothing if `key` is not a machine's. */
export function formerKeyOfMachine(key: string): string | undefined {
  const account = key.includes(MACHINE_PREFIX) ? userOfKey(key) : undefined;
  if (!account?.user.startsWith(MACHINE_PREFIX)) return undefined;
  return spelledKey(clientOfMachine(account), account.tenant);
}

/** What a machine with the id of this account of format 1 starts with, if anything. */
export function checkpointOfMachine({ table, owner, version, data }: Checkpoint): Checkpoint | undefined {
  const account = table === 'user' ? userOfKey(owner) : undefined;
  if (account === undefined || account.user.startsWith(MACHINE_PREFIX)) return undefined;
  const own = sumOf([loadSnapshot(new OwnerState(), JSON.parse(data))], 'person');
  if (own.expiresAt === 0) return undefined;
  const key = spelledKey(MACHINE_PREFIX + account.user, account.tenant);
  return { table, owner: key, version, data: JSON.stringify(takeSnapshot(own)), expiresAt: own.expiresAt };
}

export function sumOf(states: readonly OwnerState[], whose: 'person' | 'everyone'): OwnerState {
  const sum = new OwnerState();
  for (const state of states) {
    for (let row = PERSON; row < (whose === 'person' ? AGENTS : state.rowCount); row++) {
      const holder = row === PERSON ? undefined : (state.agents[row - FIRST_GRANT] ?? ALL_AGENTS);
      for (const [pool, key] of state.keys.entries()) {
        const entries = state.entries(pool, row);
        for (let i = 0; i < entries.length; i += 2)
          sum.add(sum.openPool(key), sum.openRow(holder, 0), entries[i + 1] as number, entries[i] as number, 1, 0);
      }
    }
  }
  return sum;
}
