import type { z } from 'zod';
import { MAX_UNITS } from '../model/limit.ts';
import { MONEY_UNIT, moneyLimitSchema } from '../policy/money.ts';
import { Failure } from './failure.ts';

const WHOLE_NUMBER = /^(?:\d+|[1-9]\d{0,2}(?:[, _]\d{3})+)$/;
const NUMBER_RULE = `Enter a whole number from 1 to ${MAX_UNITS.toLocaleString('en')}, such as 500 or 2,000,000.`;
const MONEY_RULE = 'Enter dollars above zero, such as 20, 2.50 or 1,500.';

/** An amount as it was typed into `field`, in whole units. Money may lack its dollar sign. */
export function parseAmount(typed: string, unit: string, field: string): number {
  const text = typed.normalize('NFKC').trim();
  const amount = unit === MONEY_UNIT ? millionthsOf(text) : wholeNumberOf(text);
  if (amount >= 1 && amount <= MAX_UNITS) return amount;
  throw new Failure('invalid', unit === MONEY_UNIT ? MONEY_RULE : NUMBER_RULE, field);
}

function millionthsOf(text: string): number {
  return moneyLimitSchema.safeParse(text.startsWith('$') ? text : `$${text}`).data?.millionths ?? Number.NaN;
}

function wholeNumberOf(text: string): number {
  return WHOLE_NUMBER.test(text) ? Number(text.replace(/\D/g, '')) : Number.NaN;
}

/** Reads JSON that the console itself put in a link or a form. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw new Failure('bad-request');
  }
}
