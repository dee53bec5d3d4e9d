// What a call asks for, and how much that is under each of its caller's limits.

import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { type Limit, MAX_UNITS, OVERHEAD_UNIT } from '../model/limit.ts';
import { mostForOneCall } from '../model/reservations.ts';
import { NO_ESTIMATE, NOT_COUNTED } from '../model/transaction.ts';
import {
  type Amounts,
  amountOf,
  type Cost,
  checkAmount,
  checkCost,
  checkReports,
  checkUpTo,
  readDollars,
  type WrittenCost,
} from '../policy/cost.ts';
import { checkKeys } from '../policy/faults.ts';
import type { Money } from '../policy/money.ts';
import { durationWith } from '../policy/values.ts';

/** For the gateway, middleware and MCP. MCP clients give up after 60 seconds, and the call still has its work to do. */
export const DEFAULT_WAIT_MS = 15_000;
const MAX_WAIT_MS = 600_000;
const WAIT_RULE = `must be a whole number of milliseconds from 0 to ${MAX_WAIT_MS}, which is ten minutes`;
export const waitMsSchema = z.int({ error: WAIT_RULE }).min(0, WAIT_RULE).max(MAX_WAIT_MS, WAIT_RULE);
/** A wait as a config file or a request has it, such as `15s`, in milliseconds. */
export const waitSchema = durationWith('at most 10m', 0).refine(
  (waitMs) => !(waitMs > MAX_WAIT_MS),
  'must be at most 10m',
);

export interface ChargeOptions {
  /**
   * A number of requests, dollars such as `'$0.01'`, or amounts by unit. The last two add one request, unless
   * `requests` is named. Default: 1. A hold's estimate of 0 counts as 1, so that a spent budget still refuses the call.
   */
  readonly cost?: WrittenCost | undefined;
  /**
   * For a hold whose true cost may be far above `cost`: the most that it can be in each unit, `cost` included, or
   * `Infinity` if nothing bounds it. That much is reserved while the call runs, but a call is never refused for its own
   * bound. Under its user's budget, it passes while one unit is left, if `cost` is within the caller's allowance. Under
   * a rolling limit, or a budget that spans users, `cost` must fit.
   */
  readonly upTo?: Amounts | Money | undefined;
  /** How many messages the call has that spend no quota. They count against the policy's `overhead`. Default: 0. */
  readonly overhead?: number | undefined;
  /** How many slots a hold takes, for a batch of calls that run side by side. Default 1, which is also the least. */
  readonly slots?: number | undefined;
  /** The units that a hold may report beyond those of `cost`. By default, all: any spent budget then refuses it. */
  readonly reports?: readonly string[] | undefined;
  /** How long a hold may wait for a slot, or for what running calls have reserved: up to ten minutes. Default: 0. */
  readonly waitMs?: number | undefined;
  /** Ends that wait, and the hold then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

/** A call's options, checked and with their defaults. */
export interface Request extends ChargeOptions {
  readonly cost: Cost;
  readonly upTo?: Amounts | undefined;
  readonly overhead: number;
  readonly slots: number;
  readonly waitMs: number;
  /** Whether `upTo` is the worst case of a model call, of which only a part is reserved. */
  readonly isMetered: boolean;
  /** Whether the cost is an estimate, and the call takes a slot until it is settled. */
  readonly isHold: boolean;
  /** Whether it continues a call that has been paid for, and so needs only its slots. */
  readonly isPaid: boolean;
  /** Whether it only comes ahead of a call, which is then the one to count in history. */
  readonly isPreflight: boolean;
}

/** `units` are those that the policy counts. */
export function requestOf(
  options: ChargeOptions | undefined,
  isHold: boolean,
  units: ReadonlySet<string>,
  isMetered = false,
): Request {
  if (!hasOnlyCost(options)) checkKeys(options, OPTION_KEYS);
  const { overhead = 0, slots = 1, reports, waitMs = 0, signal } = options ?? NO_OPTIONS;
  const cost = readDollars<Cost>(options?.cost === undefined ? 1 : options.cost);
  const upTo = readDollars<Amounts | undefined>(options?.upTo, 'upTo');
  checkCost(cost, units);
  checkAmount(overhead, 'overhead');
  checkAmount(slots, 'slots');
  if (reports !== undefined) checkReports(reports, units);
  if (upTo !== undefined && !isHold) {
    throw new QuotaError('invalid-cost', 'upTo is only for hold, since the cost of a charge is final');
  }
  if (upTo !== undefined) checkUpTo(upTo, cost, units);
  if (waitMs !== 0 || signal !== undefined) checkWait(waitMs, signal, isHold);
  return {
    cost,
    upTo,
    overhead,
    slots: Math.max(1, slots),
    reports,
    waitMs,
    signal,
    isHold,
    isMetered,
    isPaid: false,
    isPreflight: false,
  };
}

const OPTION_KEYS = {
  cost: true,
  upTo: true,
  overhead: true,
  slots: true,
  reports: true,
  waitMs: true,
  signal: true,
} as const;
const NO_OPTIONS: ChargeOptions = {};

/** True of most calls, and quicker to tell than whether every key is known. */
function hasOnlyCost(options: ChargeOptions = NO_OPTIONS): boolean {
  for (const key in options) if (key !== 'cost') return false;
  return typeof options === 'object';
}

function checkWait(waitMs: number, signal: AbortSignal | undefined, isHold: boolean): void {
  let fault: string | undefined;
  if (!isHold) fault = 'waitMs and signal are only for hold, since a charge takes no slot';
  else if (!(Number.isInteger(waitMs) && waitMs >= 0 && waitMs <= MAX_WAIT_MS)) fault = `waitMs ${WAIT_RULE}`;
  else if (signal !== undefined && typeof signal?.throwIfAborted !== 'function')
    fault = 'signal must be an AbortSignal';
  if (fault) throw new QuotaError('invalid-options', fault);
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

/**
 * What a hold reserves in a unit, beyond its estimate. With its estimate, that is at most `mostForOneCall` of
 * `allowance`, which may be `Infinity`. A preflight leaves the reserving to the call that follows it.
 */
export function reservedIn(unit: string, { cost, upTo = {}, isPaid, isPreflight }: Request, allowance: number): number {
  if (isPaid) return NOT_COUNTED;
  if (isPreflight) return 0;
  const estimate = amountOf(cost, unit);
  const held = estimate === undefined ? 0 : Math.max(1, estimate);
  return Math.max(0, Math.min(MAX_UNITS, upTo[unit] as number, mostForOneCall(allowance)) - held);
}
