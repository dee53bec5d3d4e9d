import { type Charge, type Correction, type Counters, isShared, type Verdict } from '../counters/counters.ts';
import { type Cost, checkCost } from '../policy/cost.ts';
import type { Allowed, Held } from '../quota/decision.ts';
import type { Claim } from '../quota/rules.ts';
import type { Census } from './census.ts';
import type { Slots } from './slots.ts';

/** An admitted estimate, and what settling it needs. */
export interface Estimate {
  readonly charge: Charge;
  readonly verdict: Verdict;
  /** The same caller's claims for another cost. */
  claimsFor(cost: Cost): readonly Claim[];
}

export interface HoldContext {
  readonly counters: Counters;
  readonly slots: Slots;
  readonly census: Census;
  readonly units: ReadonlySet<string>;
}

const NOTHING_TO_FREE = async (): Promise<void> => {};

/** With no estimate, nothing was charged, as in shadow mode, and there is nothing to settle. */
export function heldFrom(decision: Allowed, estimate: Estimate | undefined, context: HoldContext): Held {
  const isSlot = (claim: Claim): boolean => claim.limit.period.kind === 'concurrent' && wasTaken(claim, estimate);
  const slotClaims = estimate?.charge.claims.filter(isSlot) ?? [];
  const free =
    estimate && slotClaims.length > 0 ? context.slots.keep(estimate.charge, slotClaims, estimate.verdict) : undefined;
  let done: Promise<unknown> | undefined;

  async function finish(cost: Cost): Promise<void> {
    checkCost(cost, context.units);
    done ??= Promise.all([
      estimate && amend(estimate, typeof cost === 'number' ? { requests: cost } : cost, context),
      free?.(),
    ]);
    await done;
  }

  const { remaining, limits, shadow } = decision;
  const freeSlots = free ?? NOTHING_TO_FREE;
  const held: Held = { allowed: true, remaining, limits, settle: finish, release: () => finish({}), freeSlots };
  return shadow ? { ...held, shadow } : held;
}

async function amend(
  estimate: Estimate,
  actual: Readonly<Record<string, number>>,
  context: HoldContext,
): Promise<void> {
  const { charge, verdict } = estimate;
  const settles = ({ limit }: Claim): boolean =>
    limit.period.kind !== 'concurrent' && Object.hasOwn(actual, limit.unit);
  const held = [...charge.claims, ...charge.shared];
  // A unit that had no estimate is recorded all the same.
  const further = estimate
    .claimsFor(actual)
    .filter(({ limit }) => !held.some((claim) => claim.limit.unit === limit.unit));
  const corrections: Correction[] = [
    ...held
      .filter((claim) => settles(claim) && wasTaken(claim, estimate))
      .map((claim) => ({ claim, units: (actual[claim.limit.unit] as number) - claim.units })),
    ...further.filter(settles).map((claim) => ({ claim, units: claim.units })),
  ].filter(({ units }) => units !== 0);
  if (corrections.length === 0) return;

  const { at: now } = await context.counters.amend(charge, verdict, corrections);
  for (const { claim, units } of corrections) {
    if (isShared(claim) && claim.table === 'part') context.census.add(claim, units, verdict.at, now);
  }
}

/** A shadow limit that would have refused the call was not charged for it. */
function wasTaken(claim: Claim, estimate: Estimate | undefined): boolean {
  return !estimate?.verdict.violations.some(({ limit }) => limit === claim.limit);
}
