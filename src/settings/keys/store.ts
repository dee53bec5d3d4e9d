import type { AgentKey } from '../../policy/agent-key.ts';
import type { NewEntry } from '../adjustments/store.ts';

export interface KeyRow extends AgentKey {
  /** SHA-256 of the secret, in hex. */
  readonly hash: string;
}

/** Agents' keys. Those that have expired may be among the rows that it gives. Each `entry` goes in the audit log. */
export interface KeyStore {
  /** The row for each id, in order. */
  find(ids: readonly string[]): Promise<(KeyRow | undefined)[]>;
  /** The user's keys, in every tenant and in none. */
  of(user: string): Promise<KeyRow[]>;
  /** Resolves to false, and stores nothing, unless `hasRoom` is true of the user's keys, with no other change in between. */
  add(key: KeyRow, entry: NewEntry, hasRoom: (keys: readonly KeyRow[]) => boolean): Promise<boolean>;
  /** Resolves to whether the key was there. */
  remove(key: KeyRow, entry: NewEntry): Promise<boolean>;
}

export function isLive({ until = Infinity }: KeyRow, now: number): boolean {
  return now < until;
}
