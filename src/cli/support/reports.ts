import type { ReplyOf } from '../../admin/operations.ts';
import { describeGap, formatTime } from '../../history/reports/coverage.ts';
import { exportReport } from '../../history/reports/export.ts';
import type { Coverage, ReportBy, ReportRow, Use } from '../../history/reports/types.ts';
import { HOUR_MS } from '../../model/period.ts';
import { figureOf, MONEY_UNIT, unitLabel } from '../../policy/money.ts';
import type { Subject } from '../../policy/target.ts';
import { IDS_BY } from '../../settings/reports/use.ts';
import { printable } from '../terminal.ts';
import { SupportError } from './admin-backend.ts';
import type { Amount } from './arguments.ts';
import { withBackend } from './backends.ts';
import { idsOf, limitLabel, nameOf, print, type SupportOptions, tableOr } from './output.ts';

const TOP_ROWS = 10;
const NO_USE = 'No call is on record.';

interface RangeOptions extends SupportOptions {
  readonly from?: string | number;
  readonly to?: string | number;
}

export interface ReportOptions extends RangeOptions, Subject {
  readonly by: ReportBy | 'time';
  readonly sort?: string;
  readonly limit?: number;
  readonly csv?: boolean;
}

export async function report(options: ReportOptions): Promise<void> {
  const { by, from, to, limit, csv } = options;
  if (by === 'time') return timeline(options);
  const sort = options.sort === unitLabel(MONEY_UNIT) ? MONEY_UNIT : options.sort;
  const query = { ...idsOf(options), by, from, to, sort, limit };
  const reply = await withBackend(options.config, (backend) => backend('report', query));
  if (!csv) return print(options, reply, () => describeCoverage(reply, describeReport(reply.rows, by)));
  const text = await exportReport(Object.assign(reply.rows.map(withPrintableIds), { coverage: reply }), by, 'csv');
  // Unlike a write to stdout, this is quiet when the reader of a pipe stops early. It adds the line feed back.
  console.log(text.slice(0, -1));
}

async function timeline(options: ReportOptions): Promise<void> {
  const { from, to, sort, limit, csv } = options;
  if (sort ?? limit ?? csv) throw new SupportError('--by time takes none of --sort, --limit and --csv.');
  const reply = await withBackend(options.config, (backend) => backend('timeline', { ...idsOf(options), from, to }));
  print(options, reply, () =>
    describeCoverage(
      reply,
      describeUse(reply.rows, ['from'], ({ start }) => [formatTime(start)]),
    ),
  );
}

export async function top(options: SupportOptions): Promise<void> {
  const { tenant } = options;
  const from = (Math.floor(Date.now() / HOUR_MS) - 1) * HOUR_MS;
  const [{ rows, missing }, { loops }, { pools }] = await withBackend(
    options.config,
    async (backend) =>
      [
        await backend('report', { by: 'grant', from, tenant, limit: TOP_ROWS }),
        await backend('loops', { tenant }),
        await backend('pools', { tenant }),
      ] as const,
  );
  const loopRows = loops.map((loop) => [nameOf(loop), loop.retries, formatTime(loop.sinceMs), loop.refusal.reason]);
  const poolRows = pools.map(({ scope, owner, name, unit, shadow, limit, used }) => [
    `${scope} ${owner ?? (scope === 'operator' ? '(unverified)' : '')}`,
    limitLabel({ name, shadow }),
    figureOf(limit, unit),
    figureOf(used, unit),
    `${limit === 0 ? 100 : Math.floor((100 * used) / limit)}%`,
  ]);
  print(options, { from, missing, rows, loops, pools }, () => [
    `Most calls since ${formatTime(from)}`,
    ...describeReport(rows, 'grant'),
    ...missing.filter(({ reason }) => reason !== 'unfinished').map((gap) => describeGap(gap)),
    '',
    ...tableOr(
      'No agent is stuck in a loop.',
      ['stuck in a loop', 'retries', 'since', 'refusal'],
      loopRows.slice(0, TOP_ROWS),
    ),
    ...lineForTheRest(loops),
    '',
    ...tableOr(
      'There is no shared pool.',
      ['shared pool', 'limit', 'size', 'used', 'full'],
      poolRows.slice(0, TOP_ROWS),
    ),
    ...lineForTheRest(pools),
  ]);
}

function lineForTheRest({ length }: readonly unknown[]): string[] {
  return length > TOP_ROWS ? [`  and ${length - TOP_ROWS} more, which --json lists`] : [];
}

interface DemandOptions extends RangeOptions {
  readonly plan?: string;
  readonly size?: Amount;
}

export async function demand(options: DemandOptions): Promise<void> {
  const { from, to, tenant, plan, size } = options;
  const query = { from, to, tenant, plan, size: size?.size };
  const reply = await withBackend(options.config, (backend) => backend('demand', query));
  const limits = reply.limits.filter(({ unit }) => !size || unit === size.unit);
  const none = `No limit${size ? ` on ${unitLabel(size.unit)}` : ''} was in shadow mode.`;
  print(options, { ...reply, limits }, () => [
    `Demand from ${formatTime(reply.from)} to ${formatTime(reply.to)}`,
    ...(limits.length > 0 ? limits.flatMap(describeDemand) : [none]),
  ]);
}

function describeDemand(limit: ReplyOf<'demand'>['limits'][number]): string[] {
  const { plan, name, unit, users, present, asked, percentiles } = limit;
  const outcomes = [
    { label: 'in the policy', ...present },
    ...(asked ? [{ label: 'asked for', ...asked }] : []),
    ...percentiles.map((outcome) => ({ label: `room for ${outcome.percent}%`, ...outcome })),
  ];
  const rows = outcomes.map(({ label, size, met }) => [label, figureOf(size, unit), met]);
  return [
    '',
    `Limit ${limitLabel({ name })} of ${plan === undefined ? 'the default plan' : `plan ${plan}`}, in ${unitLabel(unit)}. Users: ${users}`,
    ...tableOr(NO_USE, ['', 'size', 'users who would have met it'], users > 0 ? rows : []),
  ];
}

function describeCoverage({ from, to, missing }: Coverage, lines: readonly string[]): string[] {
  if (from === to && missing.length === 0)
    return [`This range is empty: --from and --to both stand for ${formatTime(to)}, and --to is not included.`];
  const gaps = missing.length > 0 ? missing.map((gap) => describeGap(gap)) : ['Nothing is missing.'];
  return [`Use from ${formatTime(from)} up to ${formatTime(to)}, which is not included`, ...lines, ...gaps];
}

function describeReport(rows: readonly ReportRow[], by: ReportBy): string[] {
  const ids = IDS_BY[by].filter((id) => id === by || rows.some((row) => row[id] !== undefined));
  return describeUse(rows, ids, (row) => ids.map((id) => row[id] ?? (id === 'agent' ? '(person)' : '-')));
}

/** A table with the columns `head`, and then the calls and each unit that was used. */
function describeUse<Row extends Use>(
  rows: readonly Row[],
  head: readonly string[],
  cellsOf: (row: Row) => string[],
): string[] {
  const units = [...new Set(rows.flatMap((row) => Object.keys(row.units)))].sort();
  const cells = rows.map((row) => {
    const amounts = new Map(Object.entries(row.units));
    return [...cellsOf(row), row.allowed, row.refused, ...units.map((unit) => figureOf(amounts.get(unit) ?? 0, unit))];
  });
  return tableOr(NO_USE, [...head, 'allowed', 'refused', ...units.map(unitLabel)], cells);
}

/** CSV is often printed to a terminal too. */
function withPrintableIds(row: ReportRow): ReportRow {
  return { ...row, ...Object.fromEntries(IDS_BY.grant.map((id) => [id, row[id] && printable(row[id])])) };
}
