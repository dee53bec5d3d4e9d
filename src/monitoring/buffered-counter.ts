import { Counter, type Registry } from 'prom-client';

/**
 * A counter for the hot path. Its labels' values are passed as one string, separated by spaces. prom-client checks and
 * hashes labels at each increment, so it gets the counts only when metrics are scraped.
 */
export function bufferedCounter(
  registry: Registry,
  name: string,
  help: string,
  labelNames: string[],
): (values: string) => void {
  const cells = new Map<string, { count: number }>();
  new Counter({
    name,
    help,
    labelNames,
    registers: [registry],
    collect() {
      for (const [values, cell] of cells) {
        this.labels(...values.split(' ')).inc(cell.count);
        cell.count = 0;
      }
    },
  });
  return (values) => {
    const cell = cells.get(values);
    if (cell) cell.count++;
    else cells.set(values, { count: 1 });
  };
}
