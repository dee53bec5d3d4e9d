import * as z from 'zod';
import { type Limit, type Period, RESETS } from '../model/limit.ts';
import { DAY_MS } from '../model/period.ts';
import { addFaults, section } from './faults.ts';
import { MONEY_UNIT, type Money, moneyLimitSchema, moneyRuleFor, soundsLikeDollars } from './money.ts';
import { timeZoneSchema } from './time-zone.ts';
import { durationWith, flagSchema, formatDuration, unitsRule, unitsSchema } from './values.ts';

/** How long a dead process's concurrency slots stay taken. A live process renews its slots every third of this, 5 s. */
export const SLOT_MS = 15_000;

const WINDOW_RULE = 'must be from 100ms to 366d';
const WORD_RULE = 'must be 1 to 40 letters, digits, underscores or hyphens';
const LIST_RULE = 'must be a list of limits, such as [{ limit: 100, per: 1m }]';
const PREPAID_RULE = 'must be more than $0; for a prepaid account, write { limit: $0, resets: monthly }';
const KIND_RULE =
  'must be one of { limit: 100, per: 1m }, { limit: 5000, resets: daily } (with a timeZone if you like) or { concurrent: 4 }';

/** The name of a unit or a limit. */
export const WORD = /^[\w-]{1,40}$/;

const wordSchema = z.string({ error: WORD_RULE }).regex(WORD, {
  error: ({ input }) => (input === '$' ? 'must be left out for money; write limit: $20' : WORD_RULE),
});

const SIZE_RULE = `${unitsRule(1)}, or unlimited; for money, write dollars such as $20`;

const sizeSchema = z.union([unitsSchema(1), z.literal('unlimited'), moneyLimitSchema], {
  error: ({ input }) => moneyRuleFor(input) ?? SIZE_RULE,
});

const windowSchema = durationWith('resets: monthly in place of per for calendar months, or 30d for any 30 days').refine(
  (perMs) => perMs >= 100 && perMs <= 366 * DAY_MS,
  WINDOW_RULE,
);

/** A limit before its plan's reserve is known. */
export type LimitSpec = Omit<Limit, 'ceiling'>;

/**
 * An entry that says `unlimited`, to show that a limit was left out on purpose. It counts nothing, so a user who moves
 * to a plan with a budget starts with all of that budget.
 */
export interface NoLimit {
  readonly size: 'unlimited';
  readonly unit: string;
  /** The `key` that a limit of this unit and period would have, if the entry names a period. */
  readonly key: string | undefined;
}

export type LimitEntry = LimitSpec | NoLimit;

export function isLimit(entry: LimitEntry): entry is LimitSpec {
  return entry.size !== 'unlimited';
}

type Size = number | Money | 'unlimited';

/** A limit as it is written in a policy or an override. */
export type WrittenLimit = {
  /** The size: a whole number up to 10¹², dollars such as `'$20'`, or `unlimited`. It needs `per` or `resets`. */
  limit?: Size | undefined;
  /** The window of a rolling limit, from `100ms` to `366d`. */
  per?: string | undefined;
  /** The period of a budget. It ends at midnight: each day, before Monday, or before the 1st or the billing day. */
  resets?: (typeof RESETS)[number] | undefined;
  /** An IANA name such as `Europe/London`, for `resets`. Default: `UTC`. */
  timeZone?: string | undefined;
  /** In place of `limit`: the most calls at once or, with a `unit`, the most of that unit that they may hold. */
  concurrent?: Size | undefined;
  /** What it counts. Default: `requests`. Leave it out for dollars. */
  unit?: string | undefined;
  /** Its name in headers. Default: its unit and period, as in `tokens_monthly`, or `1m` for requests. */
  name?: string | undefined;
  /** Report what this limit would refuse, and refuse nothing. Default: false. */
  shadow?: boolean | undefined;
};

const limitSchema = section({
  limit: sizeSchema.optional(),
  per: windowSchema.optional(),
  resets: z.enum(RESETS, { error: 'must be daily, weekly or monthly' }).optional(),
  timeZone: timeZoneSchema.optional(),
  concurrent: sizeSchema.optional(),
  unit: wordSchema.optional(),
  name: wordSchema.optional(),
  shadow: flagSchema.default(false),
}).transform(({ limit, per, resets, timeZone, concurrent, unit: writtenUnit, name, shadow }, context): LimitEntry => {
  const written = limit ?? concurrent;
  const isMoney = typeof written === 'object';
  const size = isMoney ? written.millionths : written;
  const unit = isMoney ? MONEY_UNIT : (writtenUnit ?? 'requests');
  if (size === 0 && resets === undefined)
    addFaults(context, [{ path: [limit ? 'limit' : 'concurrent'], message: PREPAID_RULE }]);
  if (isMoney && writtenUnit !== undefined && writtenUnit !== MONEY_UNIT && !soundsLikeDollars(writtenUnit)) {
    addFaults(context, [
      { path: ['unit'], message: `is ${writtenUnit}, but the limit is in dollars; remove one of the two` },
    ]);
  }
  const kinds = [per, resets, concurrent].filter((value) => value !== undefined).length;
  if (size === 'unlimited' && kinds === 0) return { size, unit, key: undefined };
  if (size === undefined || kinds !== 1 || (limit && concurrent) || (timeZone && !resets)) {
    context.addIssue(KIND_RULE);
    return z.NEVER;
  }
  const label = per ? formatDuration(per) : (resets ?? 'concurrent');
  const key = `${unit}/${label}`;
  if (size === 'unlimited') return { size, unit, key };
  let period: Period = { kind: 'concurrent', perMs: SLOT_MS };
  if (per) period = { kind: 'rolling', perMs: per, aligned: false };
  if (resets) period = { kind: 'calendar', resets, timeZone: timeZone ?? 'UTC' };
  const shown = name ?? (unit === 'requests' ? label : `${unit}_${label}`);
  return { key, name: shown, unit, period, size, shadow, ...(size === 0 && { isPrepaid: true }) };
});

/** Gives a shadow limit its own counter and name when an enforced limit has the same unit and period. */
function separateTrials(entries: LimitEntry[]): LimitEntry[] {
  return entries.map((limit) => {
    if (!isLimit(limit) || !limit.shadow) return limit;
    const twin = entries.filter(isLimit).find(({ key, shadow }) => !shadow && key === limit.key);
    if (!twin) return limit;
    return {
      ...limit,
      key: `${limit.key}/shadow`,
      name: twin.name === limit.name ? `${limit.name}_shadow` : limit.name,
    };
  });
}

/** What is wrong with `entry` beside the other entries of its list, if anything. */
function clashOf(entry: LimitEntry, index: number, entries: readonly LimitEntry[]): string | undefined {
  const limits = entries.filter(isLimit);
  if (!isLimit(entry)) {
    const { unit, key } = entry;
    const isLimited = limits.some((limit) => !limit.shadow && (key ? limit.key === key : limit.unit === unit));
    return isLimited ? `says unlimited, but this list also limits ${unit}; keep one of the two` : undefined;
  }
  const earlier = entries.slice(0, index).filter(isLimit);
  if (earlier.some(({ key }) => key === entry.key)) {
    return 'has the same unit and period as an earlier limit; keep one of the two';
  }
  if (earlier.some(({ name }) => name.toLowerCase() === entry.name.toLowerCase())) {
    return `has the same name as an earlier limit, ${entry.name}; give each its own`;
  }
  return undefined;
}

export const limitsSchema: z.ZodType<LimitEntry[], WrittenLimit[]> = z
  .array(limitSchema, { error: LIST_RULE })
  .min(1, 'must have at least one limit, such as { limit: 100, per: 1m }')
  .max(16, 'must have at most 16 limits')
  .transform((written, context) => {
    const entries = separateTrials(written);
    entries.map(clashOf).forEach((message, index) => {
      if (message) context.addIssue({ code: 'custom', path: [index], message });
    });
    return entries;
  });

/** Limits that span users cannot be concurrency limits, since processes lease their units in blocks. */
export const sharedLimitsSchema = limitsSchema.refine(
  (entries) => entries.filter(isLimit).every(({ period }) => period.kind !== 'concurrent'),
  'must not have a concurrent limit; those are per user, so put it under user or a plan',
);

/** A list that replaces the default one, for a plan or a tenant. `unlimited` in place of the list becomes null. */
export function replacementSchema(
  list: typeof limitsSchema,
): z.ZodType<LimitEntry[] | null, WrittenLimit[] | 'unlimited'> {
  return z.preprocess((written: WrittenLimit[] | 'unlimited', context) => {
    // In YAML, a key with nothing after it is null too, and that must not lift every limit.
    if (written === null) context.addIssue(`${LIST_RULE}, or unlimited`);
    return written === 'unlimited' ? null : written;
  }, list.nullable());
}

/**
 * The units that `defaults` enforces a limit on, and that `replacement` neither limits nor calls unlimited. A shadow
 * limit refuses nothing, and `concurrent: unlimited` says nothing of how much may be spent.
 */
export function omittedUnits(defaults: readonly LimitEntry[], replacement: readonly LimitEntry[]): string[] {
  const replaces = (entry: LimitEntry, { unit, key }: LimitSpec): boolean =>
    entry.unit === unit && (isLimit(entry) ? !entry.shadow : entry.key === key || entry.key !== `${unit}/concurrent`);
  const omitted = defaults
    .filter(isLimit)
    .filter((limit) => !limit.shadow && !replacement.some((entry) => replaces(entry, limit)));
  return [...new Set(omitted.map(({ unit }) => unit))];
}
