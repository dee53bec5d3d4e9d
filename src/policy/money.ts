import { z } from 'zod';
import { MAX_UNITS } from '../model/limit.ts';

/** Money is counted in whole millionths of a US dollar. */
export const MONEY_UNIT = 'microusd';

const MILLION = 1_000_000;
const MONEY_RULE = `must be dollars from $0 to ${formatMoney(MAX_UNITS)}, with at most six decimals, such as $20 or $0.15`;

/** Dollars as people write them, such as `$2.50`, in millionths. */
export const moneySchema = z.string({ error: MONEY_RULE }).transform((text, context): number => {
  const [, dollars, decimals = ''] = /^\$\s*(\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d{1,6}))?$/.exec(text.trim()) ?? [];
  const amount = Number(dollars?.replaceAll(',', '')) * MILLION + Number(decimals.padEnd(6, '0'));
  if (!(amount <= MAX_UNITS)) context.addIssue(MONEY_RULE);
  return amount;
});

/** The exact amount, as in `$20`, `$2.50` or `$0.000125`. */
export function formatMoney(millionths: number): string {
  const minimumFractionDigits = millionths % MILLION === 0 ? 0 : 2;
  return `$${(millionths / MILLION).toLocaleString('en-US', { minimumFractionDigits, maximumFractionDigits: 6 })}`;
}
