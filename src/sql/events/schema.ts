/** Both are null where a row is about a shared pool. */
interface Owned {
  account_key: string | null;
  user_id: string | null;
}

/** The tables of events, and of their deliveries to webhooks. */
export interface EventTables {
  /** The events that have fired, for as long as they must not fire again. */
  events: Owned & { event_key: string; expires_at: number };
  /** A URL may have a secret in it, so only its digest is stored. `due_at` is also the end of a lease. */
  deliveries: Owned & {
    url_key: string;
    id: string;
    body: string;
    attempts: number;
    created_at: number;
    due_at: number;
  };
  /** What each process has seen of each agent that retries too soon. `data` is JSON. */
  retries: Owned & { event_key: string; process: string; tenant_id: string | null; data: string; expires_at: number };
}

export const EVENT_TABLES = ['events', 'deliveries', 'retries'] as const;

/** A part of the migration to format 3. */
export function createEventTables(p: string): string[] {
  return [
    `create table ${p}events (
      event_key text primary key, account_key text, user_id text, expires_at double precision not null)`,
    `create index ${p}events_expiry on ${p}events (expires_at)`,
    `create table ${p}deliveries (
      url_key text not null, id text not null, account_key text, user_id text, body text not null,
      attempts integer not null, created_at double precision not null, due_at double precision not null,
      primary key (url_key, id))`,
    `create index ${p}deliveries_due on ${p}deliveries (url_key, due_at)`,
    `create index ${p}deliveries_age on ${p}deliveries (created_at, url_key)`,
    `create table ${p}retries (
      event_key text not null, process text not null, account_key text, user_id text, tenant_id text,
      data text not null, expires_at double precision not null,
      primary key (event_key, process))`,
    `create index ${p}retries_expiry on ${p}retries (expires_at)`,
  ];
}
