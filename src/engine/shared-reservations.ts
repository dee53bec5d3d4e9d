// The way of a call under a budget that spans users, where running calls may have reserved what is left.
//
// What a call reserves there is added with an update, once its limits have admitted it. The store puts all processes' updates in
// order, so the state after that update tells whether the call was in time. If it was not, all that it took goes back.

import type { Call, Counters, SharedLimit, StoreVerdict } from '../counters/counters.ts';
import { dryRunOf, fitsBesideSharedReservations, ownersOf, reservedViolation } from '../counters/views.ts';
import { type AppliedLimit, appliedLimit, expiryOf } from '../model/applied-limit.ts';
import type { Violation } from '../model/decision.ts';
import { isEnforced } from '../model/explain.ts';
import { reservedKeyOf } from '../model/limit.ts';
import type { OwnerState } from '../model/owner-state.ts';
import { SLOT_MS } from '../policy/limits.ts';
import { type Request, reservedIn } from './calls.ts';
import { type Counted, chargesOf } from './hold-record.ts';

/** A caller that reservations keep out costs the store at most one read in this time. */
const FRESH_MS = 100;

type Judged = StoreVerdict | Promise<StoreVerdict>;

/** Like `counters.judge`. */
export function judgeBesideReservations(call: Call, request: Request, counters: Counters): Judged {
  if (call.shared.every((_, i) => fitsBesideSharedReservations(call, i, counters, counters.now())))
    return judge(call, request, counters);
  return counters.read(ownersOf(call), { maxAgeMs: FRESH_MS }).then(({ views }) => {
    const verdict = dryRunOf(call, views, counters.now());
    return verdict.violations.some(({ reserved }) => reserved) ? verdict : judge(call, request, counters);
  });
}

function judge(call: Call, request: Request, counters: Counters): Judged {
  const verdict = counters.judge(call);
  return verdict instanceof Promise
    ? verdict.then((judged) => reserve(call, request, judged, counters))
    : reserve(call, request, verdict, counters);
}

/** Even a call that reserves nothing is checked again, since judging it may have brought news of other processes' calls. */
function reserve(call: Call, request: Request, verdict: StoreVerdict, counters: Counters): Judged {
  if (verdict.unavailable || verdict.unjudged || verdict.violations.some(isEnforced)) return verdict;
  const late: Violation[] = [];
  const written: unknown[] = [];
  const reserved = call.shared.map((shared, i): Counted | undefined => {
    const units = sharedReservationOf(shared, request, verdict.at);
    const check = (state?: OwnerState): void => {
      if (!fitsBesideSharedReservations(call, i, counters, verdict.at, { units, state }))
        late.push(reservedViolation(shared));
    };
    if (units === 0) return void check();
    const { table, owner, holder } = shared;
    const limit = reservationUnder(shared);
    const expiresAt = expiryOf(limit, verdict.at);
    written.push(counters.update(table, owner, { holder, changes: [{ limit, expiresAt, units }] }, check));
    return { limit, entries: [expiresAt, units] };
  });
  if (written.length === 0 && late.length === 0) return verdict;
  const admitted = { ...verdict, reserved };
  return Promise.all(written).then(async () => {
    if (late.length === 0) return admitted;
    await giveBack(call, admitted, counters);
    // The verdict's figures count the call.
    const views = ownersOf(call).map(({ table, owner }) => counters.peek(table, owner));
    const refused = dryRunOf(call, views, counters.now());
    return refused.violations.some(isEnforced) ? refused : { ...refused, violations: [...refused.violations, ...late] };
  });
}

function sharedReservationOf(shared: SharedLimit, request: Request, now: number): number {
  const { unit } = shared.limit;
  if (!shared.takesReservations || request.upTo?.[unit] === undefined) return 0;
  // A call with no bound would otherwise close the budget to every other user.
  const isCapped = request.isMetered || request.upTo[unit] === Infinity;
  return reservedIn(unit, request, isCapped ? (shared.limits.at(now)[0] as AppliedLimit).allowance : Infinity);
}

function reservationUnder({ limit }: SharedLimit): AppliedLimit {
  const figures = { key: reservedKeyOf(limit.key), shadow: false, isTally: true, size: 0, ceiling: 0 };
  return appliedLimit(figures, 0, 'concurrent', [SLOT_MS]);
}

function giveBack(call: Call, verdict: StoreVerdict, counters: Counters): Promise<unknown> {
  const updates = chargesOf(call, verdict).map((charge) => {
    const changes = (charge.reserved ? [charge, charge.reserved] : [charge]).map(({ limit, entries }) => {
      const [expiresAt, units] = entries as [number, number];
      return { limit, expiresAt, units: -units };
    });
    return counters.update(charge.table, charge.owner, { holder: charge.holder, changes });
  });
  return Promise.all(updates);
}
