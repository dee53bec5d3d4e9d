import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Subject } from '../../policy/target.ts';
import { intentOf, refusingOf } from '../changes.ts';
import { isSame } from '../place.ts';
import { words } from '../words.ts';
import { ACTIONS, targetName } from './actions.ts';
import { amountsInWords } from './adjustments.ts';
import { limitsOf } from './limits.ts';
import type { View } from './view.ts';

const SHOWN_MS = 60_000;
/** In the audit log, a tenant's or a client id's own entries are mixed with those of its users. */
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
  const takenBack = latest.action === 'cancelTopUp' && `That took back ${amountsInWords(latest.amounts)}.`;
  return html`<p class="done" role="status"><b>${ACTIONS[action].done} ${targetName(view, target)}.</b>
    ${takenBack} Every process follows within a second. ${await stillRefusing(view, target)}</p>`;
}

/** The address can be made up, so only the target's own limits are named. */
async function stillRefusing(view: View, target: Subject): Promise<Html | false> {
  const names = refusingOf(view.query);
  if (names.length === 0) return false;
  const limits = (await limitsOf(view, target).catch(unlessStoreFault)) ?? [];
  const sizes = limits.filter(({ name }) => names.includes(name)).map((limit) => words.amount(limit, limit.limit));
  return html`<b>Calls are still refused by ${sizes.join(' and ') || 'a rolling limit'}.</b>
    Credit does not raise a rolling limit, but an override does.`;
}
