import type { html } from 'hono/html';

export type Html = ReturnType<typeof html>;

/** A length for an SVG attribute, from 0% to 100%. */
export function percent(part: number, whole: number): string {
  return `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
}
