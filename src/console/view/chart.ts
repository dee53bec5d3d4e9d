import { html } from 'hono/html';
import type { TimelineRow } from '../../history/reports/types.ts';
import { DAY_MS } from '../../model/period.ts';
import { column, type Html, MIN_HEIGHT } from '../../pages/html.ts';
import { clockTime, compact, dayName, measureName } from '../words.ts';
import { amountIn, figureIn } from './measures.ts';
import { type Column, table } from './parts.ts';

const GRID = { step: 100, width: 72, height: 200 };
const STEPS = 4;
const MAX_LABELS = 8;

/**
 * A column for each hour or day. Those that end before `from` are faint. Only the columns are drawn in the SVG, which
 * is stretched, so the axes stay readable at any width.
 */
export async function chart(rows: readonly TimelineRow[], measure: string, from: number): Promise<Html> {
  const series = measure === 'calls' ? ['allowed', 'refused'] : [measure];
  const step = roundStep(Math.max(...rows.map((row) => amountIn(row, measure))) / STEPS);
  const heightOf = (amount: number): number =>
    amount && Math.max(MIN_HEIGHT, Math.round((amount / (step * STEPS)) * GRID.height));

  const columns = rows.flatMap((row, index) => {
    let base = 0;
    return series.map((name) => {
      const height = heightOf(amountIn(row, name));
      const path = column(GRID, index, base, height);
      base += height;
      return path && html`<path class="${toneOf(name)} ${row.end <= from ? 'faint' : ''}" d="${path}"/>`;
    });
  });
  const labelEvery = Math.ceil(rows.length / MAX_LABELS);
  const hoverAreas = rows.map((row, index) => {
    const fromEnd = (rows.length - 1 - index) / labelEvery;
    const label =
      Number.isInteger(fromEnd) && html`<span class="tick ${fromEnd % 2 ? 'minor' : ''}">${tickOf(row)}</span>`;
    const figures = series.map((name) => html`<span>${legendEntry(name)}<b>${figureIn(row, name)}</b></span>`);
    return html`<div class="${index < rows.length / 2 ? 'early' : 'late'}">${label}<div class="tip"><b>${nameOf(row)}</b>${figures}</div></div>`;
  });
  const scale = Array.from({ length: STEPS + 1 }, (_, index) => html`<span>${compact(measure, index * step)}</span>`);
  const figures: Column<TimelineRow>[] = [
    { heading: 'Time', kind: 'main', cell: nameOf },
    ...series.map((name) => ({
      heading: measureName(name),
      kind: 'figure',
      cell: (row: TimelineRow) => figureIn(row, name),
    })),
  ];
  return html`<div class="legend">${series.map(legendEntry)}</div>
    <div class="chart" aria-hidden="true">
      <div class="scale">${scale}</div>
      <div class="plot">
        <svg viewBox="${(GRID.width - GRID.step) / 2} 0 ${rows.length * GRID.step} ${GRID.height}" preserveAspectRatio="none">${columns}</svg>
        <div class="hover-areas">${hoverAreas}</div>
      </div>
    </div>
    <details class="figures"><summary>Show as a table</summary>${await table(figures, rows.toReversed())}</details>`;
}

/** The least round whole number that is at least `least`: 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30 and so on. */
function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8].map((factor) => factor * power);
  return steps.find((step) => step >= least && Number.isInteger(step)) ?? 10 * power;
}

const isDay = ({ start, end }: TimelineRow): boolean => end - start >= DAY_MS;
const tickOf = (row: TimelineRow): string => (isDay(row) ? dayName(row.start) : clockTime(row.start));
const nameOf = (row: TimelineRow): string => dayName(row.start) + (isDay(row) ? '' : `, ${clockTime(row.start)} UTC`);
const toneOf = (name: string): string => (name === 'refused' ? 'refused' : 'hue0');
const legendEntry = (name: string): Html =>
  html`<span class="key"><i class="swatch ${toneOf(name)}"></i>${measureName(name)}</span>`;
