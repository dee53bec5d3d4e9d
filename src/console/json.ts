import type { z } from 'zod';
import { Failure } from './failure.ts';

/** Reads JSON that the console itself put in a link or a form. */
export function parseJson<T>(schema: z.ZodType<T>, text: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw new Failure('bad-request');
  }
}
