import { type BasisPoints, WHOLE } from '../model/limit.ts';

/**
 * A percentage from 0% to 100%, such as `12.5%` or `12,5 %`, in basis points. Undefined for any other text. It is apart
 * from values.ts so that the pages' script can use it without loading zod.
 */
export function parsePercent(text: string): BasisPoints | undefined {
  const digits = /^(\d{1,3}(?:[.,]\d{1,2})?)\s*%$/.exec(text.trim())?.[1];
  const points = Math.round(Number(digits?.replace(',', '.')) * 100);
  return points <= WHOLE ? points : undefined;
}
