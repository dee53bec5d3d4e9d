import * as z from 'zod';
import { functionSchema } from '../../policy/options.ts';

/** What to do while the store is away: go on enforcing in each process, refuse all, or let all through. */
export const onOutageSchema = z
  .enum(['local', 'deny', 'allow'], { error: 'must be local, deny or allow' })
  .default('local');

/** How long the store may be silent before calls are decided without it. */
export const timeoutMsSchema = z.number().min(10).max(60_000);

/** Replaces the store's clock, for tests. It gives whole Unix milliseconds. */
export const nowSchema = functionSchema<() => number>().optional();

export type OutageMode = z.output<typeof onOutageSchema>;

export interface LogOptions {
  readonly onOutage: OutageMode;
  readonly timeoutMs: number;
  readonly now?: (() => number) | undefined;
}
