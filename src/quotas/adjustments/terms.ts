// What may be written in an override, a top-up and a filter.

import * as z from 'zod';
import { QuotaError } from '../../common/errors.ts';
import type { Override } from '../../policy/adjustment.ts';
import type { Amounts } from '../../policy/cost.ts';
import { addFaults, type Fault, parseOrThrow, section } from '../../policy/faults.ts';
import { isLimit, type LimitEntry, limitsSchema, sharedLimitsSchema } from '../../policy/limits.ts';
import { dollarsAdvice, MONEY_UNIT, moneyLimitSchema, moneyRuleFor, unitLabel } from '../../policy/money.ts';
import { type Policy, planOf } from '../../policy/policy.ts';
import { type BlockTarget, isTenant, type Subject, type Target } from '../../policy/target.ts';
import { futureRule, timeSchema } from '../../policy/time.ts';
import { dayOfMonthSchema, idSchema, unitsRule, unitsSchema } from '../../policy/values.ts';
import type { OverrideTerms } from './controls.ts';

/** A misspelt operator would be adjusted in vain, so it must be the policy's. This gives it the policy's spelling. */
export function knownTarget<T extends BlockTarget>(target: T, { operators }: Policy): T {
  if (!('operator' in target)) return target;
  const operator = operators.get(target.operator)?.name;
  if (operator !== undefined) return { operator } as T;
  const known = operators.size > 0 ? `its operators are ${[...operators.keys()].join(', ')}` : 'it has no operators';
  throw new QuotaError('invalid-target', `the policy has no operator ${JSON.stringify(target.operator)}; ${known}`);
}

export function parseOverride(
  target: Target,
  written: OverrideTerms,
  policy: Policy,
  now: number,
): Pick<Override, 'plan' | 'limits' | 'renewsOn' | 'until'> {
  const schema = section({
    plan: idSchema.optional(),
    limits: ('user' in target ? limitsSchema : sharedLimitsSchema).optional(),
    renewsOn: dayOfMonthSchema.optional(),
    until: timeSchema.optional(),
  }).superRefine(
    ({ plan, limits, renewsOn, until }, context) => {
      addFaults(context, limits?.flatMap((entry, index) => limitFaults(entry, index, policy)) ?? []);
      if ((plan ?? limits ?? renewsOn) === undefined) {
        context.addIssue(`must have a plan, limits, or ${isTenant(target) ? 'renewsOn' : 'both'}`);
      }
      if (renewsOn !== undefined && !isTenant(target)) {
        addFaults(context, [{ path: ['renewsOn'], message: "is only for a tenant; a user's day goes in the caller" }]);
      }
      if (plan !== undefined && 'operator' in target) {
        addFaults(context, [{ path: ['plan'], message: 'is for a user or a tenant; give an operator limits' }]);
      }
      if (until !== undefined && until <= now) addFaults(context, [{ path: ['until'], message: futureRule(until) }]);
    },
    { when: ({ issues }) => issues.length === 0 },
  );
  const { plan, limits, renewsOn, until } = parseOrThrow(schema, written, 'override', 'invalid-override');
  return {
    ...(plan !== undefined && { plan: planOf(policy, plan).name }),
    ...(limits !== undefined && { limits: structuredClone(written.limits) }),
    ...(renewsOn !== undefined && { renewsOn }),
    ...(until !== undefined && { until }),
  };
}

export function checkFuture(until: number | undefined, now: number): void {
  if (until !== undefined && until <= now) throw new QuotaError('invalid-top-up', `until ${futureRule(until)}`);
}

export function parseTopUpId(written: unknown): string {
  return parseOrThrow(idSchema, written, 'id', 'invalid-top-up');
}

function limitFaults(entry: LimitEntry, index: number, { units }: Policy): Fault[] {
  const path = ['limits', index];
  if (isLimit(entry) && entry.shadow) return [{ path, message: 'must not be a shadow limit; try those in the policy' }];
  if (units.has(entry.unit)) return [];
  // No call is priced in such a unit, so the limit would count nothing.
  const counted = [...units].map(unitLabel).join(', ');
  const message = `is in ${unitLabel(entry.unit)}, but the policy counts only ${counted}`;
  const advice = dollarsAdvice(entry.unit);
  return [{ path, message: advice ? `${message}. ${advice}` : message }];
}

const dollarsSchema = moneyLimitSchema.transform(({ millionths }) => ({ [MONEY_UNIT]: millionths }));

const amountsSchema = z
  .union([z.record(z.string(), unitsSchema(1)), dollarsSchema], {
    error: ({ input }) =>
      moneyRuleFor(input) ??
      `must be amounts by unit, such as { tokens: 500000 }, or dollars such as $5; an amount ${unitsRule(1)}`,
  })
  .refine((amounts) => Object.values(amounts).some((amount) => amount > 0), 'must add something');

export function parseAmounts(written: unknown): Amounts {
  return parseOrThrow<Amounts>(amountsSchema, written, 'amounts', 'invalid-top-up');
}

const topUpOptionsSchema = section({
  id: idSchema.optional(),
  by: idSchema.optional(),
  until: timeSchema.optional(),
}).prefault({});

export function parseTopUpOptions(written: unknown): z.output<typeof topUpOptionsSchema> {
  return parseOrThrow(topUpOptionsSchema, written, 'options', 'invalid-options');
}

const LIMIT_RULE = 'must be a whole number of 1 or more';

const filterShape = {
  target: z.unknown().optional(),
  tenant: idSchema.optional(),
  limit: z.int({ error: LIMIT_RULE }).min(1, LIMIT_RULE).optional(),
};
const filterSchema = section(filterShape).prefault({});
const auditFilterSchema = section({
  ...filterShape,
  before: z.int({ error: 'must be the number of an entry' }).optional(),
}).prefault({});

export function parseFilter(written: unknown): z.output<typeof filterSchema> {
  return parseOrThrow(filterSchema, written, 'filter', 'invalid-options');
}

export function parseAuditFilter(written: unknown): z.output<typeof auditFilterSchema> {
  return parseOrThrow(auditFilterSchema, written, 'filter', 'invalid-options');
}

/** Narrows a subject to a tenant. Nothing if it is another tenant's. */
export function inTenant(subject: Subject, tenant: string | undefined): Subject | undefined {
  if (tenant === undefined) return subject;
  return (subject.tenant ?? tenant) === tenant ? { ...subject, tenant } : undefined;
}
