import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { isObject } from '../common/is-object.ts';
import { MAX_UNITS } from '../model/limit.ts';
import { MONEY_UNIT, type Money, moneyCostSchema, moneyRuleFor, soundsLikeDollars } from './money.ts';
import { unitsSchema } from './values.ts';

/** Whole amounts by unit, such as `{ tokens: 1234 }`. Money is in `microusd`, millionths of a dollar. */
export type Amounts = Readonly<Record<string, number>>;

/** A number of requests, or amounts by unit. A call costs one request unless its cost says otherwise. */
export type Cost = number | Amounts;

const COST_RULE = `must be a whole number from 0 to ${MAX_UNITS}`;
const MILLIONTHS_HINT = `; here, money is in millionths, so $0.01 is { ${MONEY_UNIT}: 10000 }`;

/** A cost as people write it, where `$0.01` stands for `{ microusd: 10000 }`. */
export type WrittenCost = Cost | Money;

const byUnitSchema = z.record(z.string(), unitsSchema(0));

export const costSchema: z.ZodType<Cost, WrittenCost> = z.union([unitsSchema(0), byUnitSchema, moneyCostSchema], {
  error: ({ input }) => moneyRuleFor(input) ?? COST_RULE,
});

/** The most that a hold may cost. Unlike a cost, it is never a bare number. */
export const upToSchema: z.ZodType<Amounts, Amounts | Money> = z.union([byUnitSchema, moneyCostSchema], {
  error: ({ input }) => moneyRuleFor(input) ?? 'must be amounts by unit, such as { tokens: 4096 }, or dollars',
});

/** Turns dollars into amounts. Any other cost is left for `checkCost` or `checkUpTo`. */
export function readDollars<Other>(written: Other | Money, field = 'cost'): Other | Amounts {
  if (typeof written !== 'string') return written;
  const rule = moneyRuleFor(written);
  if (rule === undefined) return written as Other;
  const amounts = moneyCostSchema.safeParse(written).data;
  if (amounts) return amounts;
  throw new QuotaError('invalid-cost', `${field} ${rule}`);
}

/** On the cost of a call to a model that has no price, this key has the model's name, in place of an amount of money. */
export const UNPRICED: unique symbol = Symbol.for('grantquota.unpriced');

/** If `checkCost` will refuse a cost for having no price: its tokens, which count all the same, since the work is done. */
export function tokensIfUnpriced(cost: Cost, units: ReadonlySet<string>): Amounts | undefined {
  return lacksPrice(cost, units) && isAmount(cost.tokens) ? { tokens: cost.tokens as number } : undefined;
}

function lacksPrice(cost: Cost, units: ReadonlySet<string>): cost is Amounts & { readonly [UNPRICED]: unknown } {
  return isObject(cost) && UNPRICED in cost && units.has(MONEY_UNIT) && cost[MONEY_UNIT] === undefined;
}

const REPORTS_RULE = 'must be a list of units, such as [tokens], or [] for none';

export const reportsSchema = z.array(z.string({ error: REPORTS_RULE }), { error: REPORTS_RULE });

/** A misspelt unit would let the call past the budget that was meant. */
export function checkReports(reports: readonly string[], units: ReadonlySet<string>): void {
  if (Array.isArray(reports) && reports.every((unit) => units.has(unit))) return;
  throw new QuotaError('invalid-cost', `reports ${REPORTS_RULE}. The policy counts only ${[...units].join(', ')}`);
}

/** A unit that no limit counts is an error, since a misspelt one would make the call free. */
export function checkCost(cost: Cost, units: ReadonlySet<string>): void {
  if (typeof cost !== 'object' || cost === null || Array.isArray(cost)) {
    checkAmount(cost, 'cost');
    return;
  }
  if (lacksPrice(cost, units)) {
    throw new QuotaError('invalid-cost', unpricedMessage(JSON.stringify(String(cost[UNPRICED]).slice(0, 200))));
  }
  const named = Object.keys(cost);
  if (named.length === 0 && (cost instanceof Promise || cost instanceof Map)) {
    const rule = 'must be a number, or a plain object such as { tokens: 1234 }';
    throw new QuotaError('invalid-cost', `cost ${rule}, but is a ${cost.constructor.name}`);
  }
  for (const unit of named) {
    if (!units.has(unit) && !isSpare(unit, cost, units)) throw uncountedError(unit, units);
    if (!isAmount(cost[unit])) checkAmount(cost[unit], `cost.${unit}`);
  }
}

/** What to tell whoever calls a model that has no price, under a budget in money. `key` is the model's, in quotes. */
export function unpricedMessage(key: string): string {
  return (
    `The model ${key} has no price. Use another, or have the operator add the key ${key} under prices, ` +
    'in dollars for a million tokens, such as { input: "$2", output: "$10" }.'
  );
}

/**
 * A model call's cost is given both in tokens and in money, and a policy may count just one of the two. But money is not
 * dropped beside a unit such as `usd`, whose limit was surely meant to count it.
 */
function isSpare(unit: string, cost: Amounts, units: ReadonlySet<string>): boolean {
  if (unit === 'tokens') return MONEY_UNIT in cost && units.has(MONEY_UNIT);
  return unit === MONEY_UNIT && 'tokens' in cost && units.has('tokens') && ![...units].some(soundsLikeDollars);
}

function uncountedError(unit: string, units: ReadonlySet<string>): QuotaError {
  const known = [...units];
  const lacksMoney = unit === MONEY_UNIT || known.some(soundsLikeDollars);
  const moneyHint = soundsLikeDollars(unit) ? MILLIONTHS_HINT : '';
  const hint = lacksMoney ? '; a limit counts money if it is written as limit: $20' : moneyHint;
  return new QuotaError(
    'invalid-cost',
    `cost is in ${JSON.stringify(unit)}, but the policy counts only ${known.join(', ')}${hint}`,
  );
}

export function isAmount(amount: unknown): boolean {
  return typeof amount === 'number' && Number.isInteger(amount) && amount >= 0 && amount <= MAX_UNITS;
}

export function checkAmount(amount: unknown, field: string): void {
  if (isAmount(amount)) return;
  const found = typeof amount === 'number' ? amount : `of type ${typeof amount}`;
  const hint = moneyRuleFor(amount) ? MILLIONTHS_HINT : '';
  throw new QuotaError('invalid-cost', `${field} ${COST_RULE}, but is ${found}${hint}`);
}

/** The cost in one unit, if the call is priced in it. */
export function amountOf(cost: Cost, unit: string): number | undefined {
  if (typeof cost === 'number') return unit === 'requests' ? cost : undefined;
  if (Object.hasOwn(cost, unit)) return cost[unit];
  return unit === 'requests' ? 1 : undefined;
}

/** An estimate by unit, with its one request spelt out. */
export function amountsOf(cost: Cost): Amounts {
  return typeof cost === 'number' ? { requests: cost } : { requests: 1, ...cost };
}

/** A true cost by unit. A unit that it does not name keeps its estimate, so no request is added. */
export function totalsOf(cost: Cost): Amounts {
  return typeof cost === 'number' ? { requests: cost } : cost;
}

/** `cost` must have been checked. */
export function checkUpTo(upTo: Amounts, cost: Cost, units: ReadonlySet<string>): void {
  if (typeof upTo !== 'object' || upTo === null || Array.isArray(upTo)) {
    throw new QuotaError('invalid-cost', 'upTo must be amounts by unit, such as { tokens: 4096 }');
  }
  for (const [unit, most] of Object.entries(upTo)) {
    if (!units.has(unit)) {
      const known = [...units].join(', ');
      throw new QuotaError('invalid-cost', `upTo is in ${JSON.stringify(unit)}, but the policy counts only ${known}`);
    }
    const least = amountOf(cost, unit) ?? 0;
    if ((Number.isInteger(most) || most === Infinity) && most >= least) continue;
    const rule = `must be Infinity or a whole number of at least ${least}, since it includes the cost`;
    const found = typeof most === 'number' ? most : `of type ${typeof most}`;
    throw new QuotaError('invalid-cost', `upTo.${unit} ${rule}, but is ${found}`);
  }
}
