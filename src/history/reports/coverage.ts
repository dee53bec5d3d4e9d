// The range that a report truly covers, and what it lacks.
//
// Use is kept by the hour, and later by the day. Both ends of a range are moved back to the start of their hour or day,
// by the same rule. So ranges that meet still meet, and their reports add up.

import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import { firstHourlyAt, type TimeRange, type UseStore } from '../../settings/reports/store.ts';
import type { Coverage, Gap } from './types.ts';

const DEFAULT_DAYS = 30;

/** A process that keeps up writes every three seconds. After this long, use is either written or noted as unwritten. */
const LAG_MS = 10_000;

const startOf = (time: number, stepMs: number): number => Math.floor(time / stepMs) * stepMs;

/** Ask this before reading the use, or a write that comes in between would be neither counted nor `missing`. */
export async function coverageOf(
  use: UseStore,
  asked: { readonly from?: number | undefined; readonly to?: number | undefined },
  now: number,
): Promise<Coverage> {
  async function moveBack(given: number): Promise<number> {
    // Whoever ends a range at 23:59:59 means midnight, and would otherwise lose the last hour or day.
    const time = given + 1000;
    const [hour, day] = [startOf(time, HOUR_MS), startOf(time, DAY_MS)];
    const hasHour = hour > day && hour >= firstHourlyAt(now) * HOUR_MS && (await use.hasHours(day / DAY_MS));
    return hasHour ? hour : day;
  }

  const [start, to, firstDay, unwritten] = await Promise.all([
    moveBack(asked.from ?? startOf(asked.to ?? now, DAY_MS) - DEFAULT_DAYS * DAY_MS),
    asked.to === undefined ? startOf(Math.max(now, asked.from ?? 0), HOUR_MS) + HOUR_MS : moveBack(asked.to),
    use.firstDay(),
    use.unwritten(),
  ]);
  const from = Math.min(to, Math.max(start, firstDay * DAY_MS));
  const written = Math.min(to, Math.max(from, now - LAG_MS));
  const gaps: Gap[] = [
    { reason: 'expired', from: (asked.from ?? asked.to) === undefined ? from : start, to: from },
    ...merged(unwritten).map((range): Gap => {
      return { reason: 'unwritten', from: Math.max(from, range.from), to: Math.min(written, range.to) };
    }),
    { reason: 'unfinished', from: written, to },
  ];
  return { from, to, missing: gaps.filter((gap) => gap.from < gap.to) };
}

/** A process may have counted for `LAG_MS` after its last write. Ranges that then overlap become one. */
function merged(ranges: readonly TimeRange[]): TimeRange[] {
  const all: { from: number; to: number }[] = [];
  for (const { from, to } of ranges.toSorted((a, b) => a.from - b.from)) {
    const last = all.at(-1);
    if (last !== undefined && from <= last.to) last.to = Math.max(last.to, to + LAG_MS);
    else all.push({ from, to: to + LAG_MS });
  }
  return all;
}

/** Such as `2027-01-31T09:00:00Z`. */
export function formatTime(at: number): string {
  return new Date(at).toISOString().replace(/\.\d+Z$/, 'Z');
}

/** A sentence for people. */
export function describeGap({ reason, from, to }: Gap, format = formatTime): string {
  if (reason === 'expired') return `Use before ${format(to)} is no longer kept.`;
  if (reason === 'unfinished') return `Use from ${format(from)} on is not all in yet.`;
  return `Some use from ${format(from)} to ${format(to)} may be missing: a process is behind with it, or ended without writing it.`;
}
