import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Subject } from '../../policy/target.ts';
import type { Action, Intent } from '../changes.ts';
import { addressOf } from '../place.ts';
import { untrusted } from './parts.ts';
import type { View } from './view.ts';

/** An action that `asks` opens a form first. The others are easy to undo, and take one click. */
export const ACTIONS: Readonly<Record<Action, { label: string; asks: boolean; done: string }>> = {
  topUp: { label: 'Top up', asks: true, done: 'Topped up' },
  cancelTopUp: { label: 'Cancel top-up', asks: true, done: 'Cancelled a top-up of' },
  override: { label: 'Override', asks: true, done: 'Set an override for' },
  clearOverride: { label: 'Clear override', asks: true, done: 'Cleared the override of' },
  block: { label: 'Block', asks: true, done: 'Blocked' },
  unblock: { label: 'Unblock', asks: false, done: 'Unblocked' },
  pause: { label: 'Pause', asks: false, done: 'Paused' },
  resume: { label: 'Resume', asks: false, done: 'Resumed' },
  revoke: { label: 'Revoke', asks: true, done: 'Revoked' },
  createKey: { label: 'Make a key', asks: true, done: 'Made a key for' },
  deleteKey: { label: 'Delete key', asks: true, done: 'Deleted a key of' },
};

export function addressOfIntent({ place }: View, intent: Intent): string {
  return addressOf(place, { do: JSON.stringify(intent) });
}

/** A button for each of these that the visitor may do. */
export async function actionButtons(view: View, intents: readonly (Intent | false | undefined)[]): Promise<Html> {
  const buttons = intents.map(async (intent) => {
    if (!intent || !(await view.access.may(intent).catch(unlessStoreFault))) return undefined;
    const { action, target } = intent;
    const { label, asks } = ACTIONS[action];
    const text = action === 'block' && 'agent' in target ? 'Block for all users' : label;
    const address = addressOfIntent(view, intent);
    return asks
      ? html`<a class="button ${action === 'block' ? 'danger' : ''}" href="${address}">${text}</a>`
      : html`<form method="post" action="${address}"><button>${text}</button></form>`;
  });
  return html`<div class="buttons">${await Promise.all(buttons)}</div>`;
}

/** Whom a change concerns, in full: "bot for ada in acme", or "bot for all users". */
export function targetName({ access }: View, { user, tenant, operator, agent }: Subject): Html {
  if (user !== undefined) {
    const where = tenant !== undefined && access.tenant === undefined && html` in ${untrusted(tenant)}`;
    return html`${agent !== undefined && html`${untrusted(agent)} for `}${untrusted(user)}${where}`;
  }
  if (agent !== undefined) return html`${untrusted(agent)} for all users`;
  return operator === undefined ? html`tenant ${untrusted(tenant ?? '')}` : html`operator ${untrusted(operator)}`;
}
