import { html } from 'hono/html';
import type { ReportRow } from '../../history/reports/types.ts';
import type { Html } from '../../pages/html.ts';
import { isId } from '../../policy/values.ts';
import { Failure } from '../failure.ts';
import { addressOf, type Kind, subjectOf } from '../place.ts';
import { KIND_NAMES, measureName } from '../words.ts';
import { amountIn, figureCell } from './measures.ts';
import {
  blockBadge,
  type Column,
  choices,
  empty,
  gaps,
  heading,
  linkToOne,
  meter,
  panel,
  rangeChoices,
  subjectLinks,
  table,
  untrusted,
} from './parts.ts';
import { type Content, filterOf, kindsFor, linkTo, type Part, sortOf, type View } from './view.ts';

const TOP_ROWS = 6;
const FOUND_ROWS = 20;
const LIST_ROWS = 200;

const WHERE_FROM: Readonly<Record<Kind, string>> = {
  user: 'A user shows here once they, or one of their agents, have called.',
  agent: 'An agent is a client that calls for a user. It is listed by its client id.',
  operator: 'An operator is a company that runs agents. Its calls show here once the policy verifies it.',
  tenant: 'A tenant is a customer organisation. It shows here once its users’ calls name it.',
};

/** The first few users, agents, operators or tenants, among the calls that the page is about. */
export function topPanel(view: View, by: Kind, ifEmpty: 'explain' | 'leave out' = 'explain'): Part {
  const sort = sortOf(view);
  const many = KIND_NAMES[by][1].toLowerCase();
  const title = sort === 'refused' ? `Most refused ${many}` : `Heaviest ${many}`;
  const aside = html`<a href="${linkTo(view, { view: 'list', by, ...subjectOf(view.place) })}">All ${many}</a>`;
  return panel({ id: `top-${many}`, title, aside, kind: 'half' }, async () => {
    const rows = await view.access.report({ ...filterOf(view), by, sort, limit: TOP_ROWS });
    if (rows.length === 0) return ifEmpty === 'explain' ? none(view, by) : undefined;
    return ranking(view, by, rows, [sort === 'refused' ? 'calls' : sort, 'refused']);
  });
}

export function listPage(view: View): Content {
  const { place } = view;
  const { by = 'user' } = place;
  if (by === 'grant') throw new Failure('not-found');
  const sort = sortOf(view);
  const measures = measuresOf(view);
  const subject = subjectOf(place);
  const file = (format: string): string => addressOf({ ...place, view: 'export', by }, { format });
  const aside = html`Download all as <a href="${file('csv')}">CSV</a> or <a href="${file('json')}">JSON</a>`;
  const list = panel({ id: 'list', title: `Ranked by ${measureName(sort).toLowerCase()}`, aside }, async () => {
    const rows = await view.access.report({
      ...filterOf(view),
      by,
      sort,
      search: place.q || undefined,
      limit: LIST_ROWS + 1,
    });
    const more = html`<p class="foot">These are the first ${LIST_ROWS}. Search for any other, or download them all.</p>`;
    return html`${rows.length === 0 ? none(view, by) : await ranking(view, by, rows.slice(0, LIST_ROWS), measures)}
      ${rows.length > LIST_ROWS && more}${gaps(view, rows.coverage)}`;
  });
  const sorts = measures.map((it) => [measureName(it), addressOf({ ...place, sort: it }), it === sort] as const);
  const within = Object.keys(subject).length > 0 ? html`Only the calls of ${subjectLinks(view, subject)}` : undefined;
  return {
    title: KIND_NAMES[by][1],
    heading: heading(KIND_NAMES[by][1], within),
    tools: html`${choices('Rank by', sorts)}${rangeChoices(view)}`,
    span: filterOf(view),
    panels: [list],
  };
}

export function searchPage(page: View): Content {
  const search = page.place.q ?? '';
  if (!isId(search)) return { title: 'Search', heading: heading('Search', 'Enter any part of an id.'), panels: [] };
  const view: View = { ...page, place: { view: 'search', range: '30d' } };
  const kinds = kindsFor(view);
  const found = kinds.map((by) =>
    panel({ id: `found-${by}`, title: KIND_NAMES[by][1] }, async () => {
      const rows = await view.access.report({ ...filterOf(view), by, search, limit: FOUND_ROWS + 1 });
      if (rows.length === 0) return undefined;
      const all = html`<p class="foot"><a href="${linkTo(view, { view: 'list', by, q: search })}">Show more</a></p>`;
      return html`${await ranking(view, by, rows.slice(0, FOUND_ROWS), measuresOf(view))}${rows.length > FOUND_ROWS && all}`;
    }),
  );
  const exact = kinds.map((kind) => {
    return html`<a class="button" href="${addressOf({ view: kind, [kind]: search })}">Open as ${KIND_NAMES[kind][0].toLowerCase()}</a>`;
  });
  const rest = Promise.all(found).then((panels) =>
    panel({ id: 'exact', title: panels.some(Boolean) ? 'Not the one?' : 'Nothing found' }, () => {
      return html`<div class="body"><p>Only those who have called lately are found. If this is the whole id, open its page.</p>
        <div class="buttons">${exact}</div></div>`;
    }),
  );
  return {
    title: 'Search',
    heading: heading('Search', html`Ids that contain “${untrusted(search)}”, with their use in the last 30 days`),
    span: filterOf(view),
    panels: [...found, rest],
  };
}

function measuresOf(view: View): string[] {
  return ['calls', 'refused', ...view.access.units.filter((unit) => unit !== 'requests' || unit === sortOf(view))];
}

function none(view: View, by: Kind): Html {
  const sort = sortOf(view);
  if (sort === 'calls') return empty(`No ${KIND_NAMES[by][1].toLowerCase()} in this range`, WHERE_FROM[by]);
  return empty('None in this range', sort === 'refused' ? 'None had a call refused.' : 'None used any of this unit.');
}

function ranking(view: View, by: Kind, rows: readonly ReportRow[], measures: readonly string[]): Promise<Html> {
  const sort = sortOf(view);
  const most = Math.max(...rows.map((row) => amountIn(row, sort)));
  const figures = measures.map(
    (measure): Column<ReportRow> => ({
      heading: measureName(measure),
      kind: `figure ${[sort, 'refused'].includes(measure) ? '' : 'minor'}`,
      cell: (row) => figureCell(row, measure),
    }),
  );
  const name = (row: ReportRow): Html =>
    html`<div class="ranked">${meter(amountIn(row, sort), most, sort === 'refused' ? 'refused' : '')}${linkToOne(view, by, row)}${blockBadge(row, view.access.blockOf(row))}</div>`;
  return table([{ heading: KIND_NAMES[by][0], kind: 'main', cell: name }, ...figures], rows);
}
