import { SweptMap } from '../common/swept-map.ts';
import type { Holder } from '../model/owner-state.ts';

/**
 * The callers whose call lately failed to reach the application, and who have no rate of an hour or less to bound their
 * retries. Their holds need room under the policy's `overhead`, where each further such failure counts.
 */
export class UnservedCallers {
  readonly #windowMs: number;
  readonly #now: () => number;
  readonly #until = new SweptMap<number>((until) => until <= this.#now());
  /** When the last caller is forgotten, or 0 once that has passed. It spares the usual call a look-up. */
  #lastUntil = 0;

  /** `windowMs` is the overhead limit's. */
  constructor(windowMs: number, now: () => number) {
    this.#windowMs = windowMs;
    this.#now = now;
  }

  add(user: string, holder: Holder): void {
    this.#lastUntil = this.#until.set(JSON.stringify([user, holder]), this.#now() + this.#windowMs);
  }

  has(user: string, holder: Holder): boolean {
    if (this.#lastUntil === 0) return false;
    const now = this.#now();
    if (this.#lastUntil <= now) this.#lastUntil = 0;
    return (this.#until.get(JSON.stringify([user, holder])) ?? 0) > now;
  }
}
