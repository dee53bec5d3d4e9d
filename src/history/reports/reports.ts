import { setImmediate } from 'node:timers/promises';
import * as z from 'zod';
import { QuotaError } from '../../common/errors.ts';
import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import { canonicalUser, checkUser } from '../../policy/caller.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import { WORD } from '../../policy/limits.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { timeSchema } from '../../policy/time.ts';
import { idSchema } from '../../policy/values.ts';
import { READ_MS, within } from '../../settings/deadline.ts';
import { HISTORY_HOURS, RECENT_HOURS, type Selection } from '../../settings/reports/store.ts';
import { IDS_BY, measuresOf, pickIds, type ReportBy, useOf } from '../../settings/reports/use.ts';
import { UNLISTED } from '../../users/record.ts';
import type { Settings } from '../../users/settings.ts';
import type { HistoryRow, ReportRow, Reports } from './types.ts';

const DEFAULT_MS = 30 * DAY_MS;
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
  const firstKept = (): number => (Math.floor(now() / DAY_MS) - use.reportDays) * DAY_MS;

  function parse<Schema extends z.ZodType>(method: string, schema: Schema, input: unknown): z.output<Schema> {
    checkOpen();
    const { data, error } = schema.safeParse(input);
    if (error === undefined) return data;
    const faults = error.issues.map(({ path, message }) => `${path.join('.')} ${message}`.trim());
    throw new QuotaError('invalid-options', `${method}: ${faults.join('; ')}`);
  }

  /** Nothing if no use is kept from the range. */
  function select(method: string, filter: z.output<typeof filterSchema>): Selection | undefined {
    const present = now();
    const { to = Math.max(present, filter.from ?? 0) + 1, from = (filter.to ?? present) - DEFAULT_MS } = filter;
    if (from > to) throw new QuotaError('invalid-options', `${method}: from must not be after to`);
    const step = Math.floor(from / HOUR_MS) >= Math.floor(present / HOUR_MS) - RECENT_HOURS ? 'hour' : 'day';
    const first = Math.floor(Math.max(from, firstKept()) / STEP_MS[step]);
    const last = Math.min(Math.ceil(to / STEP_MS[step]) - 1, Math.floor(present / STEP_MS[step]));
    return first > last ? undefined : { ids: pickIds(filter, IDS_BY.grant), step, first, last };
  }

  return {
    async report(options) {
      const { by, sort, search, limit, ...filter } = parse('report', reportSchema, options ?? {});
      const selection = select('report', filter);
      const ranking = { by, sortBy: measuresOf(sort), search: search?.trim() || undefined, limit };
      const rows: ReportRow[] = [];
      for (const { ids, measures } of selection
        ? await settings.readHistory(() => use.rank({ ...selection, ...ranking }))
        : [])
        if (rows.push({ ...ids, ...useOf(measures) }) % PIECE === 0) await setImmediate();
      // A unit that the policy does not count may have been used in the past. If not, it is misspelt.
      const known = [...new Set(['calls', 'allowed', 'refused', 'requests', 'tokens', MONEY_UNIT, ...units()])];
      if (rows.length > 0 || known.includes(sort)) return rows;
      throw new QuotaError('invalid-options', `report: sort must be one of ${known.join(', ')}`);
    },

    async timeline(filter = {}) {
      const selection = select('timeline', parse('timeline', filterSchema, filter));
      if (selection === undefined) return [];
      const { first, last, step } = selection;
      const timeline = await settings.readHistory(() => use.timeline(selection));
      return Array.from({ length: last - first + 1 }, (_, i) => {
        const start = (first + i) * STEP_MS[step];
        return { start, end: start + STEP_MS[step], ...useOf(timeline.get(first + i)) };
      });
    },

    async history(user, { hours = 24 } = {}) {
      checkOpen();
      checkUser(user);
      const last = Math.floor(now() / HOUR_MS);
      const first = Math.max(last - Math.min(Math.floor(hours) - 1, HISTORY_HOURS), firstKept() / HOUR_MS);
      const history = new Map<string, HistoryRow[]>();
      const account = canonicalUser(user);
      const read = (): ReturnType<typeof use.history> => within(READ_MS, 'read', use.history(account, first, last));
      for (const [agent, timeline] of first <= last
        ? await settings.readHistory(read, settings.records.of(account.user))
        : []) {
        const rows = Array.from(timeline, ([hour, measures]) => ({ hour: hour * HOUR_MS, ...useOf(measures) }));
        rows.sort((a, b) => a.hour - b.hour);
        if (agent !== UNLISTED && rows.length > 0) history.set(agent, rows);
      }
      return history;
    },

    async importUse(records) {
      const checked = Array.from(records, (record, i) => {
        const parsed = parse(`importUse: record ${i + 1}`, recordSchema, record);
        if (parsed.at >= firstKept() && parsed.at <= now()) return parsed;
        const rule = `must be in the last ${use.reportDays} days, which are kept for reports`;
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
