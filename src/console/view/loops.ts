import { html } from 'hono/html';
import type { ActiveLoop } from '../../history/events/types.ts';
import type { Html } from '../../pages/html.ts';
import { addressOf, subjectOf } from '../place.ts';
import { count, words } from '../words.ts';
import { actionButtons } from './actions.ts';
import { paged } from './paging.ts';
import { ago, type Column, empty, heading, linkToOne, panel, table } from './parts.ts';
import type { Content, Part, View } from './view.ts';

const SHOWN = 8;
const ABOUT = 'Agents that keep calling although they were told to wait';

const REFUSERS = {
  grant: 'Its own share',
  agents: 'All the user’s agents',
  user: 'The user’s quota',
  operator: 'The operator’s pool',
  tenant: 'The tenant’s pool',
  service: 'The service’s pool',
};

const STOPPED: Partial<Record<ActiveLoop['refusal']['reason'], string>> = {
  paused: 'A pause',
  pending: 'Lack of approval',
  denied: 'A block or the policy',
};

/** The loops of whomever the page is about. With none, there is no panel. */
export function loopsPanel(view: View): Part {
  return panel({ id: 'loops', title: 'Looping now', aside: ABOUT, kind: 'alarm' }, async () => {
    const loops = await loopsOf(view);
    if (loops.length === 0) return undefined;
    const more = loops.length - SHOWN;
    const all = addressOf({ view: 'loops', ...subjectOf(view.place) });
    return html`${await table(columnsOf(view), loops.slice(0, SHOWN), 'stacked')}
      ${more > 0 && html`<p class="foot">And <a href="${all}">${count(more, 'more loop')}</a>, with fewer retries.</p>`}`;
  });
}

export function loopsPage(view: View): Content {
  const list = panel({ id: 'loops', title: 'Most retries first' }, async () => {
    const loops = await loopsOf(view);
    if (loops.length === 0) return empty('No loops', 'No agent is looping now.');
    return paged(view, loops, (rows) => table(columnsOf(view), rows, 'stacked'));
  });
  return { title: 'Looping now', heading: heading('Looping now', ABOUT), panels: [list] };
}

async function loopsOf({ access, place: { user, tenant, agent } }: View): Promise<ActiveLoop[]> {
  return (await access.loops({ user, tenant })).filter((loop) => !agent || loop.agent === agent);
}

function columnsOf(view: View): Column<ActiveLoop>[] {
  const actions = ({ user, tenant, agent, refusal }: ActiveLoop): Promise<Html> | undefined =>
    refusal.reason === 'denied'
      ? undefined
      : actionButtons(view, [
          refusal.reason !== 'paused' && { action: 'pause', target: { ...subjectOf({ tenant }), user, agent } },
          { action: 'block', target: { agent } },
        ]);
  return [
    { heading: 'Agent', kind: 'name', cell: (loop) => linkToOne(view, 'agent', loop) },
    { heading: 'User', kind: 'name', cell: (loop) => linkToOne(view, 'user', loop) },
    { heading: 'Refused by', kind: 'minor', cell: ({ refusal }) => STOPPED[refusal.reason] ?? REFUSERS[refusal.scope] },
    { heading: 'Began', kind: 'minor quiet', cell: ({ sinceMs }) => ago(view, sinceMs) },
    {
      heading: 'Retries',
      kind: 'figure',
      cell: ({ retries }) => html`<b>${words.number(retries)}</b><span class="phone"> retries</span>`,
    },
    { heading: 'Actions', kind: 'actions', cell: actions },
  ];
}
