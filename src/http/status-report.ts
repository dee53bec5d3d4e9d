// A caller's status as JSON. The status endpoint and the MCP status tool both give this.

import type { Reason, SharedReading } from '../model/decision.ts';
import type { Limit, SharedScope } from '../model/limit.ts';
import type { LimitStatus } from '../model/status.ts';
import type { Caller } from '../policy/caller.ts';
import { formatMoney, MONEY_UNIT } from '../policy/money.ts';
import type { Status } from '../quotas/status.ts';
import { wholeSeconds } from './fields.ts';
import { detailOf } from './refusal-detail.ts';

export interface StatusReport {
  /** `active`, or the `reason` with which calls are refused. */
  readonly state: 'active' | Reason;
  /** What the refusal would say, where waiting does not help. */
  readonly detail?: string;
  /** When it is `exhausted`: the time until every limit has room again. */
  readonly retryAfterSeconds?: number;
  /** By unit: what can be spent now, under all rates and budgets together. */
  readonly remaining: Readonly<Record<string, number>>;
  /** Rates and budgets. */
  readonly limits: readonly LimitReport[];
  readonly concurrency: readonly LimitReport[];
  readonly shared: readonly SharedReport[];
}

interface Figures {
  readonly name: string;
  readonly unit: string;
  /** Only for a rate. */
  readonly windowSeconds?: number;
  /** Only for a budget: `daily`, `weekly` or `monthly`. */
  readonly resets?: string;
  /** Only for a concurrency limit, which has no `resetSeconds`. */
  readonly concurrent?: true;
  /** What the caller can spend now. Others' use of the user's quota can lower it. */
  readonly remaining: number;
  /** The wait if the limit is spent; otherwise the time until the oldest use expires or the budget resets. */
  readonly resetSeconds?: number;
  /** Only for money: the same amounts as text, since a reader could take millionths for dollars. */
  readonly dollars?: Readonly<Record<string, string>>;
}

interface LimitReport extends Figures {
  /** An agent's share, or the whole limit for the person or a machine. */
  readonly allowance: number;
  /** The caller's own use, or its running calls. */
  readonly spent: number;
  /** What running calls have reserved. The RateLimit headers count these units as remaining. */
  readonly reserved?: number;
  /** What is left of the user's credit, which `allowance` includes a share of. */
  readonly credit?: number;
}

/** The size and use of a limit that spans users are not the caller's to know. */
interface SharedReport extends Figures {
  readonly scope: SharedScope;
}

type AnyLimit = LimitStatus | SharedReading;

export const UNLIMITED_REPORT: StatusReport = {
  state: 'active',
  remaining: {},
  limits: [],
  concurrency: [],
  shared: [],
};

export function statusReport({ refusal, limits, shared }: Status, caller: Caller, accountUrl?: string): StatusReport {
  const all = [...limits, ...shared];
  return {
    ...(refusal ? { state: refusal.reason, detail: detailOf(refusal, caller, undefined, accountUrl) } : stateOf(all)),
    remaining: leastByUnit(all.filter((reading) => !isConcurrent(reading))),
    limits: limits.filter((own) => !isConcurrent(own)).map(limitReport),
    concurrency: limits.filter(isConcurrent).map(limitReport),
    shared: shared.map((reading) => ({
      scope: reading.scope,
      ...figuresOf(reading, { remaining: reading.remaining }),
    })),
  };
}

function isConcurrent({ limit }: AnyLimit): boolean {
  return limit.period.kind === 'concurrent';
}

function stateOf(all: readonly AnyLimit[]): Pick<StatusReport, 'state' | 'retryAfterSeconds'> {
  const waits = all.filter(({ remaining }) => remaining === 0).map(({ resetMs }) => resetMs);
  if (waits.length === 0) return { state: 'active' };
  const waitMs = Math.max(...waits);
  return { state: 'exhausted', ...(Number.isFinite(waitMs) && { retryAfterSeconds: wholeSeconds(waitMs) }) };
}

function leastByUnit(all: readonly AnyLimit[]): Record<string, number> {
  const least = new Map<string, number>();
  for (const { limit, remaining } of all) least.set(limit.unit, Math.min(remaining, least.get(limit.unit) ?? Infinity));
  return Object.fromEntries(least);
}

function limitReport(own: LimitStatus): LimitReport {
  const { allowance, spent, remaining, reserved, credit } = own;
  const occasional = { ...(reserved > 0 && { reserved }), ...(credit !== undefined && { credit }) };
  return figuresOf(own, { allowance, spent, remaining, ...occasional });
}

function figuresOf<Amounts extends { readonly remaining: number }>(
  reading: AnyLimit,
  amounts: Amounts,
): Figures & Amounts {
  const { limit, resetMs } = reading;
  // An allowance of nothing never resets.
  const hasReset = !isConcurrent(reading) && Number.isFinite(resetMs);
  return {
    name: limit.name,
    unit: limit.unit,
    ...periodOf(limit),
    ...amounts,
    ...(hasReset && { resetSeconds: wholeSeconds(resetMs) }),
    ...(limit.unit === MONEY_UNIT && { dollars: inDollars(amounts) }),
  };
}

function periodOf({ period }: Limit): Pick<Figures, 'windowSeconds' | 'resets' | 'concurrent'> {
  if (period.kind === 'rolling') return { windowSeconds: period.perMs / 1000 };
  return period.kind === 'calendar' ? { resets: period.resets } : { concurrent: true };
}

function inDollars(amounts: Readonly<Record<string, number>>): Record<string, string> {
  return Object.fromEntries(Object.entries(amounts).map(([name, millionths]) => [name, formatMoney(millionths)]));
}
