let due: (() => void)[] = [];

/**
 * Does `work` once this turn of the event loop has read all that it can. Under load, many requests then take each step
 * together: its code stays in the processor's cache, and of many writes in a row only the first has to wake the reader.
 */
export function atEndOfTurn(work: () => void): void {
  if (due.push(work) === 1) setImmediate(runDue);
}

function runDue(): void {
  const all = due;
  due = [];
  for (const work of all) work();
}
