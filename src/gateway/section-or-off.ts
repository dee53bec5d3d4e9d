import * as z from 'zod';

/**
 * A section of the config that is on unless it is written as `off`, which becomes null. With a union instead, faults
 * inside the section would lose their paths.
 */
export function sectionOrOff<Section extends z.ZodType>(
  schema: Section,
): z.ZodType<z.output<Section> | null, z.input<Section> | 'off' | false> {
  return z.preprocess(
    (written: z.input<Section> | 'off' | false) => (written === 'off' || written === false ? null : (written ?? {})),
    schema.nullable(),
  );
}
