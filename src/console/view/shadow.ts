import { html } from 'hono/html';
import type { LimitDemand, SizeOutcome } from '../../history/demand/types.ts';
import type { Html } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import { Failure } from '../failure.ts';
import { parseAmount } from '../form-values.ts';
import { count, percentOf, words } from '../words.ts';
import { type FormState, hidden, input } from './fields.ts';
import { type Column, empty, heading, meter, panel, rangeChoices, table, UNAVAILABLE } from './parts.ts';
import { type Content, filterOf, type Part, type View } from './view.ts';

const SHADOW_HELP = html`Add <code>shadow: true</code> to a limit, or to the whole policy. It then refuses nothing, and this
  page shows how many users would have hit it at any size.`;

/** The size that the visitor typed for one limit, or why it is no size. */
interface Trial extends FormState {
  readonly size?: number;
}

export async function shadowPage(view: View): Promise<Content> {
  const { access, place } = view;
  if (!access.demand) throw new Failure('not-found');
  const trial = trialOf(view);
  const query = { from: filterOf(view).from, tenant: place.tenant, size: trial.size };
  const demand = await access.demand(query).catch(unlessStoreFault);
  const limits = demand?.limits;
  const nothing = (): Html => (limits ? empty('No limit is in shadow mode', SHADOW_HELP) : UNAVAILABLE);
  return {
    title: 'Shadow mode',
    heading: heading('Shadow mode', 'What users wanted, and how many of them would have hit a limit of each size'),
    tools: rangeChoices(view),
    span: demand,
    panels: limits?.length
      ? limits.map((limit) => demandPanel(view, limit, view.query.get('limit') === idOf(limit) ? trial : {}))
      : [panel({ id: 'demand', title: 'Demand' }, nothing)],
  };
}

function trialOf({ query }: View): Trial {
  const typed = query.get('size');
  if (!typed) return {};
  try {
    return { typed: query, size: parseAmount(typed, query.get('unit') ?? '', 'size') };
  } catch (failure) {
    return { typed: query, failure: failure as Failure };
  }
}

function idOf({ plan = '', name }: LimitDemand): string {
  return `limit-${Buffer.from(plan).toString('hex')}-${name}`;
}

function demandPanel(view: View, limit: LimitDemand, trial: Trial): Part {
  const { plan, unit, users, present, asked, sizes, percentiles } = limit;
  const id = idOf(limit);
  const title = `${words.amount(limit, present.size)}${plan === undefined ? '' : `, on plan ${plan}`}`;
  const verdict = ({ size, met }: SizeOutcome): Html =>
    html`<b>${words.number(met)} of ${count(users, 'user')}</b> would have hit ${words.amount(limit, size)}. That is ${percentOf(met, users)}.`;
  const columns: Column<SizeOutcome>[] = [
    { heading: 'Size', kind: 'figure', cell: ({ size }) => words.figure(limit, size) },
    { heading: 'Users who would have hit it', kind: 'main', cell: ({ met }) => meter(met, users) },
    { heading: 'Users', kind: 'figure', cell: ({ met }) => words.number(met) },
    { heading: 'Of all', kind: 'figure minor quiet', cell: ({ met }) => percentOf(met, users) },
  ];
  return panel({ id, title, aside: limit.shadow ? undefined : 'Enforced now' }, async () => {
    if (users === 0)
      return empty('No calls in this range', 'Demand shows here once users have called under this limit.');
    const enough = percentiles.map(
      ({ percent, size }) => html`<div><dt>${percent}%</dt><dd>${words.figure(limit, size)}</dd></div>`,
    );
    return html`<div class="demand"><div class="body">
        <p class="verdict">${verdict(present)}</p>
        <form action="#${id}" class="inline">
          ${hidden({ view: 'shadow', range: view.place.range, tenant: view.place.tenant, limit: id, unit })}
          ${input(trial, { name: 'size', label: 'Try another size' })}<button>Try</button>
        </form>
        ${trial.size !== undefined && asked && html`<p class="tried" role="status">${verdict(asked)}</p>`}
        <h3>The size that had room for this many of the users</h3><dl>${enough}</dl>
      </div><div>${await table(columns, sizes)}</div></div>`;
  });
}
