import type { Amounts } from '../../policy/cost.ts';

/** Calls, and what the allowed ones truly cost. A unit with no use is left out. Money is in `microusd`. */
export interface Use {
  /** How many calls were allowed. */
  readonly allowed: number;
  /** How many calls were refused. */
  readonly refused: number;
  /** What the allowed calls cost, by unit. */
  readonly units: Amounts;
}

/** Whose use it is. The person has no `agent`, and the machine `42` is the user `(machine)42`. */
export interface UseIds {
  readonly tenant?: string | undefined;
  readonly user?: string | undefined;
  readonly agent?: string | undefined;
  readonly operator?: string | undefined;
}

export type Id = keyof UseIds;

/** Stands in reports for every erased user, and for their agents, since the id of an agent can identify its user. */
const ERASED = '(erased)';

export function erasedIds({ tenant, agent, operator }: UseIds): UseIds {
  return { tenant, user: ERASED, agent: agent === undefined ? undefined : ERASED, operator };
}

/** The ids that the rows of each report have. */
export const IDS_BY = {
  agent: ['agent'],
  user: ['tenant', 'user'],
  operator: ['operator'],
  tenant: ['tenant'],
  grant: ['tenant', 'user', 'agent', 'operator'],
} as const satisfies Record<string, readonly Id[]>;

export type ReportBy = keyof typeof IDS_BY;

/** Use that lacks this id is left out of the report. */
export const mainIdOf = (by: ReportBy): Id => (by === 'grant' ? 'user' : by);

export const searchedIdsOf = (by: ReportBy): Id[] => (by === 'grant' ? ['user', 'agent'] : [by]);

/** The same text for all use that belongs in one row of a report. */
export const rowKeyOf = (ids: UseIds, by: ReportBy): string => JSON.stringify(IDS_BY[by].map((id) => ids[id]));

export function pickIds(ids: UseIds, names: readonly Id[]): UseIds {
  const picked: { [Name in Id]?: string } = {};
  for (const name of names) if (ids[name] !== undefined) picked[name] = ids[name];
  return picked;
}

/**
 * Use is stored as amounts of _measures_: these two, and each unit. The measure `requests` is only what calls cost
 * beyond one request each, so that most calls add to a single measure.
 */
export const [ALLOWED, REFUSED] = ['#allowed', '#refused'];

export type Measures = Map<string, number>;

export function addTo<Key>(sums: Map<Key, number>, key: Key, amount: number): void {
  sums.set(key, (sums.get(key) ?? 0) + amount);
}

/** The measures whose sum a report is ranked by. */
export function measuresOf(sort: string): string[] {
  if (sort === 'calls') return [ALLOWED, REFUSED];
  if (sort === 'refused') return [REFUSED];
  if (sort === 'allowed') return [ALLOWED];
  return sort === 'requests' ? [ALLOWED, sort] : [sort];
}

export function useOf(measures: Measures = new Map()): Use {
  const allowed = measures.get(ALLOWED) ?? 0;
  const units = new Map(measures);
  addTo(units, 'requests', allowed);
  // An amount is below 0 where a crash lost an estimate, and another process then settled the hold for less.
  const used = [...units].filter(([measure, amount]) => measure !== ALLOWED && measure !== REFUSED && amount > 0);
  return { allowed, refused: measures.get(REFUSED) ?? 0, units: Object.fromEntries(used.sort()) };
}
