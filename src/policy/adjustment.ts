import type { Amounts } from './cost.ts';
import type { WrittenLimit } from './limits.ts';
import type { BlockTarget, Subject, Target } from './target.ts';
import type { Percent } from './values.ts';

/** A list of limits as a policy has it, such as `[{ limit: 500, per: '1m' }]`. */
export type WrittenLimits = WrittenLimit[];

/** When a change was made, and by whom. */
export interface Made {
  /** Unix milliseconds. */
  readonly at: number;
  /** The `by` that the change was given, if any. */
  readonly by?: string | undefined;
}

/** Other limits or another plan for one target. */
export interface Override extends Made {
  readonly kind: 'override';
  /** Whose limits it changes. */
  readonly target: Target;
  /** The plan that applies in place of the caller's. It is ignored while the policy lacks that plan. */
  readonly plan?: string | undefined;
  /** Each replaces the limit of the same unit and period, or is added. */
  readonly limits?: WrittenLimits | undefined;
  /** A tenant's billing day, from 1 to 31. */
  readonly renewsOn?: number | undefined;
  /** Unix milliseconds. Without it, the override lasts until it is cleared. */
  readonly until?: number | undefined;
}

/** Credit, which pays for use beyond the target's budgets. */
export interface TopUp extends Made {
  readonly kind: 'top-up';
  /** Whose credit it is. */
  readonly target: Target;
  /** The `id` that it was given, or else a random UUID. */
  readonly id: string;
  /** By unit. Money is in `microusd`. */
  readonly amounts: Amounts;
  /** Unix milliseconds. Without it, the credit lasts until it is spent or cancelled. */
  readonly until?: number | undefined;
  /** What is unspent, in a list of the top-ups that are in force. */
  readonly left?: Amounts | undefined;
}

/** It refuses all of the target's calls as `denied`. */
export interface Block extends Made {
  readonly kind: 'block';
  /** Who is blocked. */
  readonly target: BlockTarget;
}

/** An exception to the policy, for one user, tenant, operator or client id. */
export type Adjustment = Override | TopUp | Block;

/** What was done. `action` is the name of the method that did it. */
export type Action =
  | ({ readonly action: 'override' } & Pick<Override, 'plan' | 'limits' | 'renewsOn' | 'until'>)
  | ({ readonly action: 'topUp' } & Pick<TopUp, 'id' | 'amounts' | 'until'>)
  /** `amounts` is what it took back. */
  | ({ readonly action: 'cancelTopUp' } & Pick<TopUp, 'id' | 'amounts'>)
  | { readonly action: 'createKey' | 'deleteKey'; readonly id: string; readonly until?: number | undefined }
  | { readonly action: 'setShare'; readonly share: Percent }
  | { readonly action: 'setDefaultShare'; readonly share?: Percent | undefined }
  | { readonly action: 'setNickname'; readonly nickname?: string | undefined }
  | { readonly action: 'clearOverride' | 'block' | 'unblock' | 'revoke' | 'pause' | 'resume' | 'resetShare' };

/** One line of the audit log. Later entries have a higher `number`, and `target` says whom the change concerned. */
export type AuditEntry = { readonly number: number; readonly target: Subject } & Made & Action;
