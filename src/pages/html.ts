import type { html } from 'hono/html';

export type Html = ReturnType<typeof html>;

/** A length for an SVG attribute, from 0% to 100%. */
export function percent(part: number, whole: number): string {
  return `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
}

/** The least height of a column, so that a single call shows beside thousands. */
export const MIN_HEIGHT = 2;

/** Columns side by side, in the units of an SVG's view box. */
export interface Grid {
  /** From the left edge of one column to that of the next. */
  readonly step: number;
  readonly width: number;
  readonly height: number;
}

/** The path of one part of a stacked column, which begins `base` above the bottom. */
export function column(grid: Grid, index: number, base: number, height: number): string {
  return height > 0 ? `M${index * grid.step} ${grid.height - base}v${-height}h${grid.width}v${height}z` : '';
}
