import type { Adjustment, AuditEntry, TopUp, WrittenLimits } from '../../policy/adjustment.ts';
import type { User } from '../../policy/caller.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { Money } from '../../policy/money.ts';
import type { BlockTarget, Subject, Target } from '../../policy/target.ts';
import type { ChangeOptions } from '../controls.ts';

/** It needs at least one of `plan`, `limits` and `renewsOn`. */
export interface OverrideTerms {
  /**
   * The plan for the user, whatever their calls name. For a tenant, it is the plan of its pool, and of each user whose
   * own override names none. An operator has no plan.
   */
  readonly plan?: string | undefined;
  /**
   * Each replaces the limit of the same unit and period, or is added, and the other limits stay. `{ limit: 'unlimited',
   * unit: 'tokens' }` lifts all rates and budgets in that unit. A tenant's or an operator's limits are those that span
   * its users.
   */
  readonly limits?: WrittenLimits | undefined;
  /**
   * Only for a tenant: the day of the month on which its pool's monthly budgets reset. By default it keeps its day,
   * until the override ends. A new day applies at once, and what was spent counts until it would have reset.
   */
  readonly renewsOn?: number | undefined;
  /** When the override ends: a date, Unix milliseconds, or ISO 8601 text with an offset. Without it, it lasts. */
  readonly until?: Date | number | string | undefined;
}

export interface TopUpOptions extends ChangeOptions {
  /**
   * Such as a payment's id. A repeat within 13 months changes nothing, even after `forget`, and the same id with
   * another target or amount is an error. Without an id, every call makes a top-up.
   */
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
  /** Only entries whose target has all of these ids. */
  readonly target?: Subject | undefined;
  /** For the next page: the `number` of the last entry of this one. */
  readonly before?: number | undefined;
}

/** What staff can change. Each resolves once the change is stored, and every process applies it within a second. */
export interface AdjustmentControls {
  /**
   * Replaces the target's earlier override, if any. Use so far is kept. A user's override in a tenant takes the place
   * of all of their override with no tenant.
   */
  override(target: Target, terms: OverrideTerms, options?: ChangeOptions): Promise<void>;
  /** Returns the target to the policy. Use so far is kept. */
  clearOverride(target: Target, options?: ChangeOptions): Promise<void>;
  /**
   * Gives the target credit, which pays for use beyond its budgets in these units. What is left carries over, also to
   * another plan. It does not pay for use from before the target's first top-up, but it does pay for an overrun of
   * earlier credit in the same period. The target needs a budget in each unit. A user's budgets are those of the plan
   * of their latest call, so pass `{ user, plan }` if the plan has just changed.
   */
  topUp(target: Target | User, amounts: Amounts | Money, options?: TopUpOptions): Promise<MadeTopUp>;
  /**
   * Takes back what is unspent of the top-up with this id. A running call's estimate counts as spent. If that call
   * costs less, the difference is credit again, so cancel a second time.
   */
  cancelTopUp(id: string, options?: ChangeOptions): Promise<CancelledTopUp>;
  /**
   * Refuses all of the target's calls as `denied`, in shadow mode too, and cuts its open responses. A block on a user
   * or a tenant stops the person too. One on a client id or an operator does not.
   */
  block(target: BlockTarget, options?: ChangeOptions): Promise<void>;
  /** Removes the block on exactly this target. */
  unblock(target: BlockTarget, options?: ChangeOptions): Promise<void>;
  /** The overrides and blocks that are in force, and the top-ups that have something left, newest first. */
  adjustments(filter?: AdjustmentFilter): Promise<Adjustment[]>;
  /**
   * Who changed what, newest first: staff's changes and users' own. The log keeps 13 months, and at most 1,000 changes
   * by one author to one target.
   */
  auditLog(filter?: AuditFilter): Promise<AuditEntry[]>;
}
