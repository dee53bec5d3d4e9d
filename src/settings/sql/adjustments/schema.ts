/** The tables of overrides, top-ups and blocks, and of who changed what. */
export type AdjustmentTables = Record<never, never>;

/** A part of the migration to format 3. */
export function createAdjustmentTables(_prefix: string, _dialect: 'sqlite' | 'postgres'): string[] {
  return [];
}
