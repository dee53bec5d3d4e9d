import { randomUUID } from 'node:crypto';
import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import type { Target } from '../../policy/target.ts';
import { AMOUNT_PREFIX, type IntentTo, TOP_UP_ID_PREFIX } from '../changes.ts';
import { measureName, words } from '../words.ts';
import { amountsInWords, inForceFor, paymentOf } from './adjustments.ts';
import { endInput, hidden, input } from './fields.ts';
import { limitsOf } from './limits.ts';
import { ago, untrusted } from './parts.ts';
import type { View } from './view.ts';

export async function topUpFields(view: View, target: Target): Promise<Html> {
  const { typed, failure } = view;
  const budgets = (await limitsOf(view, target).catch(unlessStoreFault))?.filter((it) => it.period.kind === 'calendar');
  const units = budgets ? [...new Set(budgets.map(({ unit }) => unit))] : view.access.units;
  const fields = units.map((unit) => {
    const credit = budgets?.find((budget) => budget.unit === unit && budget.credit)?.credit;
    const label = unit === MONEY_UNIT ? 'Dollars to add' : `${measureName(unit)} to add`;
    const help = budgets && (credit ? `${words.quantity(unit, credit)} of credit left now` : 'No credit now');
    return input(view, { name: AMOUNT_PREFIX + unit, label, help });
  });
  // A form that is sent again keeps its id, in case the first attempt was stored after all.
  const id = (failure?.code !== 'already-used' && typed?.get('id')) || TOP_UP_ID_PREFIX + randomUUID();
  return html`<p>Adds credit, which pays for use beyond the budgets in its unit. What is left carries over.</p>
    ${hidden({ id })}<div class="fields">${fields}${endInput(view, 'Empty: until it is spent')}</div>`;
}

/** Undefined if the target has no such top-up with anything left. */
export async function cancellingQuestion(
  view: View,
  { target, id }: IntentTo<'cancelTopUp'>,
): Promise<Html | undefined> {
  const topUp = (await inForceFor(view, target)).filter((it) => it.kind === 'top-up').find((it) => it.id === id);
  if (topUp === undefined) return undefined;
  const { amounts, left = amounts, at, by } = topUp;
  return html`<p>This takes back <b>${amountsInWords(left)}</b>, or less if more is spent first. What has been spent stays
    spent, and no payment is refunded.</p>
    <p class="earlier">The top-up of ${amountsInWords(amounts)} was made ${ago(view, at)}${by !== undefined && html` by ${untrusted(by)}`}${paymentOf(topUp)}</p>`;
}
