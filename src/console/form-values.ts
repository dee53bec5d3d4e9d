import * as z from 'zod';
import { MAX_UNITS } from '../model/limit.ts';
import { asPercentage } from '../pages/typed-share.ts';
import { MONEY_UNIT, moneyLimitSchema } from '../policy/money.ts';
import { parsePercent } from '../policy/percent.ts';
import { Failure } from './failure.ts';

const WHOLE_NUMBER = /^(?:\d+|[1-9]\d{0,2}(?:[, _]\d{3})+)$/;
const NUMBER_RULE = `Enter a whole number from 1 to ${MAX_UNITS.toLocaleString('en')}, such as 500 or 2,000,000.`;
const MONEY_RULE = 'Enter dollars above zero, such as 20, 2.50 or 1,500.';

/** An amount as it was typed into `field`, in whole units. Money may lack its dollar sign. */
export function parseAmount(typed: string, unit: string, field: string, least = 1): number {
  const text = typed.normalize('NFKC').trim();
  const amount = unit === MONEY_UNIT ? millionthsOf(text) : wholeNumberOf(text);
  if (amount >= least && amount <= MAX_UNITS) return amount;
  throw new Failure('invalid', unit === MONEY_UNIT ? MONEY_RULE : NUMBER_RULE, field);
}

function millionthsOf(text: string): number {
  return moneyLimitSchema.safeParse(text.startsWith('$') ? text : `$${text}`).data?.millionths ?? Number.NaN;
}

function wholeNumberOf(text: string): number {
  return WHOLE_NUMBER.test(text) ? Number(text.replace(/\D/g, '')) : Number.NaN;
}

export function parseShare(typed: string | null): string | undefined {
  if (!typed?.trim()) return undefined;
  const share = asPercentage(typed);
  if (parsePercent(share) !== undefined) return share;
  throw new Failure('invalid', 'Enter a number from 0 to 100, such as 25 or 12.5, or leave it empty.', 'share');
}

/** The field has no time zone, and its label says UTC. */
export function parseEnd(typed: string | null, now: number): number | undefined {
  if (!typed) return undefined;
  const end = z.iso.datetime({ local: true }).safeParse(typed).success ? Date.parse(`${typed}Z`) : Number.NaN;
  if (end > now) return end;
  throw new Failure('invalid', 'Enter a date and a time that are still to come, in UTC, or leave it empty.', 'until');
}

/** Reads JSON that the console itself put in a link or a form. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw new Failure('bad-request');
  }
}
