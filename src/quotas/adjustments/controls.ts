import type { Adjustment, AuditEntry, TopUp, WrittenLimits } from '../../policy/adjustment.ts';
import type { User } from '../../policy/caller.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { Money } from '../../policy/money.ts';
import type { BlockTarget, Subject, Target } from '../../policy/target.ts';
import type { ChangeOptions } from '../controls.ts';

/** It needs at least one of `plan`, `limits` and `renewsOn`. */
export interface OverrideTerms {
  /** The plan for the user, or for the tenant's pool and all its users, whatever their calls name. An operator has no plan. */
  readonly plan?: string | undefined;
  /**
   * Each replaces the limit of the same unit and period, or is added, and the other limits stay. A tenant's or an
   * operator's are those that span its users.
   */
  readonly limits?: WrittenLimits | undefined;
  /** Only for a tenant: the day of the month on which its pool's monthly budgets reset. By default it keeps its day. */
  readonly renewsOn?: number | undefined;
  /** A date, Unix milliseconds, or ISO 8601 text with an offset. */
  readonly until?: Date | number | string | undefined;
}

export interface TopUpOptions extends ChangeOptions {
  /** Such as a payment's id. A top-up is made once for each id. Without it, every call makes one. */
  readonly id?: string | undefined;
  /** When what is left of it is lost: a date, Unix milliseconds, or ISO 8601 text with an offset. Without it, it lasts. */
  readonly until?: Date | number | string | undefined;
}

export interface MadeTopUp extends TopUp {
  /** Whether its `id` had been used for it already. Then nothing changed. */
  readonly repeated: boolean;
  /** The names of the target's rolling limits that refuse calls now, if any do. Credit does not raise them. */
  readonly stillRefusing?: readonly string[];
}

export interface CancelledTopUp extends TopUp {
  /** What was unspent. If it has been cancelled before, this is the total. */
  readonly takenBack: Amounts;
  /** Whether it had been cancelled already, and there was nothing more to take back. */
  readonly repeated: boolean;
}

export interface AdjustmentFilter {
  /** Only what concerns this target. A user with no `tenant` is found in every tenant. */
  readonly target?: BlockTarget | undefined;
  /** Only what concerns this tenant, or a user in it. */
  readonly tenant?: string | undefined;
  /** The most to give. Default: all. */
  readonly limit?: number | undefined;
}

export interface AuditFilter extends Omit<AdjustmentFilter, 'target'> {
  /** Only entries whose target has all of these fields. */
  readonly target?: Subject | undefined;
  /** For the next page: the `number` of the last entry of this one. */
  readonly before?: number | undefined;
}

/** What staff can change. Each resolves once the change is stored, and every process applies it within a second. */
export interface AdjustmentControls {
  /** Replaces the target's earlier override, if any. Use so far is kept. */
  override(target: Target, terms: OverrideTerms, options?: ChangeOptions): Promise<void>;
  clearOverride(target: Target, options?: ChangeOptions): Promise<void>;
  /** Gives the target credit, which pays for use beyond its budgets in these units. What is left carries over. */
  topUp(target: Target | User, amounts: Amounts | Money, options?: TopUpOptions): Promise<MadeTopUp>;
  /** Takes back what is unspent of the top-up with this id. */
  cancelTopUp(id: string, options?: ChangeOptions): Promise<CancelledTopUp>;
  /** Refuses all of the target's calls as `denied`, in shadow mode too, and cuts its open responses. */
  block(target: BlockTarget, options?: ChangeOptions): Promise<void>;
  unblock(target: BlockTarget, options?: ChangeOptions): Promise<void>;
  /** The overrides and blocks that are in force, and the top-ups that have something left, newest first. */
  adjustments(filter?: AdjustmentFilter): Promise<Adjustment[]>;
  /** Who changed what, newest first: staff's changes and users' own. */
  auditLog(filter?: AuditFilter): Promise<AuditEntry[]>;
}
