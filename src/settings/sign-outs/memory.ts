import { SweptMap } from '../../common/swept-map.ts';
import type { Session, SignOutStore } from './store.ts';

/** Sign-outs in this process's memory. A restart loses them, so every session from before it counts as signed out. */
export class MemorySignOuts implements SignOutStore {
  readonly #expiries: SweptMap<number>;
  readonly #openedAt: number;

  constructor(now: () => number) {
    this.#expiries = new SweptMap((expiresAt) => expiresAt <= now());
    this.#openedAt = now();
  }

  async add({ id, expiresAt }: Session): Promise<void> {
    this.#expiries.set(id, expiresAt);
  }

  async has({ id, startedAt }: Session): Promise<boolean> {
    return startedAt < this.#openedAt || this.#expiries.get(id) !== undefined;
  }

  clear(): void {
    this.#expiries.clear();
  }
}
