import { randomUUID } from 'node:crypto';
import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import type { Subject, Target } from '../../policy/target.ts';
import { AMOUNT_PREFIX, type Intent, TOP_UP_ID_PREFIX } from '../changes.ts';
import { Failure } from '../failure.ts';
import { addressOf } from '../place.ts';
import { count, measureName, words } from '../words.ts';
import { ACTIONS, addressOfIntent, targetName } from './actions.ts';
import { formFault, hidden, input } from './fields.ts';
import { limitsOf } from './limits.ts';
import { clearingFields, overrideFields } from './override.ts';
import { panel } from './parts.ts';
import { unknownIdWarning } from './spellings.ts';
import { filterOf, type Part, type View } from './view.ts';

/** A block's form counts this many of the users whom it affects, and then says "or more". */
const COUNTED_USERS = 1000;

/** Asks for what a change needs, and says what it will do. */
export function actionForm(view: View, intent: Intent): Part {
  const { action, target } = intent;
  const isForAll = action === 'block' && 'agent' in target;
  const verb = action === 'clearOverride' ? 'Clear the override of' : ACTIONS[action].label;
  // A link can open any form on any page, so the title says in full whom it concerns.
  const title = html`${verb} ${targetName(view, target)}`;
  return panel({ id: 'change', title, kind: 'form', hasFocus: view.failure?.field === undefined }, async () => {
    // A form that was sent is shown again even if the store fails.
    const may = view.access.may(intent);
    if ((await (view.typed ? may.catch(unlessStoreFault) : may)) === false) throw new Failure('forbidden');
    return html`<form method="post" action="${addressOfIntent(view, intent)}">
      ${['topUp', 'override', 'block'].includes(action) && (await unknownIdWarning(view, target))}
      ${formFault(view)}${await bodyOf(view, intent)}
      <div class="buttons">
        <button class="${action === 'block' || action === 'revoke' ? 'destroy' : 'primary'}">${ACTIONS[action].label}${isForAll && ' for all users'}</button>
        <a class="button" href="${addressOf(view.place)}">Cancel</a>
      </div>
    </form>`;
  });
}

function bodyOf(view: View, { action, target }: Intent): Part {
  if (action === 'topUp') return topUpFields(view, target);
  if (action === 'override') return overrideFields(view, target);
  if (action === 'block') return blockWarning(view, target);
  if (action === 'clearOverride') return clearingFields(view, target);
  if (action !== 'revoke') return undefined;
  return html`<p>The agent leaves this user’s list until it calls again, and its use still counts. Its token goes on
    working, so to stop its calls, pause it.</p>`;
}

async function blockWarning(view: View, target: Subject): Promise<Html> {
  const effect = 'is refused, and open responses are cut, until the block is lifted.';
  if (target.user !== undefined) {
    const where = target.tenant === undefined ? 'in any tenant or none' : 'in this tenant';
    return html`<p>Every call by this user and their agents, ${where}, ${effect}</p>`;
  }
  const filter = { ...target, from: filterOf(view, '7d').from, limit: COUNTED_USERS };
  const users = (await view.access.report({ by: 'user', ...filter }).catch(unlessStoreFault))?.length;
  let whose = html`in this tenant, <b>people’s own included</b>,`;
  if (target.agent !== undefined) whose = html`with this client id, <b>for every user in every tenant</b>,`;
  if (target.operator !== undefined) whose = html`by any of this operator’s agents, <b>for every user</b>,`;
  const reach = users !== undefined && `${count(users, 'user')}${users === COUNTED_USERS ? ' or more' : ''}`;
  return html`<p>Every call ${whose} ${effect}</p>
    ${reach && html`<p>Going by the last 7 days, that affects <b>${reach}</b>.</p>`}
    ${target.agent !== undefined && html`<p>To stop it for one user only, pause it on that user’s page.</p>`}`;
}

async function topUpFields(view: View, target: Target): Promise<Html> {
  const { typed, failure } = view;
  const budgets = (await limitsOf(view, target).catch(unlessStoreFault))?.filter((it) => it.period.kind === 'calendar');
  const units = budgets ? [...new Set(budgets.map(({ unit }) => unit))] : view.access.units;
  const fields = units.map((unit) => {
    const sizes = budgets?.filter((budget) => budget.unit === unit).map((budget) => words.amount(budget, budget.limit));
    const label = unit === MONEY_UNIT ? 'Dollars to add' : `${measureName(unit)} to add`;
    return input(view, { name: AMOUNT_PREFIX + unit, label, help: sizes && `Now ${sizes.join(' and ')}` });
  });
  // A form that is sent again keeps its id, in case the first attempt was stored after all.
  const id = (failure?.code !== 'already-used' && typed?.get('id')) || TOP_UP_ID_PREFIX + randomUUID();
  return html`<p>Adds to each budget in that unit, until the budget resets. A top-up cannot be taken back.</p>
    ${hidden({ id })}<div class="fields">${fields}</div>`;
}
