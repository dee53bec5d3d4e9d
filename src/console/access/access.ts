import type { Block } from '../../policy/adjustment.ts';
import type { User } from '../../policy/caller.ts';
import type { Subject } from '../../policy/target.ts';
import type { NewKey } from '../../quotas/keys.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { Usage } from '../../quotas/usage.ts';
import type { Intent, StaffChange } from '../changes.ts';

/**
 * All that one visitor may read and change, for one request. Views and forms are given this and never the quotas, so
 * none of them can show or do more than it allows.
 */
export interface Access
  extends Pick<Quotas, 'report' | 'timeline' | 'loops' | 'pools' | 'adjustments' | 'auditLog' | 'keys'> {
  /** The tenant to which everything is limited, if any. */
  readonly tenant: string | undefined;
  readonly units: readonly string[];
  readonly plans: readonly string[];
  /** Whether the whole policy is in shadow mode. */
  readonly shadow: boolean;
  /** Undefined for a visitor who may not see the limits that the service is trying out. */
  readonly demand: Quotas['demand'] | undefined;
  /** Undefined for a user who is not the visitor's to see. */
  usage(user: User): Promise<Usage | undefined>;
  /** The subject's own block, or else its tenant's or its operator's. */
  blockOf(subject: Subject): Block | undefined;
  may(intent: Intent): Promise<boolean>;
  /** Rejects unless `may` allows it. */
  apply(change: StaffChange): Promise<Applied>;
}

export interface Applied {
  /** After a top-up: the names of the rolling limits that still refuse. */
  readonly refusing?: readonly string[] | undefined;
  readonly newKey?: NewKey;
}
