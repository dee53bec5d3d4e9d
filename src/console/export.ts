import * as z from 'zod';
import { exportReport } from '../history/reports/export.ts';
import type { Report, ReportOptions, ReportRow, Use, UseFilter } from '../history/reports/types.ts';
import { DAY_MS } from '../model/period.ts';
import type { PageResponses } from '../pages/responses.ts';
import { mainIdOf, rowKeyOf } from '../settings/reports/use.ts';
import { Failure } from './failure.ts';
import { filterOf, sortOf, type View } from './view/view.ts';
import { isoDate } from './words.ts';

const TYPES = { csv: 'text/csv; charset=utf-8', json: 'application/json' };
const NO_ID = '(none)';

/** All the rows of a list as a file, for the list's own range or for the days that the export form gives. */
export async function exportFile(view: View, respond: PageResponses, madeUp: boolean): Promise<Response> {
  const { place, query } = view;
  const format = query.get('format');
  if (format !== 'csv' && format !== 'json') throw new Failure('not-found');
  const by = place.by ?? 'user';
  const filter = { ...filterOf(view), ...(query.has('from') && daysOf(query)) };
  const rows = await allRows(view, { ...filter, by, search: place.q || undefined });
  const [first, last] = [rows.coverage.from, Math.max(rows.coverage.from, rows.coverage.to - 1)];
  const name = `${madeUp ? 'made-up-' : ''}use-by-${by}-${isoDate(first)}-to-${isoDate(last)}.${format}`;
  const headers = { 'content-type': TYPES[format], 'content-disposition': `attachment; filename="${name}"` };
  const text = await exportReport(rows, by, format);
  // Without a byte order mark, Excel does not read a CSV file as UTF-8.
  return respond.send(200, format === 'csv' ? `\uFEFF${text}` : text, headers);
}

/**
 * The rows add up to the range's total. A report alone would lack the rows that have none of what it is ranked by, and
 * the use that has no id of its kind, such as people's own calls in a report by agent.
 */
async function allRows(view: View, { by, search, ...filter }: ReportOptions): Promise<Report<ReportRow>> {
  const { access } = view;
  const sort = sortOf(view);
  // The total is read first, so that calls which come meanwhile are not taken for use with no id.
  const totals = search === undefined ? await access.timeline(filter) : [];
  const ranked = await access.report({ ...filter, by, search, sort });
  const all = sort === 'calls' ? [] : await access.report({ ...filter, by, search });
  const listed = new Set(ranked.map((row) => rowKeyOf(row, by)));
  const rows = [...ranked, ...all.filter((row) => !listed.has(rowKeyOf(row, by)))];
  const rest = restOf(totals, rows);
  if (rest) rows.push({ [mainIdOf(by)]: NO_ID, ...rest });
  return Object.assign(rows, { coverage: ranked.coverage });
}

/** What `totals` have beyond `rows`, if anything. */
function restOf(totals: readonly Use[], rows: readonly Use[]): Use | undefined {
  const sum = (uses: readonly Use[], amountOf: (use: Use) => number): number =>
    uses.reduce((total, use) => total + amountOf(use), 0);
  const rest = (amountOf: (use: Use) => number): number => Math.max(0, sum(totals, amountOf) - sum(rows, amountOf));
  const [allowed, refused] = [rest((use) => use.allowed), rest((use) => use.refused)];
  const units = [...new Set(totals.flatMap((use) => Object.keys(use.units)))]
    .map((unit) => [unit, rest(({ units }) => (Object.hasOwn(units, unit) && units[unit]) || 0)] as const)
    .filter(([, amount]) => amount > 0);
  return allowed + refused + units.length > 0 ? { allowed, refused, units: Object.fromEntries(units) } : undefined;
}

/** The form's last day is included. */
function daysOf(query: URLSearchParams): UseFilter {
  const dayIn = (field: string): number => {
    const day = z.iso.date().safeParse(query.get(field)).data;
    if (day === undefined) throw new Failure('invalid', 'Enter a date, such as 2027-01-31.', field);
    return Date.parse(day);
  };
  const [from, last] = [dayIn('from'), dayIn('to')];
  if (last < from) throw new Failure('invalid', 'The last day must not be before the first.', 'to');
  return { from, to: last + DAY_MS };
}
