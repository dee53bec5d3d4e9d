import type { ColumnType, Kysely } from 'kysely';
import { digestOf } from '../settings/digest.ts';
import type { Account } from '../settings/rows.ts';
import type { AdjustmentTables } from './adjustments/schema.ts';
import type { DemandTables } from './demand/schema.ts';
import type { EventTables } from './events/schema.ts';
import type { ReportTables } from './reports/schema.ts';

/** pg reads a bigint as a string. */
type Big = ColumnType<number | string, number, number>;

/** In a share's column: the user went back to the default. */
export const RESET = -1;

export interface AccountColumns {
  account_key: string;
  user_id: string;
  tenant_id: string | null;
}

/** See choices.ts. Each is null where nothing has been chosen. */
export interface ChoiceColumns {
  choices: string | null;
  share: number | null;
  paused: number | null;
  revoked: number | null;
  /** Empty once the user has removed it. */
  nickname: string | null;
}

export interface GrantColumns extends AccountColumns, ChoiceColumns {
  agent_key: string;
  agent_id: string;
  first_seen: number;
  initial_share: number | null;
  surplus: number;
  last_seen: number | null;
  name: string | null;
  operator: string | null;
  plan: string | null;
  /** See `refusedColumn` in users.ts. */
  refused_call: string | null;
  /** A `LastRefusal` in JSON. */
  last_refusal: string | null;
}

export interface CheckpointTables {
  /** `first_version` is never updated, so it tells a row from an earlier one that was deleted. */
  snapshots: SnapshotRow & { key: string; store: string; first_version: number };
  /** No snapshot whose key starts with `key`, in this store, may be saved with a lower version. */
  tombstones: { key: string; store: string; version: number; expires_at: number };
}

export interface SnapshotRow {
  /** The table, a space, and the owner. */
  owner: string;
  version: number;
  data: string;
  expires_at: number;
}

/** The tables, named without the prefix. Times are Unix milliseconds, and flags are 0 or 1. */
export interface Tables extends AdjustmentTables, CheckpointTables, ReportTables, DemandTables, EventTables {
  /** One row. Every format has this table, with `format` in it. */
  state: { format: number; last_change: Big };
  /** See `ADDITIONS` in upgrade/migrations.ts. */
  additions: { name: string };
  /** Version 0.2 writes only `share`, so `choice_order` counts only while `share` equals `ordered_share`. */
  defaults: AccountColumns & { share: number; choice_order: number | null; ordered_share: number | null };
  grants: GrantColumns;
  keys: AccountColumns & { key_id: string; hash: string; agent_id: string; made_at: number; expires_at: number | null };
  plans: AccountColumns & { plan: string | null; last_seen: number };
  /** Only until the migration to format 3 has moved its rows. */
  calls: { account_key: string; agent_key: string; hour: number; allowed: number; refused: number };
  /**
   * `change` is JSON, or null where the entry only tells processes to read the account again. An erasure leaves
   * `user_id` empty. So does a change to an adjustment, whose key is in `account_key`.
   */
  changes: AccountColumns & { number: Big; made_at: number; expires_at: number; change: string | null };
  /** What earlier releases saved of counters. See upgrade/earlier-checkpoints.ts. */
  checkpoints: { owner_key: string; owner: string; data: string; expires_at: number };
  sign_outs: { session_id: string; expires_at: number };
  /** One row: which process holds the lock on the checkpoints, on PostgreSQL. */
  claim: { holder: string | null; beat_at: number };
}

export type Queries = Kysely<Tables>;

/** Ids can be too long for PostgreSQL to index, so rows are keyed by a digest. */
export const keyOf: (...ids: (string | undefined)[]) => string = digestOf;

export const accountKey = ({ user, tenant }: Account): string => keyOf(tenant, user);

/** Text is stored with JSON's escapes, since neither database keeps a NUL. */
export const escaped = (text: string): string => JSON.stringify(text).slice(1, -1);
export const unescaped = (column: string): string => JSON.parse(`"${column}"`);

export const toColumn = (text: string | undefined): string | null => (text === undefined ? null : escaped(text));
export const fromColumn = (column: string | null): string | undefined => (column ? unescaped(column) : undefined);

export function accountColumns(account: Account): AccountColumns {
  return { account_key: accountKey(account), user_id: escaped(account.user), tenant_id: toColumn(account.tenant) };
}

export function accountOf(row: Omit<AccountColumns, 'account_key'>): Account {
  return { user: unescaped(row.user_id), tenant: fromColumn(row.tenant_id) };
}

/** The most rows in one statement: well within both databases' limits on parameters, and no long pause on SQLite. */
export const PAGE = 500;

export function* pages<T>(items: readonly T[]): Generator<T[]> {
  for (let start = 0; start < items.length; start += PAGE) yield items.slice(start, start + PAGE);
}
