import * as z from 'zod';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import type { Subject } from '../policy/target.ts';
import { idSchema, MAX_ID_LENGTH } from '../policy/values.ts';
import { Failure } from './failure.ts';

export const KINDS = ['user', 'agent', 'operator', 'tenant'] as const;
export type Kind = (typeof KINDS)[number];

/** The present hour or day, and the `earlier` hours or days before it. */
const recent = (stepMs: number, earlier: number) => (now: number) => ({
  from: (Math.floor(now / stepMs) - earlier) * stepMs,
});

const startOfMonth = (now: number, earlier: number): number =>
  Date.UTC(new Date(now).getUTCFullYear(), new Date(now).getUTCMonth() - earlier);

/** With no `to`, it runs up to now. */
export interface Span {
  readonly from: number;
  readonly to?: number;
}

export const RANGES = {
  '1h': { label: '1 hour', spanAt: recent(HOUR_MS, 1) },
  '24h': { label: '24 hours', spanAt: recent(HOUR_MS, 23) },
  '7d': { label: '7 days', spanAt: recent(DAY_MS, 6) },
  '30d': { label: '30 days', spanAt: recent(DAY_MS, 29) },
  month: { label: 'This month', spanAt: (now) => ({ from: startOfMonth(now, 0) }) },
  'last-month': { label: 'Last month', spanAt: (now) => ({ from: startOfMonth(now, 1), to: startOfMonth(now, 0) }) },
} as const satisfies Record<string, { label: string; spanAt(now: number): Span }>;
export type Range = keyof typeof RANGES;

const placeSchema = z
  .object({
    view: z.enum(['overview', 'list', 'search', ...KINDS, 'in-force', 'loops', 'pools', 'audit', 'shadow', 'export']),
    range: z.enum(Object.keys(RANGES) as Range[]),
    /** What charts show and tables are ranked by: `calls`, `refused` or a unit. */
    sort: z.string(),
    /** What a list or an export has a row for. */
    by: z.enum([...KINDS, 'grant']),
    q: z.string().trim().max(MAX_ID_LENGTH),
    user: idSchema.transform(canonicalUserId),
    agent: idSchema,
    operator: idSchema,
    tenant: idSchema,
    page: z.coerce.number().int().positive().max(1_000_000),
    before: z.coerce.number().int().positive(),
  })
  .partial();

/** Where the visitor is. All of it is in the query, so the console has one path and can be mounted anywhere. */
export type Place = z.output<typeof placeSchema>;

export function placeOf(query: URLSearchParams): Place {
  const result = placeSchema.safeParse(Object.fromEntries([...query].filter(([, value]) => value !== '')));
  if (!result.success) throw new Failure('not-found');
  return result.data;
}

/** An address relative to the console. */
export function addressOf(place: Place, more: Record<string, string> = {}): string {
  const fields = Object.entries({ ...place, ...more }).filter(([, value]) => value !== undefined);
  return `?${new URLSearchParams(fields.map(([name, value]): [string, string] => [name, String(value)]))}`;
}

/** The ids that a place, or a row of a report, has. */
export function subjectOf(ids: Subject): Subject {
  return Object.fromEntries(KINDS.filter((kind) => ids[kind] !== undefined).map((kind) => [kind, ids[kind]]));
}

/** As in adjustments, a tenant, an operator or a client id with no user matches in any letter case. */
export function isSame(one: Subject, other: Subject): boolean {
  const idOf = (ids: Subject, kind: Kind) => (ids.user === undefined ? ids[kind]?.toLowerCase() : ids[kind]);
  return KINDS.every((kind) => idOf(one, kind) === idOf(other, kind));
}

/** The ids that name one user, agent, operator or tenant. A user's id means nothing without their tenant. */
export function idsOf(kind: Kind, ids: Subject): Subject {
  return subjectOf(kind === 'user' ? { user: ids.user, tenant: ids.tenant } : { [kind]: ids[kind] });
}
