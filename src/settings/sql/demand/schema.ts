/** The tables of what callers wanted in shadow mode. */
export type DemandTables = Record<never, never>;

/** A part of the migration to format 3. */
export function createDemandTables(_prefix: string, _dialect: 'sqlite' | 'postgres'): string[] {
  return [];
}
