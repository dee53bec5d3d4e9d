import type { Use } from '../../engine/reports/types.ts';
import { words } from '../words.ts';

/** A measure is `calls`, `allowed`, `refused` or a unit. */
export function amountIn({ allowed, refused, units }: Use, measure: string): number {
  if (measure === 'calls') return allowed + refused;
  if (measure === 'allowed') return allowed;
  if (measure === 'refused') return refused;
  return (Object.hasOwn(units, measure) && units[measure]) || 0;
}

export function figureIn(use: Use, measure: string): string {
  return words.figure({ unit: measure }, amountIn(use, measure));
}
