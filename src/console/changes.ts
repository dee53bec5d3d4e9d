import * as z from 'zod';
import type { Amounts } from '../policy/cost.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import { ID_RULE, idSchema, isId } from '../policy/values.ts';
import type { OverrideTerms } from '../quotas/adjustments/controls.ts';
import { Failure } from './failure.ts';
import { parseAmount, parseEnd, parseJson, parseShare } from './form-values.ts';
import { termsOf } from './override-form.ts';

const user = z.strictObject({ user: idSchema.transform(canonicalUserId), tenant: idSchema.optional() });
const grant = user.extend({ agent: idSchema });
const target = z.union([user, z.strictObject({ tenant: idSchema }), z.strictObject({ operator: idSchema })]);

const intentSchema = z.union([
  z.object({ action: z.literal('override'), target }),
  z.object({ action: z.literal('topUp'), target }),
  z.object({ action: z.literal('cancelTopUp'), target, id: z.string() }),
  z.object({ action: z.literal('clearOverride'), target }),
  z.object({ action: z.enum(['block', 'unblock']), target: target.or(z.strictObject({ agent: idSchema })) }),
  z.object({ action: z.enum(['pause', 'resume', 'revoke']), target: grant }),
  z.object({ action: z.literal('createKey'), target: user }),
  z.object({ action: z.literal('deleteKey'), target: grant, id: z.string() }),
]);

/**
 * What is to be done, and to whom. It travels as JSON in the query's `do`, since browsers rewrite the line ends in a
 * form's values and an id may have some. A GET shows its form, and a POST to the same address does it.
 */
export type Intent = z.output<typeof intentSchema>;
export type Action = Intent['action'];

export type IntentTo<Name extends Action> = Extract<Intent, { action: Name }>;

/** An intent, with what was entered in its form. */
export type StaffChange =
  | (IntentTo<'override'> & { readonly terms: OverrideTerms })
  | (IntentTo<'topUp'> & { readonly amounts: Amounts; readonly id: string; readonly until: number | undefined })
  | (IntentTo<'createKey'> & KeyTerms)
  | Exclude<Intent, { action: 'override' | 'topUp' | 'createKey' }>;

interface KeyTerms {
  readonly agent: string;
  readonly share: string | undefined;
  readonly until: number | undefined;
  /** For `isSentAgain`. */
  readonly keyCount: string | undefined;
}

/** A top-up's form has a field for each unit, named with this before the unit. */
export const AMOUNT_PREFIX = 'amount:';
/** Tells the ids that the console makes up from those of payments. */
export const TOP_UP_ID_PREFIX = 'console-';

/** After a top-up, this field of the query lists the names of the rolling limits that still refuse, as JSON. */
export const REFUSING_FIELD = 'refusing';

/** After the change, the same intent is in the query's `done`. */
export function intentOf(query: URLSearchParams, field: 'do' | 'done'): Intent | undefined {
  const text = query.get(field);
  // In a fleet that is being upgraded, a 0.2 process redirects here with only the action's name in `done`.
  return text === null || (field === 'done' && !text.startsWith('{')) ? undefined : parseJson(intentSchema, text);
}

export function refusingOf(query: URLSearchParams): string[] {
  return parseJson(z.array(z.string()), query.get(REFUSING_FIELD) ?? '[]');
}

function keyTermsOf(form: URLSearchParams, now: number): KeyTerms {
  const agent = form.get('agent')?.trim();
  if (!isId(agent)) throw new Failure('invalid', `The agent’s id ${ID_RULE}.`, 'agent');
  const keyCount = form.get('keyCount') ?? undefined;
  return { agent, share: parseShare(form.get('share')), until: parseEnd(form.get('until'), now), keyCount };
}

export function changeOf(intent: Intent, form: URLSearchParams, now: number): StaffChange {
  if (intent.action === 'override') return { ...intent, terms: termsOf(form, now) };
  if (intent.action === 'createKey') return { ...intent, ...keyTermsOf(form, now) };
  if (intent.action !== 'topUp') return intent;
  // The id is made with the form, so sending one form twice makes one top-up.
  const id = form.get('id');
  if (!id) throw new Failure('bad-request');
  const amounts = [...form]
    .filter(([field, typed]) => field.startsWith(AMOUNT_PREFIX) && typed.trim() !== '')
    .map(([field, typed]) => {
      const unit = field.slice(AMOUNT_PREFIX.length);
      return [unit, parseAmount(typed, unit, field)];
    });
  if (amounts.length === 0) throw new Failure('invalid', 'Enter an amount to add.');
  return { ...intent, id, amounts: Object.fromEntries(amounts), until: parseEnd(form.get('until'), now) };
}
