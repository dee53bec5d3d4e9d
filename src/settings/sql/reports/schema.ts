/** The tables of use over time. */
export type ReportTables = Record<never, never>;

/** A part of the migration to format 3. */
export function createReportTables(_prefix: string, _dialect: 'sqlite' | 'postgres'): string[] {
  return [];
}
