import { html } from 'hono/html';
import { HOUR_MS } from '../../model/period.ts';
import { column, MIN_HEIGHT } from '../../pages/columns.ts';
import type { Html } from '../../pages/html.ts';
import type { Agent } from '../overview.ts';
import type { View } from './parts.ts';

const HOURS = 24;
const GRID = { step: 10, width: 7, height: 36 };

/** A column for each hour of the last day, with refused calls on top of allowed ones. */
export function chart({ words, overview }: View, { history }: Agent): Html {
  const caption = html`<p class="caption">${words.say('lastDay')}</p>`;
  if (!history) return html`<div>${caption}<p class="note">${words.say('noHistory')}</p></div>`;

  const first = (Math.floor(overview.now / HOUR_MS) - HOURS + 1) * HOUR_MS;
  const peak = Math.max(1, ...history.map(({ allowed, refused }) => allowed + refused));
  const heightOf = (calls: number): number =>
    calls && MIN_HEIGHT + Math.round((calls / peak) * (GRID.height - 2 * MIN_HEIGHT));

  const paths = { idle: '', allowed: '', refused: '' };
  const total = { allowed: 0, refused: 0 };
  for (let index = 0; index < HOURS; index++) {
    const { allowed = 0, refused = 0 } = history.find(({ hour }) => hour === first + index * HOUR_MS) ?? {};
    paths.idle += column(GRID, index, 0, MIN_HEIGHT);
    paths.allowed += column(GRID, index, 0, heightOf(allowed));
    paths.refused += column(GRID, index, heightOf(allowed), heightOf(refused));
    total.allowed += allowed;
    total.refused += refused;
  }
  const refusals = html`<span class="refusals">${words.say('refused', { count: total.refused })}</span>`;
  return html`<div>${caption}
    <svg class="chart" viewBox="0 0 ${(HOURS - 1) * GRID.step + GRID.width} ${GRID.height}" preserveAspectRatio="none" aria-hidden="true">
      <path class="free" d="${paths.idle}"/><path d="${paths.allowed}"/><path class="refused" d="${paths.refused}"/>
    </svg>
    <p class="note">${words.say('allowed', { count: total.allowed })} ${total.refused > 0 && refusals}</p>
  </div>`;
}
