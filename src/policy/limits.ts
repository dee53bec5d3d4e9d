import { z } from 'zod';
import type { Limit, Period } from '../model/limit.ts';
import { section } from './faults.ts';
import { durationSchema, formatDuration, unitsSchema } from './values.ts';

/** How long a dead process's concurrency slots stay taken. A live process renews its slots every third of this, 5 s. */
export const SLOT_MS = 15_000;

const WINDOW_RULE = 'must be from 100ms to 366d';
const WORD_RULE = 'must be 1 to 40 letters, digits, underscores or hyphens';
const ZONE_RULE = 'must be an IANA time zone, such as Europe/Berlin or UTC';
const KIND_RULE =
  'must be one of { limit: 100, per: 1m }, { limit: 5000, resets: daily } (with a timeZone if you like) or { concurrent: 4 }';

const wordSchema = z.string({ error: WORD_RULE }).regex(/^[\w-]{1,40}$/, WORD_RULE);

function isTimeZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en-US', { timeZone }));
  } catch {
    return false;
  }
}

/** A limit before its plan's reserve is known. */
export type LimitSpec = Omit<Limit, 'ceiling'>;

const limitSchema = section({
  limit: unitsSchema(1).optional(),
  per: durationSchema.refine((perMs) => perMs >= 100 && perMs <= 366 * 86_400_000, WINDOW_RULE).optional(),
  resets: z.enum(['daily', 'monthly'], { error: 'must be daily or monthly' }).optional(),
  timeZone: z.string({ error: ZONE_RULE }).refine(isTimeZone, ZONE_RULE).optional(),
  concurrent: unitsSchema(1).optional(),
  unit: wordSchema.default('requests'),
  name: wordSchema.optional(),
  shadow: z.boolean({ error: 'must be true or false' }).default(false),
}).transform(({ limit, per, resets, timeZone, concurrent, unit, name, shadow }, context): LimitSpec => {
  const size = limit ?? concurrent;
  const kinds = [per, resets, concurrent].filter((value) => value !== undefined).length;
  if (size === undefined || kinds !== 1 || (limit && concurrent) || (timeZone && !resets)) {
    context.addIssue(KIND_RULE);
    return z.NEVER;
  }
  let period: Period = { kind: 'concurrent', perMs: SLOT_MS };
  if (per) period = { kind: 'rolling', perMs: per, aligned: false };
  if (resets) period = { kind: 'calendar', resets, timeZone: timeZone ?? 'UTC' };
  const label = per ? formatDuration(per) : (resets ?? 'concurrent');
  const shown = name ?? (unit === 'requests' ? label : `${unit}_${label}`);
  return { key: `${unit}/${label}`, name: shown, unit, period, size, shadow };
});

/** Gives a shadow limit its own counter and name when an enforced limit has the same unit and period. */
function separateTrials(limits: LimitSpec[]): LimitSpec[] {
  return limits.map((limit) => {
    const twin = limits.find(({ key, shadow }) => limit.shadow && !shadow && key === limit.key);
    if (!twin) return limit;
    return {
      ...limit,
      key: `${limit.key}/shadow`,
      name: twin.name === limit.name ? `${limit.name}_shadow` : limit.name,
    };
  });
}

export const limitsSchema = z
  .array(limitSchema, { error: 'must be a list of limits, such as [{ limit: 100, per: 1m }]' })
  .min(1, 'must have at least one limit, such as { limit: 100, per: 1m }')
  .max(16, 'must have at most 16 limits')
  .transform((written, context) => {
    const limits = separateTrials(written);
    limits.forEach((limit, index) => {
      const earlier = limits.slice(0, index);
      const fault = (message: string): void => context.addIssue({ code: 'custom', path: [index], message });
      if (earlier.some(({ key }) => key === limit.key)) {
        fault('has the same unit and period as an earlier limit; keep one of the two');
      } else if (earlier.some(({ name }) => name.toLowerCase() === limit.name.toLowerCase())) {
        fault(`has the same name as an earlier limit, ${limit.name}; give each its own`);
      }
    });
    return limits;
  });

/** Limits that span users cannot be concurrency limits, since processes lease their units in blocks. */
export const sharedLimitsSchema = limitsSchema.refine(
  (limits) => limits.every(({ period }) => period.kind !== 'concurrent'),
  'must not have a concurrent limit; those are per user, so put it under user or a plan',
);
