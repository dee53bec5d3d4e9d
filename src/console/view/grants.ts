import { html } from 'hono/html';
import type { ReportRow } from '../../history/reports/types.ts';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { User } from '../../policy/caller.ts';
import type { GrantUsage, Usage } from '../../quotas/usage.ts';
import { count, measureName, words } from '../words.ts';
import { actionButtons } from './actions.ts';
import { toneOf } from './limits.ts';
import { amountIn, figureCell } from './measures.ts';
import { ago, badge, blockBadge, type Column, empty, linkToOne, meter, panel, table, untrusted } from './parts.ts';
import { filterOf, linkTo, type Part, sortOf, type View } from './view.ts';

const SHOWN = 50;
const NO_USE: ReportRow = { allowed: 0, refused: 0, units: {} };

/** A user's agents, heaviest first, each with its share and what staff can do to it. */
export function grantsPanel(view: View, user: User, reading: Promise<Usage | undefined>): Part {
  return panel({ id: 'grants', title: 'Agents' }, async () => {
    const [usage, rows] = await Promise.all([
      reading,
      view.access.report({ ...filterOf(view), by: 'agent' }).catch(unlessStoreFault),
    ]);
    if (!usage?.grants.length) return empty('No agents', 'An agent shows here once it has called for this user.');
    const sort = sortOf(view);
    const uses = new Map(rows?.map((row) => [row.agent, row]));
    const useOf = ({ agent }: GrantUsage): ReportRow => uses.get(agent) ?? NO_USE;
    const figure = (measure: string): Column<GrantUsage> => ({
      heading: measureName(measure),
      kind: 'figure',
      cell: (grant) =>
        rows &&
        html`${figureCell(useOf(grant), measure)}<span class="phone"> ${measureName(measure).toLowerCase()}</span>`,
    });
    const columns: Column<GrantUsage>[] = [
      { heading: 'Agent', kind: 'name', cell: (grant) => nameOf(view, grant) },
      { heading: 'Fullest allowance now', kind: 'allowance', cell: (grant) => allowance(usage, grant) },
      figure(sort === 'refused' ? 'calls' : sort),
      figure('refused'),
      {
        heading: 'Last seen',
        kind: 'minor quiet',
        cell: ({ lastSeen }) => lastSeen !== undefined && ago(view, lastSeen),
      },
      { heading: 'Actions', kind: 'actions', cell: (grant) => actions(view, user, grant) },
    ];
    const grants = usage.grants.toSorted((a, b) => amountIn(useOf(b), sort) - amountIn(useOf(a), sort));
    const more = grants.length - SHOWN;
    const all = linkTo(view, { view: 'list', by: 'agent', user: user.user, tenant: user.tenant });
    return html`${await table(columns, grants.slice(0, SHOWN), 'stacked')}
      ${more > 0 && html`<p class="foot">And <a href="${all}">${count(more, 'lighter agent')}</a>.</p>`}`;
  });
}

function actions(view: View, user: User, { agent, paused }: GrantUsage): Promise<Html> {
  const target = { ...user, agent };
  return actionButtons(view, [
    { action: paused ? 'resume' : 'pause', target },
    { action: 'revoke', target },
  ]);
}

function nameOf(view: View, grant: GrantUsage): Html {
  const { operator, name } = grant;
  const about =
    operator === undefined ? name && html`Calls itself ${untrusted(name)}` : html`Verified: ${untrusted(operator)}`;
  return html`<span class="one">${linkToOne(view, 'agent', grant)}${blockBadge(grant, view.access.blockOf(grant)) ?? statusOf(grant)}</span>
    ${about && html`<small class="one">${about}</small>`}`;
}

function statusOf({ barred, paused, pending, refusal, surplus }: GrantUsage): Html | undefined {
  if (barred === 'denied') return badge('Denied', 'danger');
  if (paused) return badge('Paused', 'warning');
  if (pending) return badge('Awaits approval', 'warning');
  if (barred) return badge('No share', 'warning');
  if (refusal) return badge('Refused', 'danger');
  return surplus ? badge('Surplus') : undefined;
}

function allowance(usage: Usage, { share, limits }: GrantUsage): Html {
  const [fullest] = usage.limits
    .map((limit, index) => ({ limit, used: limits[index]?.used ?? 0, size: limits[index]?.limit ?? 0 }))
    .filter(({ size }) => size > 0)
    // A shadow limit refuses nothing, so it is shown only if there is no other.
    .sort((a, b) => Number(a.limit.shadow) - Number(b.limit.shadow) || b.used / b.size - a.used / a.size);
  if (!fullest) return html`<small>${share} share</small>`;
  const { limit, used, size } = fullest;
  return html`${meter(used, size, toneOf(used, size))}
    <small>${words.figure(limit, used)} of ${words.amount(limit, size)}${limit.shadow && ' (shadow)'} · ${share}&nbsp;share</small>`;
}
