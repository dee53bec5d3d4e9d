import * as z from 'zod';

const TIME_RULE = 'must be a Date, Unix milliseconds, a day such as 2027-01-31, or a time such as 2027-01-31T09:00Z';
const isoText = z.union([
  z.iso.date(),
  z.iso.datetime({ offset: true }),
  z.iso.datetime({ offset: true, precision: -1 }),
]);
/** A time as a user of the library may write it, parsed to Unix milliseconds. */
export const timeSchema = z
  .custom<Date | number | string>(
    (value) =>
      value instanceof Date || typeof value === 'number' ? +new Date(value) >= 0 : isoText.safeParse(value).success,
    TIME_RULE,
  )
  .transform((value) => new Date(value).getTime());
