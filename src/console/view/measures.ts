import { html } from 'hono/html';
import type { Use } from '../../history/reports/types.ts';
import type { Html } from '../../pages/html.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { words } from '../words.ts';

/** A measure is `calls`, `allowed`, `refused` or a unit. */
export function amountIn({ allowed, refused, units }: Use, measure: string): number {
  if (measure === 'calls') return allowed + refused;
  if (measure === 'allowed') return allowed;
  if (measure === 'refused') return refused;
  return (Object.hasOwn(units, measure) && units[measure]) || 0;
}

export function figureIn(use: Use, measure: string): string {
  const figure = words.figure({ unit: measure }, amountIn(use, measure));
  // Whole dollars get their cents too, so that a column lines up.
  return measure === MONEY_UNIT && !figure.includes('.') ? `${figure}.00` : figure;
}

/** A table's figure. Refusals stand out only where they are a tenth of the calls or more. */
export function figureCell(use: Use, measure: string): Html {
  if (amountIn(use, measure) === 0) return html`<span class="quiet">${figureIn(use, measure)}</span>`;
  const isAlarming = measure === 'refused' && 10 * use.refused >= amountIn(use, 'calls');
  return html`<span class="${isAlarming ? 'refusals' : ''}">${figureIn(use, measure)}</span>`;
}
