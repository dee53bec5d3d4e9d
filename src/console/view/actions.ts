import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Action, Intent } from '../changes.ts';
import { addressOf } from '../place.ts';
import type { View } from './view.ts';

/** An action that `asks` opens a form first. The others are easy to undo, and take one click. */
export const ACTIONS: Readonly<Record<Action, { label: string; asks: boolean; done: string }>> = {
  topUp: { label: 'Top up', asks: true, done: 'The top-up was added.' },
  override: { label: 'Override', asks: true, done: 'The override is in force.' },
  clearOverride: { label: 'Clear override', asks: true, done: 'The override was cleared.' },
  block: { label: 'Block', asks: true, done: 'The block is in force.' },
  unblock: { label: 'Unblock', asks: false, done: 'The block was lifted.' },
  pause: { label: 'Pause', asks: false, done: 'The agent is paused for that user.' },
  resume: { label: 'Resume', asks: false, done: 'The agent is no longer paused.' },
  revoke: { label: 'Revoke', asks: true, done: 'The grant was revoked.' },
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

/** What the change that led here has done. */
export function doneNotice({ query }: View): Html | undefined {
  const done = Object.entries(ACTIONS).find(([action]) => action === query.get('done'))?.[1].done;
  return done
    ? html`<p class="done" role="status"><b>${done}</b> Every process follows within a second.</p>`
    : undefined;
}
