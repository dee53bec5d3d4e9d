import * as z from 'zod';
import { exportReport } from '../history/reports/export.ts';
import type { UseFilter } from '../history/reports/types.ts';
import { DAY_MS } from '../model/period.ts';
import type { PageResponses } from '../pages/responses.ts';
import { Failure } from './failure.ts';
import { filterOf, sortOf, type View } from './view/view.ts';
import { isoDate } from './words.ts';

const TYPES = { csv: 'text/csv; charset=utf-8', json: 'application/json' };

/** All the rows of a list as a file, for the list's own range or for the days that the export form gives. */
export async function exportFile(view: View, respond: PageResponses, madeUp: boolean): Promise<Response> {
  const { access, place, query } = view;
  const format = query.get('format');
  if (format !== 'csv' && format !== 'json') throw new Failure('not-found');
  const by = place.by ?? 'user';
  const filter = { ...filterOf(view), ...(query.has('from') && daysOf(query)) };
  const rows = await access.report({ ...filter, by, sort: sortOf(view), search: place.q || undefined });
  const [first, last] = [rows.coverage.from, Math.max(rows.coverage.from, rows.coverage.to - 1)];
  const name = `${madeUp ? 'made-up-' : ''}use-by-${by}-${isoDate(first)}-to-${isoDate(last)}.${format}`;
  const headers = { 'content-type': TYPES[format], 'content-disposition': `attachment; filename="${name}"` };
  const text = await exportReport(rows, by, format);
  // Without a byte order mark, Excel does not read a CSV file as UTF-8.
  return respond.send(200, format === 'csv' ? `\uFEFF${text}` : text, headers);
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
