import type { BasisPoints } from '../model/limit.ts';
import { parsePercent } from '../policy/percent.ts';

/** A typed share as a percentage. Users may leave out the percent sign, which the page prints beside the field. */
export function asPercentage(typed: string): string {
  const text = typed
    .normalize('NFKC')
    .trim()
    .replace(/^(?=[.,]\d)/, '0');
  return text.endsWith('%') ? text : `${text}%`;
}

/** The share that saving this text would set. Undefined if the text would be refused. */
export function typedShare(typed: string): BasisPoints | undefined {
  return parsePercent(asPercentage(typed));
}
