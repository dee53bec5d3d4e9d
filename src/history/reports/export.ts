import { nextTurn } from '../../common/time.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { IDS_BY } from '../../settings/reports/use.ts';
import { describeGap, formatTime } from './coverage.ts';
import type { Coverage, ReportBy, ReportRow } from './types.ts';

export type ExportFormat = 'csv' | 'json';

/** Calls are served between pieces of this many rows. */
const ROWS_PER_PIECE = 1000;

/**
 * The rows of `report({ by })` as the text of a file. Every row says which range it covers and what is missing, so a
 * report with no rows gets a row with no id and no use. In CSV, money is in dollars, under `usd`.
 */
export async function exportReport(
  report: readonly ReportRow[] & { readonly coverage?: Coverage },
  by: ReportBy,
  format: ExportFormat,
): Promise<string> {
  const { coverage } = report;
  const rows = report.length === 0 && coverage ? [{ allowed: 0, refused: 0, units: {} }] : report;
  const covered = coverage && {
    from: formatTime(coverage.from),
    to: formatTime(coverage.to),
    missing: coverage.missing.map((gap) => describeGap(gap)).join(' '),
  };
  if (format === 'json')
    return `[${await joined(rows, (row) => `\n${JSON.stringify({ ...row, ...covered })}`, ',')}\n]\n`;

  const used = new Set(['requests']);
  for (const row of rows) for (const unit in row.units) used.add(unit);
  const units = [...used].sort();
  const ids = IDS_BY[by];
  const moneyHeading = used.has('usd') ? 'usd ($)' : 'usd';
  const unitHeadings = units.map((unit) => (unit === MONEY_UNIT ? moneyHeading : unit));
  const headings = [...ids, 'allowed', 'refused', ...unitHeadings, ...Object.keys(covered ?? {})];
  const lastCells = Object.values(covered ?? {}).map(textCell);
  const lineOf = (row: ReportRow): string => {
    const amounts = units.map((unit) => amountCell(unit, Object.hasOwn(row.units, unit) ? row.units[unit] : 0));
    return `${[...ids.map((id) => textCell(row[id])), row.allowed, row.refused, ...amounts, ...lastCells].join(',')}\r\n`;
  };
  return `${headings.map(textCell).join(',')}\r\n${await joined(rows, lineOf, '')}`;
}

async function joined(rows: readonly ReportRow[], write: (row: ReportRow) => string, between: string): Promise<string> {
  const pieces: string[] = [];
  for (let start = 0; start < rows.length; start += ROWS_PER_PIECE) {
    const piece = rows.slice(start, start + ROWS_PER_PIECE);
    pieces.push(piece.map(write).join(between));
    await nextTurn();
  }
  return pieces.join(between);
}

/** Money is in dollars, to the millionth, with no sign, so that a spreadsheet can add it up. */
function amountCell(unit: string, amount = 0): string {
  return unit === MONEY_UNIT ? (amount / 1e6).toFixed(6) : String(amount);
}

/**
 * What a spreadsheet would take for a formula: `=`, `+`, `-` or `@`, or their full-width forms, at the start of a cell.
 * One that splits lines at semicolons or tabs ignores our quotes, and may start a cell after any of those.
 */
const FORMULA_START = /(?<=^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;

/** An apostrophe makes a formula plain text. Quoting follows RFC 4180. */
function textCell(text = ''): string {
  const inert = text.replace(FORMULA_START, "'");
  return /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}
