// The override form has one field for each limit. The field's name holds the rest of that limit as a policy would write
// it, so the form can be read without asking a store which limits it was made from.

import * as z from 'zod';
import type { Period } from '../model/limit.ts';
import type { Override, WrittenLimits } from '../policy/adjustment.ts';
import { isLimit, limitsSchema } from '../policy/limits.ts';
import { figureOf, MONEY_UNIT } from '../policy/money.ts';
import { dayOfMonthSchema, formatDuration } from '../policy/values.ts';
import type { OverrideTerms } from '../quotas/adjustments/controls.ts';
import type { LimitUsage } from '../quotas/usage.ts';
import { Failure } from './failure.ts';
import { parseAmount, parseEnd, parseJson } from './form-values.ts';
import { periodName } from './words.ts';

type Written = WrittenLimits[number];

/** A limit that applies now. */
export type PresentLimit = Pick<LimitUsage, 'unit' | 'period' | 'limit' | 'toppedUp'>;

export interface LimitField {
  readonly name: string;
  readonly unit: string;
  /** Such as "per minute". */
  readonly period: string;
  /** The size in the earlier override, as it would be typed. */
  readonly value?: string | undefined;
  readonly present?: number | undefined;
}

const PREFIX = 'limit:';

/** What a limit that the form adds may be counted over. */
export const NEW_PERIODS: Readonly<Record<string, Written>> = {
  'per second': { per: '1s' },
  'per minute': { per: '1m' },
  'per hour': { per: '1h' },
  'in any 24 hours': { per: '24h' },
  'per day': { resets: 'daily' },
  'per week': { resets: 'weekly' },
  'per month': { resets: 'monthly' },
};

/** A field for each limit of the override being replaced, each that applies now, and any other in a `sent` form. */
export function limitFields(
  present: readonly PresentLimit[],
  earlier: Override | undefined,
  sent?: URLSearchParams,
): LimitField[] {
  const fields = new Map<string, LimitField>();
  const add = (field: LimitField, winning?: Partial<LimitField>): void => {
    const key = `${field.unit} ${field.period}`;
    fields.set(key, { ...field, ...fields.get(key), ...winning });
  };
  for (const written of earlier?.limits ?? []) {
    const { unit, size } = sizeOf(written);
    add({ ...fieldOf({ ...written, unit }), value: String(size === 'unlimited' ? size : figureOf(size, unit)) });
  }
  for (const { unit, period, limit, toppedUp = 0 } of present) {
    add({ ...fieldOf({ unit, ...writtenPeriod(period) }), present: limit - toppedUp });
  }
  // What was typed is found by the field's name, which a newer override of the same limit may spell otherwise.
  for (const name of sent?.keys() ?? []) if (name.startsWith(PREFIX)) add(fieldOf(restOf(name)), { name });
  return [...fields.values()];
}

export function sizeOf(written: Written): { readonly unit: string; readonly size: number | 'unlimited' } {
  return limitsSchema.parse([written])[0] as ReturnType<typeof sizeOf>;
}

/** A written limit's period, in words. It is empty for an `unlimited` that covers all of a unit's limits. */
export function periodWords({ per, resets, concurrent }: Written): string {
  if (concurrent === undefined && per === undefined && resets === undefined) return '';
  const size = concurrent === undefined ? { limit: 1, per, resets } : { concurrent: 1 };
  const [limit] = limitsSchema.safeParse([size]).data ?? [];
  return limit && isLimit(limit) ? periodName(limit.period) : '';
}

function fieldOf(written: Written & { readonly unit: string }): LimitField {
  const name = PREFIX + JSON.stringify({ ...written, limit: undefined, concurrent: written.concurrent && 1 });
  return { name, unit: written.unit, period: periodWords(written) };
}

function writtenPeriod(period: Period): Written {
  if (period.kind === 'rolling') return { per: formatDuration(period.perMs) };
  return period.kind === 'calendar' ? { resets: period.resets, timeZone: period.timeZone } : { concurrent: 1 };
}

/** All of a limit but its size, from its field's name. `override` checks what is not checked here. */
function restOf(field: string): Written & { readonly unit: string } {
  return parseJson(z.looseObject({ unit: z.string() }), field.slice(PREFIX.length));
}

export function termsOf(form: URLSearchParams, now: number): OverrideTerms {
  const limits = [...form].flatMap(([field, typed]): Written[] => {
    if (typed.trim() === '') return [];
    if (field.startsWith(PREFIX)) return [sized(restOf(field), typed, field)];
    if (field !== 'size') return [];
    return [sized({ unit: form.get('unit') ?? '', ...NEW_PERIODS[form.get('period') ?? ''] }, typed, field)];
  });
  const plan = form.get('plan') || undefined;
  const renewsOn = dayOf(form.get('renewsOn'));
  if (!plan && !renewsOn && limits.length === 0)
    throw new Failure('invalid', 'Choose a plan, or enter at least one limit.');
  return { plan, limits: limits.length > 0 ? limits : undefined, renewsOn, until: parseEnd(form.get('until'), now) };
}

function sized(rest: Written & { readonly unit: string }, typed: string, field: string): Written {
  const { unit, ...period } = rest;
  const isUnlimited = typed.trim().toLowerCase() === 'unlimited';
  // A budget of $0 makes a prepaid account.
  const least = unit === MONEY_UNIT && rest.resets ? 0 : 1;
  const size = isUnlimited ? 'unlimited' : figureOf(parseAmount(typed, unit, field, least), unit);
  const needsUnit = unit === MONEY_UNIT ? isUnlimited : unit !== 'requests';
  return { ...period, ...(needsUnit && { unit }), [rest.concurrent ? 'concurrent' : 'limit']: size };
}

function dayOf(typed: string | null): number | undefined {
  if (!typed?.trim()) return undefined;
  const day = dayOfMonthSchema.safeParse(Number(typed));
  if (day.success) return day.data;
  throw new Failure('invalid', 'Enter a day of the month, from 1 to 31.', 'renewsOn');
}
