import { judgedAs } from '../../model/holders.ts';
import type { Holder } from '../../model/owner-state.ts';
import { TRUST_MS } from './clock.ts';

/** Another process may free a slot or a reservation at any moment, so such a refusal is checked this many times. */
const SLOT_CHECKS = 3;

const MAX_HOLDERS = 1000;

/**
 * The callers of one user that have been refused, and have not been admitted since. Surplus agents count as one caller,
 * so a runaway costs the store no more for having many ids.
 */
export class RecentRefusals {
  /** Times are on the steady clock. `checks` counts the confirmations from `since` on. */
  readonly #byHolder = new Map<Holder, { readonly since: number; checks: number }>();

  has(holder: Holder): boolean {
    return this.#byHolder.has(judgedAs(holder));
  }

  isTrusted(holder: Holder, isForSlotsAlone: boolean, now: number): boolean {
    const refusal = this.#byHolder.get(judgedAs(holder));
    if (refusal === undefined || Math.abs(now - refusal.since) >= TRUST_MS) return false;
    return !isForSlotsAlone || refusal.checks >= SLOT_CHECKS;
  }

  /** The store, as asked at `at`, has refused the holder. */
  confirm(holder: Holder, at: number): void {
    const refusal = this.#byHolder.get(judgedAs(holder));
    if (refusal !== undefined && Math.abs(at - refusal.since) < TRUST_MS) refusal.checks++;
    else {
      if (this.#byHolder.size >= MAX_HOLDERS) this.#byHolder.clear();
      this.#byHolder.set(judgedAs(holder), { since: at, checks: 1 });
    }
  }

  /** Returns whether no holder is left. */
  delete(holder: Holder): boolean {
    this.#byHolder.delete(judgedAs(holder));
    return this.#byHolder.size === 0;
  }
}
