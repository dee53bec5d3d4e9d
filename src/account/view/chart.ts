import { html } from 'hono/html';
import { HOUR_MS } from '../../model/period.ts';
import { column, type Html, MIN_HEIGHT } from '../../pages/html.ts';
import { amountOf } from '../../policy/cost.ts';
import type { Agent } from '../overview.ts';
import type { View } from './parts.ts';

const HOURS = 24;
const GRID = { step: 10, width: 7, height: 36 };

/** A column for each hour of the last day, as high as the agent's use in `unit`. */
export function chart({ words, overview }: View, { history }: Agent, unit: string): Html {
  const caption = html`<p class="caption">${words.say('lastDay')}</p>`;
  if (!history) return html`<div>${caption}<p class="note">${words.say('noHistory')}</p></div>`;

  const isCalls = unit === 'requests';
  const first = (Math.floor(overview.now / HOUR_MS) - HOURS + 1) * HOUR_MS;
  const hours = Array.from({ length: HOURS }, (_, index) => {
    const { allowed = 0, refused = 0, units } = history.find(({ hour }) => hour === first + index * HOUR_MS) ?? {};
    return { used: isCalls ? allowed : (amountOf(units ?? {}, unit) ?? 0), refused };
  });
  // Refused calls stand on top of allowed ones. They have no size in another unit, and so only mark their hour.
  const peak = Math.max(1, ...hours.map(({ used, refused }) => used + (isCalls ? refused : 0)));
  const heightOf = (amount: number): number =>
    amount && MIN_HEIGHT + Math.round((amount / peak) * (GRID.height - 2 * MIN_HEIGHT));

  const paths = { idle: '', used: '', refused: '' };
  const total = { used: 0, refused: 0 };
  for (const [index, { used, refused }] of hours.entries()) {
    paths.idle += column(GRID, index, 0, MIN_HEIGHT);
    paths.used += column(GRID, index, 0, heightOf(used));
    paths.refused += column(GRID, index, heightOf(used), isCalls ? heightOf(refused) : refused && MIN_HEIGHT);
    total.used += used;
    total.refused += refused;
  }
  const sum = isCalls ? words.say('allowed', { count: total.used }) : words.quantity(unit, total.used);
  const refusals = html`<span class="refusals">${words.say('refused', { count: total.refused })}</span>`;
  return html`<div>${caption}
    <svg class="chart" viewBox="0 0 ${(HOURS - 1) * GRID.step + GRID.width} ${GRID.height}" preserveAspectRatio="none" aria-hidden="true">
      <path class="free" d="${paths.idle}"/><path d="${paths.used}"/><path class="refused" d="${paths.refused}"/>
    </svg>
    <p class="note">${sum} ${total.refused > 0 && refusals}</p>
  </div>`;
}
