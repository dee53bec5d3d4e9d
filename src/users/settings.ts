import type { Checkpoints } from '../common/checkpoints.ts';
import type { Erasure } from '../policy/erasure.ts';
import type { NewEntry } from '../settings/adjustments/store.ts';
import type { CachedAccount } from '../settings/cached-account.ts';
import type { DemandStore } from '../settings/demand/store.ts';
import type { EventStore } from '../settings/events/store.ts';
import type { UseStore } from '../settings/reports/store.ts';
import type { SignOutStore } from '../settings/sign-outs/store.ts';
import type { Account, Change } from '../settings/store.ts';
import type { Adjustments } from './adjustments/adjustments.ts';

export type Watcher = (account: Account | 'all') => void;

/** Users' choices, and what is known of their agents. `memorySettings` and `sqlSettings` make one. */
export interface Settings {
  /** Whether the settings outlast a restart. */
  readonly durable: boolean;
  /** Overrides, top-ups and blocks, and the audit log. */
  readonly adjustments: Adjustments;
  readonly use: UseStore;
  /** Where counters can be saved, if the settings are in SQL. */
  readonly checkpoints?: Checkpoints;
  readonly demand: DemandStore;
  readonly events: EventStore;
  readonly signOuts: SignOutStore;
  /** Gives the policy's longest window. An idle account must be kept at least that long, since its use still counts. */
  keepFor?(windowMs: number): void;
  /**
   * The account, for judging a call by one of its agents. The result is a promise only when the store must be asked.
   */
  visit(account: Account): CachedAccount | Promise<CachedAccount>;
  /** A promise only if other processes' changes are overdue here, as after a freeze. It never rejects. */
  catchUp?(): Promise<void> | undefined;
  /** The account, for display: read from the store if the store answers, or else from the cache. */
  read(account: Account): Promise<CachedAccount>;
  /**
   * Resolves once the change is stored and applies in this process, or to false if it is refused (see `Pause`). `entry`
   * goes in the audit log.
   */
  change(account: Account, change: Change, entry?: NewEntry): Promise<boolean>;
  /** Whether a grant in a tenant has a pause, its own or inherited, that no administrator of the tenant made. */
  isPausedByOthers(account: Account, agent: string): Promise<boolean>;
  /** Erases an account. With no tenant, it erases the user's account in every tenant too. */
  forget(account: Account): Promise<void>;
  /** Removes what erased data has left behind in files. */
  purge?(): Promise<void>;
  /** Calls `listener` for each `forget` by another process. Returns a function that unsubscribes. */
  onErasedElsewhere?(listener: (erasure: Erasure) => void): () => void;
  /** Calls `listener` with each account that any process may have changed. Returns a function that unsubscribes. */
  watch(listener: Watcher): () => void;
  /** Stores these accounts' new grants, and everybody's use, now, and not on a timer. For a process about to be frozen. */
  flush?(accounts: readonly Account[]): Promise<void>;
  close(): Promise<void>;
}
