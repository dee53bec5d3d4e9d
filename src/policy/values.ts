import ms from 'ms';
import * as z from 'zod';
import { type BasisPoints, MAX_UNITS } from '../model/limit.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { parsePercent } from './percent.ts';

/** A share is always written with its percent sign, since `1` could mean 1% or everything. */
export type Percent = `${number}%`;

export const MAX_ID_LENGTH = 512;

/** Half of a surrogate pair is not text: two ids that differ only there would be one id in UTF-8. */
export function isId(value: unknown): value is string {
  return typeof value === 'string' && value.length > 0 && value.length <= MAX_ID_LENGTH && value.isWellFormed();
}

export const ID_RULE = `must be text of 1 to ${MAX_ID_LENGTH} characters`;

export const idSchema = z.string({ error: `${ID_RULE}; put a number in quotes` }).refine(isId, ID_RULE);

const DAY_RULE = 'must be a day of the month, from 1 to 31';
export const dayOfMonthSchema = z.int({ error: DAY_RULE }).min(1, DAY_RULE).max(31, DAY_RULE);

export const flagSchema = z.boolean({ error: 'must be true or false' });

export function unitsRule(least: number): string {
  return `must be a whole number from ${least} to ${MAX_UNITS}, written in digits alone`;
}

export function unitsSchema(least: number): z.ZodNumber {
  const error = unitsRule(least);
  return z.number({ error }).int({ error, abort: true }).min(least, { error }).max(MAX_UNITS, { error });
}

const PERCENT_RULE = 'must be from 0% to 100%, with its percent sign and at most two decimals, such as 25% or 12.5%';

export const percentSchema = z.string({ error: PERCENT_RULE }).transform((text, context): BasisPoints => {
  const points = parsePercent(text);
  if (points === undefined) context.addIssue(PERCENT_RULE);
  return points ?? z.NEVER;
});

export function formatPercent(points: BasisPoints): Percent {
  return `${points / 100}%`;
}

const DURATION_RULE = 'must be a number with a unit of time, such as 30s, 1m, 1h or 1d';

/** A duration as people write it, in whole milliseconds. `forMonths` is what to write in place of months. */
export function durationWith(forMonths: string, leastMs = 1): z.ZodType<number, string> {
  return z.string({ error: DURATION_RULE }).transform((written, context): number => {
    const text = written.trim();
    const refuse = (message: string): never => {
      context.addIssue(message);
      return z.NEVER;
    };
    const amount = /^([\d.]+)\s*M$/.exec(text)?.[1];
    if (amount !== undefined) return refuse(`${text} is ambiguous: write ${amount}m for minutes, or ${forMonths}`);
    if (/month|^[\d.\s]*(mos?|mons?|mths?)$/i.test(text)) return refuse(`months differ in length; write ${forMonths}`);
    // `ms` takes a bare number for milliseconds, which is rarely what its writer meant.
    const durationMs = /[a-z]$/i.test(text) ? Math.round(ms(text as ms.StringValue)) : Number.NaN;
    return durationMs >= leastMs ? durationMs : refuse(DURATION_RULE);
  });
}

export const durationSchema = durationWith('a number of days such as 30d for months');

const TIME_UNITS = [
  ['d', DAY_MS],
  ['h', HOUR_MS],
  ['m', 60_000],
  ['s', 1000],
] as const;

/** The shortest exact spelling, so that `60s` and `1 minute` are both `1m`. */
export function formatDuration(durationMs: number): string {
  const [unit, unitMs] = TIME_UNITS.find(([, size]) => durationMs % size === 0) ?? ['ms', 1];
  return `${durationMs / unitMs}${unit}`;
}
