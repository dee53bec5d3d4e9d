import { html } from 'hono/html';
import { describeGap } from '../../history/reports/coverage.ts';
import type { Coverage } from '../../history/reports/types.ts';
import { type Html, percent } from '../../pages/html.ts';
import { unlessStoreFault } from '../../pages/store-faults.ts';
import type { Block } from '../../policy/adjustment.ts';
import type { Subject } from '../../policy/target.ts';
import { addressOf, idsOf, KINDS, type Kind, RANGES } from '../place.ts';
import { KIND_NAMES, moment, visible, words } from '../words.ts';
import { linkTo, type Part, rangeOf, rangesFor, type View } from './view.ts';

/** Text that a user or an agent may have chosen. It is never cut short, since two long ids may differ anywhere. */
export function untrusted(text: string): Html {
  return html`<bdi class="untrusted">${visible(text)}</bdi>`;
}

/** A link to one user, agent, operator or tenant. A user's tenant is named too, unless the whole page is about it. */
export function linkToOne(view: View, kind: Kind, ids: Subject): Html {
  const address = linkTo(view, { view: kind, ...idsOf(kind, ids) });
  const namesTenant = kind === 'user' && ids.tenant !== (view.access.tenant ?? view.place.tenant);
  const tenant = namesTenant && ids.tenant !== undefined && html`<small>${untrusted(ids.tenant)}</small>`;
  return html`<span class="one"><a href="${address}">${untrusted(ids[kind] ?? '')}</a>${tenant}</span>`;
}

/** Whom a change concerns: "User ann", or for a grant "User ann, agent a1". */
export function subjectLinks(view: View, subject: Subject): Html {
  const kinds = KINDS.filter((kind) => subject[kind] !== undefined && (kind !== 'tenant' || !subject.user));
  const links = kinds.map(
    (kind) => html`<span class="one"><small>${KIND_NAMES[kind][0]}</small>${linkToOne(view, kind, subject)}</span>`,
  );
  return html`<span class="subject">${links}</span>`;
}

export function badge(text: string, tone: 'danger' | 'warning' | 'good' | 'plain' = 'plain'): Html {
  return html`<span class="badge ${tone}">${text}</span>`;
}

export function blockBadge(subject: Subject, block: Block | undefined): Html | undefined {
  if (block === undefined) return undefined;
  if (subject.agent !== undefined && 'operator' in block.target) return badge('Operator blocked', 'danger');
  return badge(subject.user !== undefined && !('user' in block.target) ? 'Tenant blocked' : 'Blocked', 'danger');
}

export function meter(part: number, whole: number, tone = ''): Html {
  return html`<svg class="meter ${tone}" aria-hidden="true"><rect width="${percent(part, whole)}" height="100%"/></svg>`;
}

export function ago({ now }: View, at: number): Html {
  return html`<time datetime="${new Date(at).toISOString()}" title="${moment(at, now)}">${words.ago(at, now)}</time>`;
}

export function empty(title: string, help: string | Html): Html {
  return html`<div class="empty"><b>${title}</b><p>${help}</p></div>`;
}

/** What a report lacks. That the present is unfinished goes without saying. */
export function gaps({ now }: View, { missing }: Coverage): Html {
  const sentences = missing.flatMap((gap) =>
    gap.reason === 'unfinished' ? [] : describeGap(gap, (at) => moment(at, now)),
  );
  return html`${sentences.map((sentence) => html`<p class="foot">${sentence}</p>`)}`;
}

export const UNAVAILABLE = empty(
  'Not available right now',
  'The store is not answering. Reload the page to try again.',
);

export interface PanelOptions {
  readonly id: string;
  readonly title: string | Html;
  /** Beside the title. */
  readonly aside?: string | Html | undefined;
  readonly kind?: 'half' | 'alarm' | 'form' | undefined;
  /** Whether the keyboard starts here. */
  readonly hasFocus?: boolean;
}

/**
 * A card. If `load` gives nothing it is left out, and if a store fails it says so while the rest of the page stands.
 */
export async function panel(options: PanelOptions, load: () => Part): Promise<Html | undefined> {
  const { id, title, aside, kind, hasFocus } = options;
  const body = await (async () => load())().catch((error) => unlessStoreFault(error) ?? UNAVAILABLE);
  if (!body) return undefined;
  return html`<section id="${id}" class="card ${kind}" aria-labelledby="${id}-title" ${hasFocus && html`tabindex="-1" autofocus`}>
    <div class="card-head"><h2 id="${id}-title">${title}</h2>${aside && html`<p>${aside}</p>`}</div>${body}
  </section>`;
}

export interface Column<Row> {
  readonly heading: string;
  readonly cell: (row: Row) => Part | string;
  /** `main` takes the room that is left, `figure` is set to the right, and `minor` is left out on a phone. */
  readonly kind?: string;
}

/** With `stacked`, a phone shows each row's cells below one another, for tables that have sentences and buttons. */
export async function table<Row>(
  columns: readonly Column<Row>[],
  rows: readonly Row[],
  kind?: 'stacked',
): Promise<Html> {
  const head = columns.map(({ heading, kind }) => {
    return html`<th scope="col" class="${kind}">${kind === 'actions' ? html`<span class="unseen">${heading}</span>` : heading}</th>`;
  });
  const body = rows.map(async (row) => {
    const cells = await Promise.all(columns.map(({ cell }) => cell(row)));
    return html`<tr>${cells.map((cell, index) => html`<td class="${columns[index]?.kind}">${cell}</td>`)}</tr>`;
  });
  return html`<table class="${kind}"><thead><tr>${head}</tr></thead><tbody>${await Promise.all(body)}</tbody></table>`;
}

/** Links of which one is the present choice. */
export function choices(
  label: string,
  links: readonly (readonly [text: string, address: string, isChosen: boolean])[],
): Html {
  const items = links.map(([text, address, isChosen]) => {
    return html`<a href="${address}" ${isChosen && html`aria-current="true"`}>${text}</a>`;
  });
  return html`<nav class="choices" aria-label="${label}">${items}</nav>`;
}

export function rangeChoices(view: View): Html {
  return choices(
    'Time range',
    rangesFor(view).map((range) => [RANGES[range].label, addressOf({ ...view.place, range }), range === rangeOf(view)]),
  );
}

export function heading(title: string, help?: string | Html): Html {
  return html`<h1>${title}</h1>${help && html`<p>${help}</p>`}`;
}
