import { SweptMap } from '../../common/swept-map.ts';
import type { Claim } from '../../model/rules.ts';
import { type Charge, isEnforced, type SharedClaim, type Verdict } from '../counters.ts';
import type { Answer } from './protocol.ts';

/** The longest that a refusal stands without Redis being asked again, and so how late other processes' changes show. */
export const REMEMBER_MS = 1000;
const MAX_PER_USER = 64;

export interface Refusal {
  readonly charge: Charge;
  readonly verdict: Verdict;
  readonly receivedAt: number;
  /** It answers calls until then. */
  readonly validUntil: number;
  /** Until then, the user's limits are likely to refuse the call again. */
  readonly likelyUntil: number;
  /** The one trip that finds out whether it still stands, once it is no longer valid. */
  recheck?: Promise<Verdict | undefined>;
}

/** Recent refusals, so that a caller that retries in a loop is answered from memory. */
export class Refusals {
  readonly #byUser: SweptMap<Refusal[]>;

  constructor(clock: () => number) {
    this.#byUser = new SweptMap((all) => all.every(({ validUntil }) => validUntil + REMEMBER_MS < clock()));
  }

  /** The last refusal of this very call. A change of cost, share, plan or limit makes it another call. */
  find(charge: Charge): Refusal | undefined {
    return this.#byUser.get(charge.user)?.find((refusal) => isSameCall(refusal.charge, charge));
  }

  remember(charge: Charge, verdict: Verdict, { sentAt, receivedAt }: Answer): void {
    const waits = verdict.violations.filter(isEnforced).map(({ waitMs }) => waitMs);
    // A recheck asks the user's limits alone, so it can stand in for the call only if no other has refused.
    const isOwn = verdict.violations.every(({ limit }) => charge.claims.some((claim) => claim.limit === limit));
    const refusal = {
      charge,
      verdict,
      receivedAt,
      validUntil: sentAt + Math.min(REMEMBER_MS, ...waits),
      likelyUntil: isOwn ? sentAt + Math.max(...waits) : 0,
    };
    const others = this.#byUser.get(charge.user)?.filter((other) => !isSameCall(other.charge, charge)) ?? [];
    this.#byUser.set(charge.user, [refusal, ...others.slice(0, MAX_PER_USER - 1)]);
  }

  /** For when a user's pools have changed, and with them the remainders and waits. */
  forget(user: string): void {
    this.#byUser.delete(user);
  }

  clear(): void {
    this.#byUser.clear();
  }
}

/** The refusal as it stands at `now`. */
export function replay({ verdict, receivedAt }: Refusal, now: number): Verdict {
  const ageMs = Math.floor(now - receivedAt);
  return {
    at: verdict.at + ageMs,
    readings: verdict.readings.map(({ limit, allowance, held, used, remaining, resetMs }) => {
      return { limit, allowance, held, used, remaining, resetMs: Math.max(0, resetMs - ageMs) };
    }),
    violations: verdict.violations.map(({ scope, limit, waitMs }) => ({ scope, limit, waitMs: waitMs - ageMs })),
  };
}

function isSameCall(a: Charge, b: Charge): boolean {
  return a.holder === b.holder && areSame(a.claims, b.claims) && areSame(a.shared, b.shared);
}

function areSame(a: readonly (Claim & Partial<SharedClaim>)[], b: typeof a): boolean {
  if (a === b) return true;
  const matches = ({ limit, units, allowance, owner }: (typeof a)[number], i: number): boolean =>
    limit === b[i]?.limit && units === b[i].units && allowance === b[i].allowance && owner === b[i].owner;
  return a.length === b.length && a.every(matches);
}
