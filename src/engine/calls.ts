// What a call asks for, and how much that is under each of its caller's limits.

import { QuotaError } from '../common/errors.ts';
import { type Limit, MAX_UNITS, OVERHEAD_UNIT } from '../model/limit.ts';
import { NO_ESTIMATE, NOT_COUNTED } from '../model/transaction.ts';
import { type Amounts, amountOf, type Cost, checkAmount, checkCost, checkReports, checkUpTo } from '../policy/cost.ts';
import { checkKeys } from '../policy/faults.ts';

export interface ChargeOptions {
  /** Default: one request. */
  readonly cost?: Cost | undefined;
  /**
   * For a hold whose true cost may be far above `cost`: the most that it can be in each unit, or `Infinity` if nothing
   * bounds it. That much is reserved while the call runs, but a call is never refused for its own bound. It
   * includes `cost`. Limits that span users reserve nothing.
   */
  readonly upTo?: Amounts | undefined;
  /** How many messages the call has that spend no quota. They count against the caller's flood limit. */
  readonly overhead?: number | undefined;
  /** How many slots a hold takes, for a batch of calls that run side by side. Default 1, which is also the least. */
  readonly slots?: number | undefined;
  /** The units that a hold may report beyond those of `cost`. By default, all: any spent budget then refuses it. */
  readonly reports?: readonly string[] | undefined;
}

/** A call's options, checked and with their defaults. */
export interface Request extends ChargeOptions {
  readonly cost: Cost;
  readonly overhead: number;
  readonly slots: number;
  /** Whether the cost is an estimate, and the call takes a slot until it is settled. */
  readonly isHold: boolean;
  /** Whether it continues a call that has been paid for, and so needs only its slots. */
  readonly isPaid: boolean;
  /** Whether it only comes ahead of a call, which is then the one to count in history. */
  readonly isPreflight: boolean;
}

/** `units` are those that the policy counts. */
export function requestOf(options: ChargeOptions | undefined, isHold: boolean, units: ReadonlySet<string>): Request {
  if (!hasOnlyCost(options)) checkKeys(options, OPTION_KEYS);
  const { cost = 1, upTo, overhead = 0, slots = 1, reports } = options ?? NO_OPTIONS;
  checkCost(cost, units);
  checkAmount(overhead, 'overhead');
  checkAmount(slots, 'slots');
  if (reports !== undefined) checkReports(reports, units);
  if (upTo !== undefined && !isHold) {
    throw new QuotaError('invalid-cost', 'upTo is only for hold, since the cost of a charge is final');
  }
  if (upTo !== undefined) checkUpTo(upTo, cost, units);
  return { cost, upTo, overhead, slots: Math.max(1, slots), reports, isHold, isPaid: false, isPreflight: false };
}

const OPTION_KEYS = { cost: true, upTo: true, overhead: true, slots: true, reports: true } as const;
const NO_OPTIONS: ChargeOptions = {};

/** True of most calls, and quicker to tell than whether every key is known. */
function hasOnlyCost(options: ChargeOptions = NO_OPTIONS): boolean {
  for (const key in options) if (key !== 'cost') return false;
  return typeof options === 'object';
}

export function unitsOf({ unit, period }: Limit, request: Request): number {
  const { isHold } = request;
  if (unit === OVERHEAD_UNIT) return request.overhead || NO_ESTIMATE;
  const amount = amountOf(request.cost, unit);
  if (period.kind === 'concurrent') {
    if (!isHold || amount === undefined) return NOT_COUNTED;
    // A costly request is still one request in flight.
    return unit === 'requests' ? request.slots : Math.max(1, amount);
  }
  if (request.isPaid) return NOT_COUNTED;
  // An estimate of 0 holds 1, so that it cannot skip a spent budget.
  if (amount !== undefined) return isHold ? Math.max(1, amount) : amount;
  const { reports, upTo } = request;
  const mayReport =
    reports === undefined || reports.includes(unit) || (upTo !== undefined && Object.hasOwn(upTo, unit));
  return isHold && mayReport ? NO_ESTIMATE : NOT_COUNTED;
}

/** What a hold reserves in a unit, beyond its estimate. A preflight leaves the reserving to the call that follows it. */
export function reservedIn(unit: string, { cost, upTo = {}, isPaid, isPreflight }: Request): number {
  if (isPaid) return NOT_COUNTED;
  if (isPreflight) return 0;
  const estimate = amountOf(cost, unit);
  const held = estimate === undefined ? 0 : Math.max(1, estimate);
  return Math.max(0, Math.min(MAX_UNITS, upTo[unit] as number) - held);
}
