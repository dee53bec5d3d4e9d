import type { Checkpoints } from '../common/checkpoints.ts';
import type { CachedAccount } from './cached-account.ts';
import type { Account, Calls, Change } from './store.ts';

export type Watcher = (account: Account | 'all') => void;

/** Users' choices, and what is known of their agents. `memorySettings` and `sqlSettings` make one. */
export interface Settings {
  /** Whether a restart keeps them. */
  readonly durable: boolean;
  /** Where counters can be saved, if the settings are in SQL. */
  readonly checkpoints?: Checkpoints;
  /** Says how long use can last. What is known of a grant must last as long. */
  keepFor?(windowMs: number): void;
  /** For a call of one of the account's agents. It is at hand unless the account is new to this process. */
  visit(account: Account): CachedAccount | Promise<CachedAccount>;
  /** The book of a user with no tenant, if it has been visited just now. It checks and loads nothing. */
  atHand(user: string): CachedAccount | undefined;
  /** For showing: as fresh as can be had. */
  read(account: Account): Promise<CachedAccount>;
  /** Resolves once the change is kept and applies in this process. */
  change(account: Account, change: Change): Promise<void>;
  /** Each agent's calls in the hours from `since` on, oldest first. */
  history(account: Account, since: number): Promise<Map<string, Calls[]>>;
  forget(account: Account): Promise<void>;
  /** Tells `listener` of each account whose choices may have changed, through any process. Returns how to stop. */
  watch(listener: Watcher): () => void;
  close(): Promise<void>;
}
