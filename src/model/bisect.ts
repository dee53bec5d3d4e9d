/**
 * The first whole number above `after` that passes a test, or `last` if none before it does. Once a number passes, every
 * greater one must pass too.
 */
export function firstPassing(after: number, last: number, passes: (value: number) => boolean): number {
  let low = after;
  let high = last;
  while (high - low > 1) {
    const middle = low + Math.floor((high - low) / 2);
    if (passes(middle)) high = middle;
    else low = middle;
  }
  return high;
}
