import { randomUUID } from 'node:crypto';
import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import type { Subject, Target } from '../../policy/target.ts';
import { AMOUNT_PREFIX, type Intent, TOP_UP_ID_PREFIX } from '../changes.ts';
import { Failure } from '../failure.ts';
import { limitFields, NEW_PERIODS } from '../override-form.ts';
import { addressOf } from '../place.ts';
import { count, measureName, words } from '../words.ts';
import { ACTIONS, addressOfIntent } from './actions.ts';
import { inForceFor } from './adjustments.ts';
import { formFault, hidden, input, select } from './fields.ts';
import { limitsOf } from './limits.ts';
import { panel, untrusted } from './parts.ts';
import { filterOf, type Part, type View } from './view.ts';

/** A block's form counts this many of the users whom it affects, and then says "or more". */
const COUNTED_USERS = 1000;

/** Asks for what a change needs, and says what it will do. */
export function actionForm(view: View, intent: Intent): Part {
  const { action, target } = intent;
  const isForAll = action === 'block' && 'agent' in target;
  const verb = action === 'clearOverride' ? 'Clear the override of' : ACTIONS[action].label;
  const title = html`${verb} ${nameOf(view, target)}${isForAll && ' for all users'}`;
  return panel({ id: 'change', title, kind: 'form', hasFocus: view.failure?.field === undefined }, async () => {
    // A form that was sent is shown again even if the store fails.
    const may = view.access.may(intent);
    if ((await (view.typed ? may.catch(unlessStoreFault) : may)) === false) throw new Failure('forbidden');
    return html`<form method="post" action="${addressOfIntent(view, intent)}">
      ${await bodyOf(view, intent)}${formFault(view)}
      <div class="buttons">
        <button class="${action === 'block' || action === 'revoke' ? 'destroy' : 'primary'}">${ACTIONS[action].label}${isForAll && ' for all users'}</button>
        <a class="button" href="${addressOf(view.place)}">Cancel</a>
      </div>
    </form>`;
  });
}

/** A link can open any form on any page, so the title says in full whom it concerns. */
function nameOf({ access }: View, { user, tenant, operator, agent }: Subject): Html {
  if (user !== undefined) {
    const where = tenant !== undefined && access.tenant === undefined && html` in ${untrusted(tenant)}`;
    return html`${agent !== undefined && html`${untrusted(agent)} for `}${untrusted(user)}${where}`;
  }
  if (agent !== undefined) return untrusted(agent);
  return operator === undefined ? html`tenant ${untrusted(tenant ?? '')}` : html`operator ${untrusted(operator)}`;
}

function bodyOf(view: View, { action, target }: Intent): Part {
  if (action === 'topUp') return topUpFields(view, target);
  if (action === 'override') return overrideFields(view, target);
  if (action === 'block') return blockWarning(view, target);
  if (action === 'clearOverride') return html`<p>The policy’s own limits apply again. Use so far still counts.</p>`;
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

async function overrideFields(view: View, target: Target): Promise<Html> {
  const { plans, units, shadow } = view.access;
  // A new form needs the store, since it would otherwise lack the earlier terms.
  const reading = Promise.all([limitsOf(view, target), inForceFor(view, target)]);
  const [limits = [], inForce = []] = (await (view.typed ? reading.catch(unlessStoreFault) : reading)) ?? [];
  const earlier = inForce.find((adjustment) => adjustment.kind === 'override');
  // An override would put a limit that is only being tried out into force.
  const present = limits.filter((limit) => shadow || !limit.shadow);
  const sizes = limitFields(present, earlier, view.typed).map(({ name, unit, period, value, present }) => {
    const help = present === undefined ? undefined : `Now ${words.figure({ unit }, present)}`;
    return input(view, { name, label: `${measureName(unit)} ${period}`, value, help });
  });
  const planField = { name: 'plan', label: 'Plan', value: earlier?.plan };
  const planOptions = [['', 'The usual plan'] as const, ...plans.map((plan) => [plan, plan] as const)];
  const until = earlier?.until === undefined ? undefined : new Date(earlier.until).toISOString().slice(0, 16);
  return html`<p>Enter a size, or “unlimited”, for each limit that should differ. The others follow the policy.
      ${earlier && 'This replaces the override that is in force.'}</p>
    ${sizes.length > 0 && html`<div class="fields">${sizes}</div>`}
    <div class="fields">
      ${plans.length > 0 && !('operator' in target) && select(view, planField, planOptions)}
      ${input(view, { name: 'until', label: 'Ends (UTC)', value: until, help: 'Empty: until it is cleared', attributes: html`type="datetime-local"` })}
    </div>
    <details ${(sizes.length === 0 || view.typed?.get('size')) && 'open'}><summary>Add a limit</summary><div class="fields">
      ${input(view, { name: 'size', label: 'Size' })}
      ${select(
        view,
        { name: 'unit', label: 'Unit' },
        units.map((unit) => [unit, measureName(unit)]),
      )}
      ${select(
        view,
        { name: 'period', label: 'Period', value: 'per minute' },
        Object.keys(NEW_PERIODS).map((it) => [it, it]),
      )}
    </div></details>`;
}
