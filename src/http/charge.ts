import type { Hold, Reporting } from '../engine/hold.ts';
import type { Decision } from '../model/decision.ts';
import type { Caller, KnownCaller } from '../policy/caller.ts';
import { type Cost, checkCost, isAmount, readDollars, totalsOf, type WrittenCost } from '../policy/cost.ts';
import { internalsOf, type Via } from '../quotas/internals.ts';
import type { ChargeOptions, Quotas } from '../quotas/quotas.ts';
import type { CutReason } from '../quotas/streams.ts';
import { isFree } from './costs.ts';
import type { GuardRequest, OpenResponse } from './message.ts';

export interface Price extends Omit<ChargeOptions, 'reports'>, Omit<Via, 'client' | 'request'> {
  readonly cost: Cost;
  /** From `UnitRule`. Without it, the call is subject to every unit. */
  readonly reporting?: Reporting | undefined;
  /** The model that a metered call names. */
  readonly model?: string | undefined;
  /** Set if the work may outlive the response. The hold is then not tied to it, and whoever set this must finish it. */
  readonly outlivesResponse?: boolean;
}

/** The hold of an admitted request. A free request has none. */
export function holdOf(decision: Decision | undefined): Hold | undefined {
  // Not `instanceof`: under a bundler, the quotas may come from another copy of this package.
  return decision !== undefined && 'finish' in decision ? (decision as Hold) : undefined;
}

/**
 * Charges a request as a hold, unless it is free, and ties the hold to the response. `earlier` is the hold that earlier
 * middleware made for the same request. That hold is refunded first, so that the request needs only one slot and a
 * refusal's wait is true.
 */
export async function chargeRequest(
  quotas: Quotas,
  caller: Caller,
  { cost, upTo, overhead, slots, reporting, isMetered, model, resumes, outlivesResponse }: Price,
  request: GuardRequest | undefined,
  waitMs: number,
  earlier?: Hold,
): Promise<Decision> {
  if (earlier) await earlier.refund();
  const response = request?.response;
  const onDecided = caller.user !== undefined && response ? watchForPause(quotas, caller, response) : undefined;
  let decision: Decision | undefined;
  try {
    decision = await (isFree(cost)
      ? internalsOf(quotas).charge(caller, { cost: 0, overhead }, { request })
      : internalsOf(quotas).hold(
          caller,
          { cost, upTo, overhead, slots, reports: reporting?.reports, waitMs },
          { client: response, request, isMetered, resumes },
        ));
  } finally {
    onDecided?.(decision?.allowed === true);
  }
  const hold = holdOf(decision);
  if (hold && reporting) hold.reporting = reporting;
  if (hold && model) hold.model = model;
  if (hold === undefined || outlivesResponse) return decision;
  if (response === undefined) await hold.finish();
  else {
    // A client may call another process as soon as it has the last byte. By then its slot must be free there too.
    if (hold.isShared) response.beforeEnd(() => hold.finish());
    response.onOver(() => void hold.finish(response.wasBrokenOff));
  }
  return hold;
}

/**
 * Cuts the response of a call that passes as soon as its grant is paused or its caller denied. Begin it before the
 * charge, since a pause that lands while the counter store is deciding would otherwise leave a stream open for good.
 * Then tell the function that it returns whether the call passed, even if the charge failed.
 */
function watchForPause(quotas: Quotas, caller: KnownCaller, response: OpenResponse): (passed: boolean) => void {
  let open = false;
  let cutFor: CutReason | undefined;
  const stop = quotas.onPause(caller, (reason) => {
    cutFor = reason;
    if (open) response.cut(reason);
  });
  return (passed) => {
    if (!passed) return stop();
    open = true;
    if (cutFor) response.cut(cutFor);
    response.onOver(stop);
  };
}

/**
 * Tells each of a request's holds its part of the true cost. Throws if the quotas have been closed. A bad amount or a
 * unit that no hold counts throws too, but only once the other amounts have been taken: the work has been done.
 */
export function reportTo(holds: readonly Hold[], written: WrittenCost): void {
  if (holds.length === 0) return;
  const cost = readDollars<Cost>(written);
  for (const hold of holds) hold.checkCanCount();
  const amounts = Object.entries(totalsOf(cost) ?? {}).filter(([, amount]) => isAmount(amount));
  for (const hold of holds) hold.report(Object.fromEntries(amounts.filter(([unit]) => hold.units.has(unit))));
  checkCost(cost, new Set(holds.flatMap(({ units }) => [...units])));
}
