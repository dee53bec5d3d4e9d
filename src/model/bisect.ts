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

/** Where `item` is in a sorted list, or else where it belongs. */
export function sortedIndex<Item>(list: readonly Item[], item: Item, compare: (a: Item, b: Item) => number): number {
  return firstPassing(-1, list.length, (index) => compare(list[index] as Item, item) >= 0);
}

/** An order that is the same in every process. A missing id comes first. */
export function compareText(a = '', b = ''): number {
  return a === b ? 0 : a < b ? -1 : 1;
}
