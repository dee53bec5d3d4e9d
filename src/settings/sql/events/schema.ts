/** The tables of events, and of their deliveries to webhooks. */
export type EventTables = Record<never, never>;

/** A part of the migration to format 3. */
export function createEventTables(_prefix: string, _dialect: 'sqlite' | 'postgres'): string[] {
  return [];
}
