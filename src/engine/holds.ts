import { type Charge, type Correction, type Counters, isShared, type Verdict, wasTaken } from '../counters/counters.ts';
import type { Allowed, Held } from '../model/decision.ts';
import type { Claim } from '../model/rules.ts';
import { type Amounts, type Cost, checkCost } from '../policy/cost.ts';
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
  const slotClaims =
    estimate?.charge.claims.filter(
      (claim) => claim.limit.period.kind === 'concurrent' && wasTaken(claim, estimate.verdict),
    ) ?? [];
  const free =
    estimate && slotClaims.length > 0 ? context.slots.keep(estimate.charge, slotClaims, estimate.verdict) : undefined;
  const freeSlots = free ?? NOTHING_TO_FREE;
  let counted: Amounts | undefined;
  let done: Promise<unknown> | undefined;

  async function revise(cost: Cost): Promise<void> {
    checkCost(cost, context.units);
    if (done || !estimate) return;
    const [before, actual] = [counted, typeof cost === 'number' ? { requests: cost } : cost];
    counted = { ...before, ...actual };
    await amend(estimate, before ?? {}, actual, context);
  }

  async function settle(cost: Cost): Promise<void> {
    checkCost(cost, context.units);
    done ??= Promise.all([revise(cost), freeSlots()]);
    await done;
  }

  const { remaining, limits, shadow } = decision;
  const held: Held = { allowed: true, remaining, limits, settle, release: () => settle({}), revise, freeSlots };
  return shadow ? { ...held, shadow } : held;
}

/** `before` has the units whose estimate has been replaced already. */
async function amend(estimate: Estimate, before: Amounts, actual: Amounts, context: HoldContext): Promise<void> {
  const { charge, verdict } = estimate;
  const held = [...charge.claims, ...charge.shared];
  // A unit that had no estimate is recorded all the same, as if it had one of 0.
  const further = estimate
    .claimsFor(Object.fromEntries(Object.keys(actual).map((unit) => [unit, 1])))
    .filter(({ limit }) => !held.some((claim) => claim.limit.unit === limit.unit));
  const corrections = [...held, ...further].flatMap((claim): Correction[] => {
    const { unit, period } = claim.limit;
    if (period.kind === 'concurrent' || !Object.hasOwn(actual, unit) || !wasTaken(claim, verdict)) return [];
    const estimated = further.includes(claim) ? 0 : claim.units;
    const units = (actual[unit] as number) - (Object.hasOwn(before, unit) ? (before[unit] as number) : estimated);
    return units === 0 ? [] : [{ claim, units }];
  });
  if (corrections.length === 0) return;

  const { at: now } = await context.counters.amend(charge, verdict, corrections);
  for (const { claim, units } of corrections) {
    if (isShared(claim) && claim.table === 'part') context.census.add(claim, units, verdict.at, now);
  }
}
