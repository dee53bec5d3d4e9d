import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Subject } from '../../policy/target.ts';
import type { Action, Intent } from '../changes.ts';
import { Failure } from '../failure.ts';
import { addressOf } from '../place.ts';
import { count } from '../words.ts';
import { ACTIONS, addressOfIntent, targetName } from './actions.ts';
import { formFault } from './fields.ts';
import { deletingQuestion, keyFields } from './keys.ts';
import { clearingFields, overrideFields } from './override.ts';
import { empty, panel } from './parts.ts';
import { unknownIdWarning } from './spellings.ts';
import { cancellingQuestion, topUpFields } from './top-up.ts';
import { filterOf, type Part, type View } from './view.ts';

/** A block's form counts this many of the users whom it affects, and then says "or more". */
const COUNTED_USERS = 1000;

/** For an action whose label cannot be followed by a name. */
const TITLES: Partial<Record<Action, string>> = {
  clearOverride: 'Clear the override of',
  cancelTopUp: 'Cancel a top-up of',
  createKey: 'Make a key for',
  deleteKey: 'Delete a key of',
};
const DESTRUCTIVE: readonly Action[] = ['block', 'revoke', 'cancelTopUp', 'deleteKey'];

/** Asks for what a change needs, and says what it will do. */
export function actionForm(view: View, intent: Intent): Part {
  const { action, target } = intent;
  const isForAll = action === 'block' && 'agent' in target;
  // A link can open any form on any page, so the title says in full whom it concerns.
  const title = html`${TITLES[action] ?? ACTIONS[action].label} ${targetName(view, target)}`;
  return panel({ id: 'change', title, kind: 'form', hasFocus: view.failure?.field === undefined }, async () => {
    // A form that was sent is shown again even if the store fails.
    const may = view.access.may(intent);
    if ((await (view.typed ? may.catch(unlessStoreFault) : may)) === false) throw new Failure('forbidden');
    const body = await bodyOf(view, intent);
    if (!body && action === 'deleteKey') return empty('Nothing to delete', 'This key has ended or was deleted.');
    if (!body) return empty('Nothing to take back', 'This top-up is spent, has ended or was cancelled.');
    return html`<form method="post" action="${addressOfIntent(view, intent)}">
      ${['topUp', 'override', 'block', 'createKey'].includes(action) && (await unknownIdWarning(view, target))}
      ${formFault(view)}${body}
      <div class="buttons">
        <button class="${DESTRUCTIVE.includes(action) ? 'destroy' : 'primary'}">${ACTIONS[action].label}${isForAll && ' for all users'}</button>
        <a class="button" href="${addressOf(view.place)}">${action === 'cancelTopUp' ? 'Keep it' : 'Cancel'}</a>
      </div>
    </form>`;
  });
}

function bodyOf(view: View, intent: Intent): Part {
  const { action, target } = intent;
  if (action === 'cancelTopUp') return cancellingQuestion(view, intent);
  if (action === 'deleteKey') return deletingQuestion(view, intent);
  if (action === 'createKey') return keyFields(view, target);
  if (action === 'topUp') return topUpFields(view, target);
  if (action === 'override') return overrideFields(view, target);
  if (action === 'block') return blockWarning(view, target);
  if (action === 'clearOverride') return clearingFields(view, target);
  if (action !== 'revoke') return html``;
  return html`<p>The agent leaves this user’s list until it calls again, and its use still counts. Its keys are
    deleted. Its token goes on working, so to stop its calls, pause it.</p>`;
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
