import * as z from 'zod';

const TIME_RULE = 'must be a Date, Unix milliseconds, a day such as 2027-01-31, or a time such as 2027-01-31T09:00Z';
const isoText = z.union([
  z.iso.date(),
  z.iso.datetime({ offset: true }),
  z.iso.datetime({ offset: true, precision: -1 }),
]);

/** A time of day with no zone could be anywhere's. */
function timeRuleFor(written: unknown): string {
  const [, day, time, zone] =
    /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:\d\d)?$/.exec(String(written)) ?? [];
  const meant = `${day}T${time}`;
  if (!isoText.safeParse(meant + (zone ?? 'Z')).success) return TIME_RULE;
  return zone
    ? `must be written as ${meant}${zone}`
    : `needs a time zone; write ${meant}Z for UTC, or an offset as in ${meant}-05:00`;
}

/** A time as a user of the library may write it, parsed to Unix milliseconds. */
export const timeSchema = z
  .custom<Date | number | string>(
    (value) =>
      value instanceof Date || typeof value === 'number' ? +new Date(value) >= 0 : isoText.safeParse(value).success,
    { error: ({ input }) => timeRuleFor(input) },
  )
  .transform((value) => new Date(value).getTime());

export function futureRule(time: number): string {
  return `must be in the future, but is ${new Date(Math.max(0, time)).toISOString()}`;
}
