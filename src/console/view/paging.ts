import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { addressOf } from '../place.ts';
import type { View } from './view.ts';

const PAGE_ROWS = 200;

/** How many rows of a list `paged` needs: those up to the end of this page, and one to tell whether more follow. */
export function rowsNeeded({ place: { page = 1 } }: View): number {
  return page * PAGE_ROWS + 1;
}

/** One page of a list, as `show` draws it, with links to the pages before and after. */
export async function paged<Row>(
  { place }: View,
  rows: readonly Row[],
  show: (rows: readonly Row[]) => Html | Promise<Html>,
): Promise<Html> {
  // The list may have shrunk since the link was made.
  const page = Math.max(1, Math.min(place.page ?? 1, Math.ceil(rows.length / PAGE_ROWS)));
  const end = page * PAGE_ROWS;
  const link = (to: number, text: string): Html => html`<a href="${addressOf({ ...place, page: to })}">${text}</a>`;
  const previous = page > 1 && html`${link(page - 1, 'Previous page')} · `;
  const next = rows.length > end && html` · ${link(page + 1, 'Next page')}`;
  return html`${await show(rows.slice(end - PAGE_ROWS, end))}
    ${(previous || next) && html`<p class="foot">${previous}Page ${page}${next}</p>`}`;
}
