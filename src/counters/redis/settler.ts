import { type Charge, type Correction, isShared, type Receipt, type Verdict } from '../counters.ts';
import type { Arrears } from './arrears.ts';
import type { Fallback, Place } from './fallback.ts';
import type { Ticket } from './lease.ts';
import type { Leases } from './leases.ts';
import type { Links } from './links.ts';
import { isBudget, isSlot, type Request, sharedKeyOf, userKeyOf } from './protocol.ts';
import type { Refusals } from './refusals.ts';

export interface SettlerParts {
  readonly prefix: string;
  readonly links: Links;
  readonly leases: Leases;
  readonly refusals: Refusals;
  readonly fallback: Fallback;
  readonly arrears: Arrears;
}

/** Where the user's units were put, and those of each shared claim. */
export interface Placed extends Verdict, Place {
  readonly tickets: readonly (Ticket | undefined)[];
}

/** Corrects what admitted calls hold, wherever their units were put: in Redis, in the fallback, or in arrears. */
export class Settler {
  readonly #parts: SettlerParts;

  constructor(parts: SettlerParts) {
    this.#parts = parts;
  }

  async amend(charge: Charge, receipt: Receipt, corrections: readonly Correction[]): Promise<Place> {
    const { prefix, links, leases, refusals, fallback } = this.#parts;
    const { at, local = false, tickets } = receipt as Receipt & Partial<Placed>;
    const own = corrections.filter(({ claim }) => !isShared(claim));
    const pool = { key: userKeyOf(prefix, charge.user), holder: charge.holder };
    const amending = [
      own.length > 0 ? this.#amendPool(charge, pool, { at, local }, own) : undefined,
      ...corrections.map((correction) => {
        const { claim, units } = correction;
        if (!isShared(claim)) return undefined;
        if (units < 0) leases.of(claim).relieve();
        const place = tickets?.[charge.shared.indexOf(claim)] ?? { at, local };
        return this.#amendPool(charge, { key: sharedKeyOf(prefix, claim), holder: claim.holder }, place, [correction]);
      }),
    ];
    refusals.forget(charge.user);
    const [place] = await Promise.all(amending);
    refusals.forget(charge.user);
    if (place && !place.local) fallback.amended(charge, own);
    return place ?? { at: links.now(), local };
  }

  /** The corrections are all to one owner's pools, and go as one request. */
  async #amendPool(
    charge: Charge,
    pool: Pick<Request, 'key' | 'holder'>,
    place: Place,
    corrections: readonly Correction[],
  ): Promise<Place> {
    const { links, fallback, arrears } = this.#parts;
    // Of what was admitted locally, Redis gets only budgets, so it has no other units to give back.
    const remote = corrections.filter(({ claim, units }) => !place.local || units > 0 || isBudget(claim));
    if (remote.length === 0) return fallback.amend(charge, place, corrections);

    const claims = remote.map(({ claim, units }) => ({ limit: claim.limit, allowance: 0, units, at: place.at }));
    const request: Request = { op: 'amend', ...pool, claims };
    const answer = await links.ask(request);
    if (answer === undefined) {
      // A slot that was freed must not stay taken in Redis, and one that was renewed is now held locally.
      const owed = claims.filter((claim) => isBudget(claim) || (isSlot(claim) && claim.units < 0));
      const renewed = claims.filter((claim) => isSlot(claim) && claim.units > 0);
      arrears.owe(request, owed, place.at);
      arrears.undo(request, renewed);
    }
    // Local units are given back locally, whatever Redis said.
    const locally = answer ? corrections.filter(({ units }) => place.local && units < 0) : corrections;
    const fallen = await fallback.amend(charge, place, locally);
    return answer ? { at: answer.at, local: false } : fallen;
  }
}
