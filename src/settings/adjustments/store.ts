import { FOREVER } from '../../model/credit.ts';
import { DAY_MS, LONGEST_MONTH_MS } from '../../model/period.ts';
import type { Action, AuditEntry, Block, Made, Override, TopUp } from '../../policy/adjustment.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Subject } from '../../policy/target.ts';
import { DEFAULT_REPORT_DAYS } from '../reports/store.ts';

/** How long the audit log keeps an entry, and a top-up's id is remembered: as long as reports are kept by default. */
export const AUDIT_MS = DEFAULT_REPORT_DAYS * DAY_MS;

/**
 * The audit log keeps this many entries of each trail. A trail is one author's changes to one account or other target,
 * so a user who makes changes without end pushes out only their own.
 */
export const ENTRIES_PER_TRAIL = 1000;

export function trailOf({ target: { user, tenant, operator, agent }, by }: NewEntry): (string | undefined)[] {
  return [tenant, user, operator, user === undefined ? agent : undefined, by];
}

export interface StoredTopUp extends TopUp {
  /** Counts its target's top-ups. One that version 0.2 stored has none. */
  readonly serial?: number;
  /** Both are as of when the top-up was made. See `CreditTerms` in model/credit.ts. */
  readonly usedBefore?: Readonly<Record<string, number>> | undefined;
  readonly spentBefore?: Readonly<Record<string, number>> | undefined;
  /** Set once it is cancelled. */
  readonly takenBack?: Amounts;
  /** From version 0.2, which needs it in every row. By monthly budget: when the user's last month ended, or 0. */
  readonly lastEnds: Readonly<Record<string, number>>;
  /** From version 0.2: the user's billing day, if it was given. */
  readonly renewsOn?: number | undefined;
}

/** A top-up as the library's users see it. */
export function shownTopUp(topUp: StoredTopUp): TopUp {
  const { kind, target, id, amounts, at, by, until } = topUp;
  return { kind, target, id, amounts, at, ...(by !== undefined && { by }), ...(until && { until: endOf(topUp) }) };
}

/** In version 0.2, a top-up from before the user's first month lasted until whichever billing day the first call named. */
export function endOf({ at, until = FOREVER, lastEnds, renewsOn }: StoredTopUp): number {
  const hadNoMonth = renewsOn === undefined && Object.values(lastEnds).includes(0);
  return Math.min(FOREVER, Math.max(until, hadNoMonth ? at + LONGEST_MONTH_MS : 0));
}

export type StoredAdjustment = Override | StoredTopUp | Block;

/** What a top-up has paid for counts until its period ends, and the longest that a period can be is two months. */
const TOP_UP_MS = 63 * DAY_MS;

/** From then on an adjustment can have no effect, and is dropped. */
export function expiryOf(adjustment: StoredAdjustment): number {
  if (adjustment.kind === 'top-up') return endOf(adjustment) + TOP_UP_MS;
  return (adjustment.kind === 'override' ? adjustment.until : undefined) ?? Number.MAX_SAFE_INTEGER;
}

/** What is remembered of a top-up's id. It names nobody, so `forget` leaves it. */
export interface Receipt {
  readonly at: number;
  /** `FOREVER` if it lasts. */
  readonly until: number;
  /** Of the id, the target and the amounts. */
  readonly digest: string;
}

export type NewEntry = { readonly target: Subject } & Made & Action;

/**
 * What `forget` leaves of a change: all but the user's name if they made it, and nothing if it is about them. A block stays,
 * or asking to be erased would be a way back in.
 */
export function afterErasure<T extends Made & { readonly target: Subject; readonly kind?: string }>(
  change: T,
  erasure: Erasure,
): T | undefined {
  const { user, tenant } = change.target;
  if (change.kind !== 'block' && user !== undefined && erasure({ user, tenant })) return undefined;
  if (change.by === undefined || !erasure({ user: change.by, tenant })) return change;
  const { by: _, ...unsigned } = change;
  return unsigned as T;
}

export interface AuditQuery {
  /** An entry's target must have each of these fields. */
  readonly subject: Subject;
  readonly before: number | undefined;
  readonly limit: number;
}

/** Whether a write may replace or remove the block or top-up that is stored. */
export type MayReplace = (stored: Made & Pick<StoredTopUp, 'takenBack'>) => boolean;

/** Where adjustments and the audit log are kept. Each write stores its entry of the log too, or nothing. */
export interface AdjustmentStore {
  /** Replaces what is stored under `key`, or with no `adjustment` removes it. False if `mayReplace` forbids that. */
  write(
    key: string,
    adjustment: StoredAdjustment | undefined,
    entry: NewEntry,
    mayReplace?: MayReplace,
  ): Promise<boolean>;
  /** Stores a top-up, unless `key` has a receipt already. Then it gives that receipt. */
  writeOnce(key: string, topUp: StoredTopUp, receipt: Receipt, entry: NewEntry): Promise<Receipt | undefined>;
  receipt(key: string): Promise<Receipt | undefined>;
  /** Newest first. */
  auditLog(query: AuditQuery): Promise<AuditEntry[]>;
  /**
   * What is stored under these keys, by key. It rejects if the store stops answering. Only a store that other processes
   * write to has this.
   */
  read?(keys: readonly string[] | 'all'): Promise<Map<string, StoredAdjustment>>;
}
