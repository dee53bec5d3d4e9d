import { styleText } from 'node:util';
import { table } from '../terminal.ts';
import type { DemoCaller } from './callers.ts';

/**
 * Shows each caller's results: as a live table on a terminal, or else as a line each second. Returns a function that
 * stops the display.
 */
export function watch(callers: readonly DemoCaller[], out: NodeJS.WriteStream): () => void {
  if (!out.isTTY || process.env.TERM === 'dumb') {
    const timer = setInterval(() => out.write(`${callers.map(summaryOf).join(' | ')}\n`), 1000);
    return () => {
      clearInterval(timer);
      out.write(`\n${rows(callers).join('\n')}\n`);
    };
  }
  let drawn = 0;
  const draw = (): void => {
    // Rows are cut to the terminal's width, since a wrapped row would change how many lines to move the cursor up.
    const lines = rows(callers).map((row, index) => paint(row.slice(0, (out.columns || 80) - 1), callers[index - 1]));
    out.write(`\r${'\x1b[A'.repeat(drawn)}${lines.map((line) => `${line}\x1b[K\n`).join('')}\x1b[K`);
    drawn = lines.length;
  };
  const timer = setInterval(draw, 100);
  return () => {
    clearInterval(timer);
    draw();
  };
}

function rows(callers: readonly DemoCaller[]): string[] {
  return table([
    ['caller', 'passed', 'refused', 'last answer'],
    ...callers.map((caller) => [caller.name, caller.passed, caller.refused, lastAnswer(caller)]),
  ]);
}

function lastAnswer({ last }: DemoCaller): string {
  if (!last) return '';
  if (last.retryAfter) return `${last.status}, retry in ${last.retryAfter} s`;
  return last.remaining ? `${last.status}, ${last.remaining} calls left` : String(last.status);
}

function paint(row: string, caller: DemoCaller | undefined): string {
  if (!caller?.last) return styleText('dim', row);
  return styleText(caller.last.status === 200 ? 'green' : 'red', row);
}

function summaryOf({ name, passed, refused }: DemoCaller): string {
  return `${name}: ${passed} passed, ${refused} refused`;
}
