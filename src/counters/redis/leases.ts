import { SweptMap } from '../../common/swept-map.ts';
import type { SharedClaim } from '../counters.ts';
import { Lease, type LeaseParts } from './lease.ts';
import { sharedKeyOf } from './protocol.ts';

/** This process's leases: for each shared counter in use, one for people and one for agents. */
export class Leases {
  readonly #all = new SweptMap<Lease>((lease) => lease.idle);
  readonly #prefix: string;
  readonly #parts: LeaseParts;

  constructor(prefix: string, parts: LeaseParts) {
    this.#prefix = prefix;
    this.#parts = parts;
  }

  of(claim: SharedClaim): Lease {
    if (claim.found instanceof Lease && !claim.found.idle) return claim.found;
    const key = sharedKeyOf(this.#prefix, claim);
    const id = `${claim.holder === undefined ? 'p' : 'a'} ${claim.limit.key} ${key}`;
    const lease = this.#all.get(id) ?? this.#all.set(id, new Lease(key, this.#parts));
    claim.found = lease;
    return lease;
  }

  /** Returns what is left of every lease. */
  end(): void {
    for (const [, lease] of this.#all.entries()) lease.end();
  }

  clear(): void {
    this.#all.clear();
  }
}
