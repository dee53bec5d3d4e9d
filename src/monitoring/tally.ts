import { Counter, type Registry } from 'prom-client';

/**
 * A counter for the hot path, given its labels' values in one string with spaces between them. prom-client checks and
 * hashes labels at each increment, so it is told of the counts only when it is scraped.
 */
export function tally(registry: Registry, name: string, help: string, labelNames: string[]): (values: string) => void {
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
