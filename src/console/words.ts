import type { Period } from '../model/limit.ts';
import { COMMON_TEXTS, Formats } from '../pages/formats.ts';
import { MONEY_UNIT } from '../policy/money.ts';
import type { Kind, Span } from './place.ts';

export const words = new Formats('en', COMMON_TEXTS);

/** Such as "per minute" or "in any 24 hours": the words for a limit, without its amount. */
export function periodName(period: Period): string {
  return words.amount({ unit: MONEY_UNIT, period }, 0, '').trim();
}

export const KIND_NAMES: Readonly<Record<Kind, readonly [one: string, many: string]>> = {
  user: ['User', 'Users'],
  agent: ['Agent', 'Agents'],
  operator: ['Operator', 'Operators'],
  tenant: ['Tenant', 'Tenants'],
};

const COMPACT = { notation: 'compact', maximumSignificantDigits: 3 } as const;
const compactNumbers = new Intl.NumberFormat('en', COMPACT);
const compactDollars = new Intl.NumberFormat('en', { ...COMPACT, style: 'currency', currency: 'USD' });
const percents = new Intl.NumberFormat('en', { style: 'percent', maximumSignificantDigits: 2, roundingMode: 'floor' });
const days = new Intl.DateTimeFormat('en', { timeZone: 'UTC', month: 'short', day: 'numeric' });

/** Such as "1.25M" or "$1.5K", where there is little room. */
export function compact(unit: string, units: number): string {
  return unit === MONEY_UNIT ? compactDollars.format(units / 1e6) : compactNumbers.format(units);
}

/** It rounds down, so that 100% means all. */
export function percentOf(part: number, whole: number): string {
  if (part > 0 && part < whole / 1000) return '<0.1%';
  return part >= whole && whole > 0 ? `${Math.floor((100 * part) / whole)}%` : percents.format(whole && part / whole);
}

/** A heading for a unit, or for `calls` or `refused`. */
export function measureName(measure: string): string {
  const name = measure === MONEY_UNIT ? 'spend' : measure.replaceAll('_', ' ');
  return name.charAt(0).toUpperCase() + name.slice(1);
}

/** Such as "1 user" or "1,200 users". */
export function count(number: number, noun: string): string {
  return `${words.number(number)} ${number === 1 ? noun : `${noun}s`}`;
}

// The console has no script to learn the visitor's time zone, and use is kept by UTC days. So all times are in UTC.

export const isoDate = (at: number): string => new Date(at).toISOString().slice(0, 10);
export const clockTime = (at: number): string => new Date(at).toISOString().slice(11, 16);
export const dayName = (at: number): string => days.format(at);

/** Such as "Jan 31, 09:00 UTC", with the year if it is not the present one. */
export function moment(at: number, now: number): string {
  const year = new Date(at).getUTCFullYear();
  return `${dayName(at)}${year === new Date(now).getUTCFullYear() ? '' : ` ${year}`}, ${clockTime(at)} UTC`;
}

/** Such as "Use since Jan 31, 09:00 UTC", or for whole days "Use from Jan 1 through Jan 31, 2027, in UTC". */
export function spanName({ from, to }: Span, now: number): string {
  if (to === undefined || to > now) return `Use since ${moment(from, now)}`;
  return `Use from ${dayName(from)} through ${dayName(to - 1)}, ${new Date(to - 1).getUTCFullYear()}, in UTC`;
}

/** Spells out control, bidi and other invisible characters, which could reorder text or make two ids look alike. */
export function visible(text: string): string {
  const hidden = /[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}]|[^\S ]|^ | $|(?<= ) /gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}
