import type { Erasure } from '../../policy/erasure.ts';
import type { NewEntry } from '../adjustments/store.ts';
import { isLive, type KeyRow, type KeyStore } from './store.ts';

export class MemoryKeys implements KeyStore {
  readonly #byId = new Map<string, KeyRow>();
  readonly #byUser = new Map<string, KeyRow[]>();
  readonly #log: (entry: NewEntry) => void;

  constructor(log: (entry: NewEntry) => void) {
    this.#log = log;
  }

  async find(ids: readonly string[]): Promise<(KeyRow | undefined)[]> {
    return ids.map((id) => this.#byId.get(id));
  }

  async of(user: string): Promise<KeyRow[]> {
    return this.#byUser.get(user) ?? [];
  }

  async add(key: KeyRow, entry: NewEntry, hasRoom: (keys: readonly KeyRow[]) => boolean): Promise<boolean> {
    const others = this.#drop(key.user, (other) => !isLive(other, key.at));
    if (!hasRoom(others)) return false;
    this.#byId.set(key.id, key);
    this.#byUser.set(key.user, [...others, key]);
    this.#log(entry);
    return true;
  }

  async remove({ id, user }: KeyRow, entry: NewEntry): Promise<boolean> {
    if (!this.#byId.has(id)) return false;
    this.#drop(user, (key) => key.id === id);
    this.#log(entry);
    return true;
  }

  erase(user: string, erasure: Erasure): void {
    this.#drop(user, erasure);
  }

  /** Returns the user's keys that are left. */
  #drop(user: string, isDropped: (key: KeyRow) => boolean): KeyRow[] {
    const all = this.#byUser.get(user) ?? [];
    for (const { id } of all.filter(isDropped)) this.#byId.delete(id);
    const left = all.filter((key) => !isDropped(key));
    if (left.length > 0) this.#byUser.set(user, left);
    else this.#byUser.delete(user);
    return left;
  }
}
