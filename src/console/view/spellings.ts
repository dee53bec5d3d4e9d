// Use is counted under an id as calls spell it, and staff may mistype one, or write it in another letter case.

import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Subject } from '../../policy/target.ts';
import { isSame, KINDS, type Kind } from '../place.ts';
import { KIND_NAMES } from '../words.ts';
import type { View } from './view.ts';

/**
 * The ids under which a user, agent, operator or tenant has ever called, busiest first. It is undefined if the store
 * fails. A user's id and tenant must match exactly, as they must in an adjustment.
 */
export async function spellingsOf({ access }: View, kind: Kind, target: Subject): Promise<string[] | undefined> {
  const filter = kind === 'user' ? { ...target, limit: 1 } : { search: target[kind] };
  const rows = await access.report({ by: kind, from: 0, ...filter }).catch(unlessStoreFault);
  return rows?.filter((row) => kind === 'user' || isSame(row, target)).flatMap((row) => row[kind] ?? []);
}

export async function unknownIdWarning(view: View, target: Subject): Promise<Html | undefined> {
  const kind = KINDS.find((it) => target[it] !== undefined) as Kind;
  return (await spellingsOf(view, kind, target))?.length === 0 ? neverCalled(kind, target) : undefined;
}

export function neverCalled(kind: Kind, { tenant }: Subject): Html {
  const where = kind === 'user' && tenant !== undefined && ' in this tenant';
  return html`<p class="caution"><b>This ${KIND_NAMES[kind][0].toLowerCase()} has never called${where},</b> as far as reports go back.
    Check the id.</p>`;
}
