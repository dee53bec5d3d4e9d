import type { ColumnType } from 'kysely';

/** How an adjustment or an entry of the audit log is stored. The keys are digests of ids, by which `forget` finds it. */
export interface ChangeColumns {
  user_key: string | null;
  tenant_key: string | null;
  author_key: string | null;
  /** Its `by`. */
  author: string | null;
  /** The rest, in JSON. */
  data: string;
}

/** The tables of overrides, top-ups and blocks, and of who changed what. */
export interface AdjustmentTables {
  adjustments: ChangeColumns & { adjustment_key: string; expires_at: number };
  top_up_receipts: { adjustment_key: string; digest: string; made_at: number; ends_at: number; expires_at: number };
  /** `number` is that of the change's entry in `changes`. */
  audit: ChangeColumns & {
    number: ColumnType<number | string, number, never>;
    trail_key: string;
    operator_key: string | null;
    agent_key: string | null;
    expires_at: number;
  };
}

/** A part of the migration to format 3. */
export function createAdjustmentTables(p: string): string[] {
  return [
    `alter table ${p}grants add column revoked integer`,
    `create table ${p}adjustments (
      adjustment_key text primary key, user_key text, tenant_key text, author_key text, author text,
      expires_at double precision not null, data text not null)`,
    `create index ${p}adjustments_user on ${p}adjustments (user_key)`,
    `create index ${p}adjustments_author on ${p}adjustments (author_key)`,
    `create index ${p}adjustments_expiry on ${p}adjustments (expires_at)`,
    `create table ${p}top_up_receipts (
      adjustment_key text primary key, digest text not null,
      made_at double precision not null, ends_at double precision not null, expires_at double precision not null)`,
    `create index ${p}top_up_receipts_expiry on ${p}top_up_receipts (expires_at)`,
    `create table ${p}audit (
      number bigint primary key, trail_key text not null,
      user_key text, tenant_key text, operator_key text, agent_key text, author_key text, author text,
      expires_at double precision not null, data text not null)`,
    `create index ${p}audit_expiry on ${p}audit (expires_at)`,
    ...['trail', 'user', 'tenant', 'operator', 'agent', 'author'].map(
      (name) => `create index ${p}audit_${name} on ${p}audit (${name}_key, number) where ${name}_key is not null`,
    ),
  ];
}
