import { InvalidArgumentError } from 'commander';
import type { RESETS } from '../../model/limit.ts';
import { MONEY_UNIT, moneyLimitSchema, moneyRuleFor } from '../../policy/money.ts';
import { durationSchema } from '../../policy/values.ts';

/** Money, or a whole number of a unit. */
export interface Amount {
  readonly unit: string;
  readonly size: number;
}

const NUMBER_AND_UNIT = /^(\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:(\.\d{1,3})?([kM]))?\s+([a-z_][\w-]*)$/i;
const EXPONENTS: Record<string, number> = { k: 3, m: 6 };

const AMOUNT_RULE =
  "Write a number and its unit in single quotes, such as '500 requests' or '2M tokens', or dollars such as '$5'. " +
  'Without single quotes, a shell takes the $5 of an amount for a variable, and removes it.';

/** A bare number is refused, since it is what a shell leaves of dollars: an unquoted `$25` arrives as `5`. */
export function parseAmount(written: string): Amount {
  const text = written.trim();
  const [, whole, decimals = '', suffix = '', unit] = NUMBER_AND_UNIT.exec(text) ?? [];
  if (whole !== undefined && unit !== undefined) {
    return { unit, size: Number(`${whole.replaceAll(',', '')}${decimals}e${EXPONENTS[suffix.toLowerCase()] ?? 0}`) };
  }
  const money = moneyLimitSchema.safeParse(text).data;
  if (money) return { unit: MONEY_UNIT, size: money.millionths };
  const moneyRule = moneyRuleFor(text);
  throw new InvalidArgumentError(moneyRule ? `The amount ${moneyRule}.` : AMOUNT_RULE);
}

const CALENDAR = new Map<string, (typeof RESETS)[number]>([
  ['day', 'daily'],
  ['daily', 'daily'],
  ['week', 'weekly'],
  ['weekly', 'weekly'],
  ['month', 'monthly'],
  ['monthly', 'monthly'],
]);

const LIMIT_RULE =
  "Write an amount and a period in single quotes, such as '500 requests/1m', '2M tokens/day' or '$50/month', or else " +
  "'4 concurrent'. Without single quotes, a shell takes the $5 of an amount for a variable, and removes it.";

/** A limit as people write it, in the form that a policy has. `/day` is a calendar day, and `/1d` is any 24 hours. */
export function parseLimit(written: string): Record<string, unknown> {
  const text = written.trim();
  const slots = /^(\d+|unlimited)\s+concurrent$/.exec(text)?.[1];
  if (slots) return { concurrent: slots === 'unlimited' ? slots : Number(slots) };

  const [, amount, period, timeZone] =
    /^(.*?)(?:\s*\/\s*|\s+per\s+|\s+an?\s+|\s+(?=(?:daily|weekly|monthly)\b))(.+?)(?:\s+in\s+(\S+))?$/i.exec(text) ??
    [];
  if (amount === undefined || period === undefined) throw new InvalidArgumentError(LIMIT_RULE);
  const resets = CALENDAR.get(period.toLowerCase());
  const when = resets ? { resets } : { per: /^\d/.test(period) ? period : `1 ${period}` };
  return { ...sizeOf(amount), ...when, ...(timeZone && { timeZone }) };
}

function sizeOf(text: string): Record<string, unknown> {
  const unlimited = /^unlimited\s+(\S+)$/.exec(text)?.[1];
  if (unlimited) return { limit: 'unlimited', unit: unlimited === 'money' ? MONEY_UNIT : unlimited };
  const { unit, size } = parseAmount(text);
  return text.startsWith('$') ? { limit: text } : { limit: size, unit };
}

/** A time such as `2027-01-31`, or a duration such as `7d` that is counted from now: ahead, or with -1 back. */
export function timeParser(direction: 1 | -1): (text: string) => string | number {
  return (text) => {
    if (/^\d{4}-/.test(text)) return text;
    const duration = durationSchema.safeParse(text);
    if (duration.success) return Date.now() + direction * duration.data;
    throw new InvalidArgumentError(
      'Write a duration such as 12h or 30d, a UTC date such as 2027-01-31, or a time such as 2027-01-31T09:00Z.',
    );
  };
}

export function parseCount(text: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be a whole number above 0.');
}

/** Otherwise `block --agent a --agent b` would block only b. */
export function parseOnce(text: string, earlier: string | undefined): string {
  if (earlier === undefined) return text;
  throw new InvalidArgumentError('It can be given only once.');
}
