import { html } from 'hono/html';
import type { TimelineRow } from '../../history/reports/types.ts';
import type { Html } from '../../pages/html.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { addressOf } from '../place.ts';
import { compact, measureName, percentOf, words } from '../words.ts';
import { chart } from './chart.ts';
import { amountIn } from './measures.ts';
import { empty, gaps, panel } from './parts.ts';
import { filterOf, type Part, rangeOf, sortOf, type View } from './view.ts';

/** Totals for the range, which also choose what the chart and the rankings show. */
export function trafficPanel(view: View): Part {
  return panel({ id: 'traffic', title: 'Traffic' }, async () => {
    const from = filterOf(view).from;
    // An hour is only two columns, so it is shown at the end of its day.
    const rows = await view.access.timeline(filterOf(view, rangeOf(view) === '1h' ? '24h' : undefined));
    const inRange = rows.filter(({ end }) => end > from);
    if (rows.every((row) => amountIn(row, 'calls') === 0)) {
      const help = 'Calls show here a few seconds after they are counted. For earlier ones, choose a longer range.';
      return html`${empty('No calls in this range', help)}${gaps(view, rows.coverage)}`;
    }
    return html`${totals(view, inRange)}${await chart(rows, sortOf(view), from)}${gaps(view, rows.coverage)}`;
  });
}

function totals(view: View, rows: readonly TimelineRow[]): Html {
  const sum = (measure: string): number => rows.reduce((total, row) => total + amountIn(row, measure), 0);
  const [calls, refused] = [sum('calls'), sum('refused')];
  const allowed = calls - refused;
  // Unless routes have costs, requests are the allowed calls over again.
  const units = view.access.units.filter((unit) => unit !== 'requests' || sum(unit) !== allowed);
  const perCall = (unit: string): string => `${words.figure({ unit }, Math.round(sum(unit) / (allowed || 1)))} a call`;
  const tiles = [
    ['calls', `${words.number(allowed)} allowed`] as const,
    ['refused', `${percentOf(refused, calls)} of calls`] as const,
    ...units.map((unit) => [unit, perCall(unit)] as const),
  ].map(([measure, note]) => {
    const total = sum(measure);
    const figure =
      total < 1e7 || measure === MONEY_UNIT ? words.figure({ unit: measure }, total) : compact(measure, total);
    return html`<a href="${addressOf({ ...view.place, sort: measure })}" ${measure === sortOf(view) && html`aria-current="true"`}>
      <span>${measureName(measure)}</span> <b>${figure}</b> <small>${note}</small></a>`;
  });
  return html`<nav class="totals" aria-label="Chart and rank by">${tiles}</nav>`;
}
