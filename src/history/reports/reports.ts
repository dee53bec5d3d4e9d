import * as z from 'zod';
import { QuotaError } from '../../common/errors.ts';
import { nextTurn } from '../../common/time.ts';
import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import { canonicalUser, checkUser } from '../../policy/caller.ts';
import { checkKeys } from '../../policy/faults.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import { WORD } from '../../policy/limits.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { timeSchema } from '../../policy/time.ts';
import { idSchema } from '../../policy/values.ts';
import { READ_MS, within } from '../../settings/deadline.ts';
import { periodOf, type Selection } from '../../settings/reports/store.ts';
import { IDS_BY, measuresOf, pickIds, type ReportBy, useOf } from '../../settings/reports/use.ts';
import { UNLISTED } from '../../users/record.ts';
import type { Settings } from '../../users/settings.ts';
import { coverageOf } from './coverage.ts';
import type { Coverage, HistoryRow, Report, ReportRow, Reports, UseFilter } from './types.ts';

/** A timeline goes by the hour if it begins within this many hours. */
const RECENT_HOURS = 48;
const MAX_HISTORY_HOURS = 30 * 24;
const STEP_MS = { hour: HOUR_MS, day: DAY_MS };
/** Calls are served between pieces of this many rows or records. */
const PIECE = 1000;

const count = z.int({ error: 'must be a whole number' }).min(0, 'must be 0 or more');
const ids = { tenant: idSchema.optional(), agent: idSchema.optional(), operator: idSchema.optional() };
const user = idSchema.transform(canonicalUserId);

const filterSchema = z.strictObject({
  ...ids,
  user: user.optional(),
  from: timeSchema.optional(),
  to: timeSchema.optional(),
});
const BY = Object.keys(IDS_BY) as ReportBy[];
const reportSchema = filterSchema.extend({
  by: z.enum(BY, `must be one of ${BY.join(', ')}`),
  sort: z.string().regex(WORD, 'must be calls, allowed, refused or a unit').default('calls'),
  search: z.string().max(1000, 'must be at most 1000 characters').optional(),
  limit: count.min(1, 'must be 1 or more').optional(),
});
const recordSchema = z.strictObject({
  ...ids,
  user,
  at: timeSchema,
  allowed: count.default(0),
  refused: count.default(0),
  units: z.record(z.string().regex(WORD), count).default({}),
});

export interface ReportParts {
  readonly settings: Settings;
  readonly now: () => number;
  /** The units that the policy counts now. */
  units(): ReadonlySet<string>;
  checkOpen(): void;
}

export function createReports({ settings, now, units, checkOpen }: ReportParts): Reports {
  const { use } = settings.store;

  function parse<Schema extends z.ZodType>(method: string, schema: Schema, input: unknown): z.output<Schema> {
    checkOpen();
    const { data, error } = schema.safeParse(input);
    if (error === undefined) return data;
    const faults = error.issues.map(({ path, message }) => `${path.join('.')} ${message}`.trim());
    throw new QuotaError('invalid-options', `${method}: ${faults.join('; ')}`);
  }

  /** `read` is not called if the range has no use that is kept. */
  async function cover<Found>(
    filter: z.output<typeof filterSchema>,
    read: (selection: Selection, coverage: Coverage) => Promise<Found>,
  ): Promise<[Coverage, Found | undefined]> {
    return settings.readHistory(async () => {
      const present = now();
      const coverage = await coverageOf(use, filter, present);
      if (coverage.from >= Math.min(coverage.to, present + 1)) return [coverage, undefined];
      // Today has no use after now, and is quicker to read as a day than as hours.
      const end = coverage.to > present ? (Math.floor(present / DAY_MS) + 1) * DAY_MS : coverage.to;
      const selection = { ids: pickIds(filter, IDS_BY.grant), first: coverage.from / HOUR_MS, last: end / HOUR_MS - 1 };
      return [coverage, await read(selection, coverage)];
    });
  }

  return {
    async report(options) {
      const { by, sort, search, limit, ...filter } = parse('report', reportSchema, options ?? {});
      checkRange('report', options, filter);
      const ranking = { by, sortBy: measuresOf(sort), search: search?.trim() || undefined, limit };
      const [coverage, ranked = []] = await cover(filter, (selection) => use.rank({ ...selection, ...ranking }));
      const rows: ReportRow[] = [];
      for (const { ids, measures } of ranked)
        if (rows.push({ ...ids, ...useOf(measures) }) % PIECE === 0) await nextTurn();
      // A unit that the policy does not count may have been used in the past. If not, it is misspelt.
      const known = [...new Set(['calls', 'allowed', 'refused', 'requests', 'tokens', MONEY_UNIT, ...units()])];
      if (rows.length > 0 || known.includes(sort)) return withCoverage(rows, coverage);
      throw new QuotaError('invalid-options', `report: sort must be one of ${known.join(', ')}`);
    },

    async timeline(options = {}) {
      const filter = parse('timeline', filterSchema, options);
      checkRange('timeline', options, filter);
      const [coverage, rows = []] = await cover(filter, async (selection, { from, to }) => {
        const present = Math.floor(now() / HOUR_MS);
        const step = selection.first >= present - RECENT_HOURS ? 'hour' : 'day';
        const timeline = await use.timeline(selection, step);
        const [first, last] = [periodOf(selection.first, step), periodOf(Math.min(selection.last, present), step)];
        return Array.from({ length: last - first + 1 }, (_, i) => {
          const [start, end] = [(first + i) * STEP_MS[step], (first + i + 1) * STEP_MS[step]];
          return {
            start: Math.max(from, start),
            end: to > now() ? end : Math.min(to, end),
            ...useOf(timeline.get(first + i)),
          };
        });
      });
      return withCoverage(rows, coverage);
    },

    async history(user, options = {}) {
      checkOpen();
      checkUser(user);
      checkKeys(options, { hours: true });
      const { hours = 24 } = options;
      const last = Math.floor(now() / HOUR_MS);
      const first = last - Math.min(Math.floor(hours) - 1, MAX_HISTORY_HOURS);
      const history = new Map<string, HistoryRow[]>();
      const account = canonicalUser(user);
      const readKept = async () => use.history(account, Math.max(first, 24 * (await use.firstDay())), last);
      const read = () => within(READ_MS, 'read', readKept());
      const timelines = first <= last ? await settings.readHistory(read, settings.records.of(account.user)) : [];
      for (const [agent, timeline] of timelines) {
        const rows = Array.from(timeline, ([hour, measures]) => ({ hour: hour * HOUR_MS, ...useOf(measures) }));
        rows.sort((a, b) => a.hour - b.hour);
        if (agent !== UNLISTED && rows.length > 0) history.set(agent, rows);
      }
      return history;
    },

    async importUse(records) {
      checkOpen();
      const firstDay = await settings.readHistory(() => use.firstDay(), []);
      const checked = Array.from(records, (record, i) => {
        const parsed = parse(`importUse: record ${i + 1}`, recordSchema, record);
        if (parsed.at >= firstDay * DAY_MS && parsed.at <= now()) return parsed;
        const rule = `must be in the last ${Math.floor(now() / DAY_MS) - firstDay} days, which are kept for reports`;
        throw new QuotaError('invalid-options', `importUse: record ${i + 1}: at ${rule}`);
      });
      for (const [i, { at, agent, operator, allowed, refused, units, ...account }] of checked.entries()) {
        const record = settings.records.open(account);
        const counts = record.countsOf(agent, operator, Math.floor(at / HOUR_MS));
        counts.addAllowed(allowed, { requests: allowed, ...units });
        counts.refused += refused;
        settings.writer.add(record);
        if ((i + 1) % PIECE === 0) await settings.writer.flush();
      }
      await settings.writer.flush();
    },
  };
}

/** A program may well ask for a range that is empty, but whoever writes one day twice means all of that day. */
function checkRange(
  method: string,
  written: UseFilter,
  { from = 0, to = Infinity }: z.output<typeof filterSchema>,
): void {
  if (from > to) throw new QuotaError('invalid-options', `${method}: from must not be after to`);
  if (from < to || ![written.from, written.to].every((time) => z.iso.date().safeParse(time).success)) return;
  const next = new Date(to + DAY_MS).toISOString().slice(0, 10);
  throw new QuotaError(
    'invalid-options',
    `${method}: to is not included, so for all of ${written.to}, make it ${next}`,
  );
}

function withCoverage<Row>(rows: Row[], coverage: Coverage): Report<Row> {
  return Object.defineProperty(rows, 'coverage', { value: coverage }) as Report<Row>;
}
