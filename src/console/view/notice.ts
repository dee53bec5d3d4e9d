import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { intentOf } from '../changes.ts';
import { isSame } from '../place.ts';
import { ACTIONS, targetName } from './actions.ts';
import type { View } from './view.ts';

const SHOWN_MS = 60_000;
/** A tenant's or a client id's entries come among those of its users. */
const ENTRIES_SEARCHED = 20;

/**
 * What the change that led here has done. Its address may be opened again at any time, as with the Back button. So the
 * notice shows only while the audit log has that change as the target's latest, and as a recent one.
 */
export async function doneNotice(view: View): Promise<Html | undefined> {
  const done = intentOf(view.query, 'done');
  if (done === undefined) return undefined;
  const { action, target } = done;
  const entries = await view.access.auditLog({ target, limit: ENTRIES_SEARCHED }).catch(unlessStoreFault);
  const latest = entries?.find((entry) => isSame(entry.target, target));
  if (latest?.action !== action || view.now - latest.at > SHOWN_MS) return undefined;
  return html`<p class="done" role="status"><b>${ACTIONS[action].done} ${targetName(view, target)}.</b>
    Every process follows within a second.</p>`;
}
