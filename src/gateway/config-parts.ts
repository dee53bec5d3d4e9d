import * as z from 'zod';

const LISTEN_RULE = 'must be an address and a port, such as 127.0.0.1:8080, 0.0.0.0:8080 or "[::]:8080"';

/** Where a listener binds, written as `host:port`. */
export const listenSchema = z.string({ error: LISTEN_RULE }).transform((text, context) => {
  const [, name, ipv6, digits] = /^(?:([\w.-]+)|\[([\da-f:.]+)\]):(\d+)$/i.exec(text.trim()) ?? [];
  const port = Number(digits);
  if (!(port <= 65_535)) context.addIssue(LISTEN_RULE);
  return { host: name ?? ipv6 ?? '', port };
});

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
