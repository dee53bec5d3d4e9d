import { createHash } from 'node:crypto';
import { SweptMap } from '../common/swept-map.ts';

/** The most nonces of one signer that are alive at once. One more is refused, since forgetting one would allow a replay. */
export const MAX_NONCES = 2 ** 20;

/** Of fixed size, however long the nonce. */
export function digestOfNonce(nonce: string): Buffer {
  return createHash('sha256').update(nonce).digest().subarray(0, 16);
}

/** Nonces that have been used, in memory. Signers are those of the policy, so there are few. */
export class Nonces {
  readonly #bySigner = new Map<string, SweptMap<number>>();
  readonly #now: () => number;

  constructor(now: () => number) {
    this.#now = now;
  }

  /** Records the use of a nonce, and says whether it was the first. */
  use(signer: string, nonce: string, lifeMs: number): boolean {
    const used = this.#bySigner.get(signer) ?? new SweptMap<number>((until) => until <= this.#now());
    this.#bySigner.set(signer, used);
    const key = digestOfNonce(nonce).toString('latin1');
    if ((used.get(key) ?? 0) > this.#now() || used.size >= MAX_NONCES) return false;
    used.set(key, this.#now() + lifeMs);
    return true;
  }

  clear(): void {
    for (const used of this.#bySigner.values()) used.clear();
  }
}
