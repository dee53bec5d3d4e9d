import * as z from 'zod';
import { MAX_UNITS } from '../model/limit.ts';

/** Money is counted in whole millionths of a US dollar. */
export const MONEY_UNIT = 'microusd';

/** Dollars as they are written in a policy or a cost, such as `$20` or `$0.15`. */
export type Money = `$${string}`;

const MILLION = 1_000_000;

/** A function, since the first use of `Intl` takes about 10 ms, which importing the package should not. */
function moneyRule(): string {
  return `must be dollars from $0 to ${formatMoney(MAX_UNITS)}, with at most six decimals, such as $20 or $0.15`;
}

/** Dollars as people write them, such as `$2.50`, in millionths. */
export const moneySchema = z.string({ error: moneyRule }).transform((text, context): number => {
  const [, dollars, decimals = ''] =
    /^\$\s*(\d+|[1-9]\d{0,2}(?:,\d{3})+|(?=\.))(?:\.(\d{1,6}))?$/.exec(text.trim()) ?? [];
  const amount = Number(dollars?.replaceAll(',', '')) * MILLION + Number(decimals.padEnd(6, '0'));
  if (!(amount <= MAX_UNITS)) context.addIssue(moneyRule());
  return amount;
});

/** As one alternative of a union, this shows TypeScript and editors what money looks like. */
const dollarTextSchema = z.templateLiteral(['$', z.string().regex(/[\d\s.].*/)]);

const millionthsSchema = moneySchema as z.ZodType<number, Money>;

/** Dollars as a cost, in which `$0.01` is `{ microusd: 10000 }`. */
export const moneyCostSchema = dollarTextSchema
  .pipe(millionthsSchema)
  .transform((amount) => ({ [MONEY_UNIT]: amount }));

/** In much of the world, `$1.500` is fifteen hundred dollars. */
const AMBIGUOUS = /^\$\s*[1-9]\d{0,2}\.\d{3}$/;
const AMBIGUOUS_RULE = 'is ambiguous; write $1.50 or $1500 for $1.500';

/** Dollars as the size of a limit. */
export const moneyLimitSchema = dollarTextSchema
  .refine((text) => !AMBIGUOUS.test(text), AMBIGUOUS_RULE)
  .pipe(millionthsSchema)
  .transform((millionths) => ({ millionths }));

/** The rule that a value breaks if it was meant as money, as `20 USD` or `€20` was. */
export function moneyRuleFor(written: unknown): string | undefined {
  if (typeof written !== 'string') return undefined;
  if (written.startsWith('${')) return 'has $$ before {, which is not filled in; put the dollar sign in the variable';
  if (written.startsWith('$')) return AMBIGUOUS.test(written) ? AMBIGUOUS_RULE : moneyRule();
  if (/\$|usd|dollar/i.test(written)) return 'must have the dollar sign first and no other word, as in $20';
  return /\p{Sc}|eur|gbp/iu.test(written) ? 'must be in US dollars, such as $20, since prices are' : undefined;
}

/** Whether a unit's name says dollars. Like any name but `microusd`, it is a unit of the application's own. */
export function soundsLikeDollars(unit: string): boolean {
  return /^(usd|dollars?)$/i.test(unit);
}

/** For an amount in a unit that nothing counts: how to write it, if it was meant as money, as `20 USD` was. */
export function dollarsAdvice(unit: string): string | undefined {
  return moneyRuleFor(unit) && unit !== MONEY_UNIT
    ? 'Write money in US dollars, with the sign first and no unit, as in $20'
    : undefined;
}

/** A number of units as a policy would have it: `1500`, or `$0.0015` if the unit is money. */
export function figureOf(amount: number, unit: string | undefined): number | string {
  return unit === MONEY_UNIT ? formatMoney(amount) : amount;
}

/** A unit's name for people, beside figures from `figureOf`. */
export function unitLabel(unit: string): string {
  return unit === MONEY_UNIT ? 'money' : unit;
}

/** Such as `1500 tokens` or `$20`. */
export function formatAmount(amount: number, unit: string): string {
  return unit === MONEY_UNIT ? formatMoney(amount) : `${amount} ${unit}`;
}

export function dollarsOf(millionths: number): number {
  return millionths / MILLION;
}

/** The exact amount, as in `$20`, `$2.50` or `$0.000125`. */
export function formatMoney(millionths: number): string {
  const minimumFractionDigits = millionths % MILLION === 0 ? 0 : 2;
  return `$${(millionths / MILLION).toLocaleString('en-US', { minimumFractionDigits, maximumFractionDigits: 6 })}`;
}
