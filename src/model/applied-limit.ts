import type { Period } from './limit.ts';
import { HOUR_MS } from './period.ts';

/** A rolling counter groups its units into so many buckets a window. That bounds its size, and wastes 5% at most. */
export const BUCKETS = 20;

/**
 * A limit as it applies to one caller, in plain numbers. It is all that the rules see of a policy, and a log stores it
 * with each call, so every process reaches the same verdict whatever its own policy and time-zone data.
 */
export interface AppliedLimit {
  readonly key: string;
  readonly kind: Period['kind'] | 'aligned';
  readonly shadow: boolean;
  /** A tally only counts, and refuses nothing. See `Limit.tallyOf`, reservations.ts and demand.ts for the three kinds. */
  readonly isTally: boolean;
  readonly size: number;
  readonly ceiling: number;
  /** The most that this caller may hold. */
  readonly allowance: number;
  /** 0 for a calendar limit. */
  readonly perMs: number;
  readonly bucketMs: number;
  /** The period for which a calendar limit was applied, and the end of the next. Other limits have no edges. */
  readonly startsAt: number;
  readonly endsAt: number;
  readonly nextEndsAt: number;
  /** Only for a monthly budget: the `lastPeriodEnd` from which its edges were worked out. See renewal.ts. */
  readonly follows: number | undefined;
  /** Only if the period ends early because its month is short: the day on which the user renews, such as 31. */
  readonly hiddenDay: number | undefined;
  /** Where its pool was in the last state that it was applied to. Most users' states have the same pools in the same order. */
  offset: number;
}

/** `times` is a calendar limit's three edges and perhaps `follows` and `hiddenDay`, or any other limit's `perMs`. */
export function appliedLimit(
  { key, shadow, isTally, size, ceiling }: Pick<AppliedLimit, 'key' | 'shadow' | 'isTally' | 'size' | 'ceiling'>,
  allowance: number,
  kind: AppliedLimit['kind'],
  times: readonly number[],
): AppliedLimit {
  const [perMs = 0] = kind === 'calendar' ? [] : times;
  const [startsAt = -Infinity, endsAt = Infinity, nextEndsAt = Infinity, follows, hiddenDay] =
    kind === 'calendar' ? times : [];
  const bucketMs = Math.max(1, Math.floor(perMs / BUCKETS));
  return {
    key,
    kind,
    shadow,
    isTally,
    size,
    ceiling,
    allowance,
    perMs,
    bucketMs,
    startsAt,
    endsAt,
    nextEndsAt,
    follows,
    hiddenDay,
    offset: 0,
  };
}

/** When the units of a call admitted at `at` expire. */
export function expiryOf({ kind, perMs, bucketMs, endsAt }: AppliedLimit, at: number): number {
  if (kind === 'calendar') return endsAt;
  return kind === 'aligned' ? bucketStart(at + perMs, bucketMs) + bucketMs - 1 : at + perMs;
}

export function bucketStart(time: number, bucketMs: number): number {
  return Math.floor(time / bucketMs) * bucketMs;
}

/** Whether the limit was applied for the period that `now` lies in. If not, it must be applied again. */
export function isCurrent({ startsAt, endsAt }: AppliedLimit, now: number): boolean {
  return startsAt <= now && now < endsAt;
}

/** Whether use lasts so long that losing it matters: an hour or more. Losing a tally hands out no quota. */
export function isLongLived({ kind, isTally, perMs }: AppliedLimit): boolean {
  return !isTally && (kind === 'calendar' || perMs >= HOUR_MS);
}

/** An applied limit as it is stored, in a log's record or a saved hold. Every later release must read it. */
export type StoredLimit = [
  key: string,
  /** The index in `KINDS`, plus 4 for a shadow limit and 8 for a tally. */
  flags: number,
  size: number,
  ceiling: number,
  allowance: number,
  ...times: number[],
];

const KINDS = ['rolling', 'aligned', 'calendar', 'concurrent'] as const;

export function storeLimit(limit: AppliedLimit): StoredLimit {
  const { key, kind, shadow, isTally, size, ceiling, allowance, perMs, startsAt, endsAt, nextEndsAt } = limit;
  const times = kind === 'calendar' ? [startsAt, endsAt, nextEndsAt] : [perMs];
  if (limit.follows !== undefined) times.push(limit.follows);
  if (limit.hiddenDay !== undefined) times.push(limit.hiddenDay);
  return [key, KINDS.indexOf(kind) + (shadow ? 4 : 0) + (isTally ? 8 : 0), size, ceiling, allowance, ...times];
}

export function loadLimit([key, flags, size, ceiling, allowance, ...times]: StoredLimit): AppliedLimit {
  const figures = { key, shadow: (flags & 4) !== 0, isTally: (flags & 8) !== 0, size, ceiling };
  return appliedLimit(figures, allowance, KINDS[flags % 4] ?? 'rolling', times);
}
