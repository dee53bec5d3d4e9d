import type { BasisPoints } from '../model/limit.ts';
import type { Erasure } from '../policy/erasure.ts';
import type { SharedAdjustments } from '../users/adjustments/shared.ts';
import type { NewEntry } from './adjustments/store.ts';
import type { DemandStore } from './demand/store.ts';
import type { EventStore } from './events/store.ts';
import type { UseDatabase } from './reports/buffered.ts';
import type { SignOutStore } from './sign-outs/store.ts';

/** The owner of some settings: a user, in a tenant or in none. */
export interface Account {
  readonly user: string;
  readonly tenant?: string | undefined;
}

/** An account that has changed. With `agent`, only that agent's grant has. */
export interface ChangedAccount extends Account {
  readonly agent?: string | undefined;
}

export interface News {
  /** The accounts that any process has changed, or `'all'` if the log of changes no longer covers the time. */
  readonly changed: readonly ChangedAccount[] | 'all';
  /** What other processes have erased. */
  readonly erasures: readonly Erasure[];
  /** The keys of the adjustments that any process has changed. If `changed` is `'all'`, any may have. */
  readonly adjusted: readonly string[];
}

/** What a user has chosen for one agent. */
export interface Choices {
  readonly share: BasisPoints | undefined;
  readonly paused: boolean;
  readonly nickname: string | undefined;
  /** The grant is left off the user's list, until its agent calls again or is given a share. */
  readonly revoked: boolean;
}

/** What is fixed when a grant first appears. */
export interface Origin {
  readonly firstSeen: number;
  /** The user's default share when the grant appeared, if they had set any. It applies until they choose a share. */
  readonly initialShare: BasisPoints | undefined;
  /**
   * The agent came after the day's ten new grants. All such agents share one allowance, until the user sets their
   * shares.
   */
  readonly surplus: boolean;
}

/** What a grant's latest call said about the agent. */
export interface LastCall {
  readonly lastSeen: number | undefined;
  readonly name: string | undefined;
  readonly operator: string | undefined;
  readonly plan: string | undefined;
}

export interface StoredGrant extends Choices, Origin, LastCall {
  readonly agent: string;
}

export interface StoredAccount {
  /** The share for agents that have not appeared yet. If it is undefined, the plan's `agentShare` applies. */
  readonly defaultShare: BasisPoints | undefined;
  readonly grants: readonly StoredGrant[];
}

export interface Revocation {
  readonly kind: 'revoke';
  readonly agent: string;
  /** The `agentShare` of the user's plan. */
  readonly planShare: BasisPoints;
  /** What the grant is stored as, if the process that admitted its agent has yet to store it. */
  readonly surplus: boolean;
}

export interface Pause {
  readonly kind: 'pause';
  readonly agent: string;
  readonly paused: boolean;
  /**
   * A change by a tenant's administrator is refused if the grant `isPausedByOthers`. Their resume puts back what their
   * pause covered, so a grant that inherited from the user's account with no tenant does so again.
   */
  readonly byAdministrator?: true;
}

export type Change =
  /** With no share, the grant goes back to the user's present default. */
  | { readonly kind: 'share'; readonly agent: string; readonly share: BasisPoints | undefined }
  | Pause
  | { readonly kind: 'nickname'; readonly agent: string; readonly nickname: string | undefined }
  | Revocation
  /** The agent of a revoked grant has called again. */
  | { readonly kind: 'return'; readonly agent: string }
  | { readonly kind: 'default-share'; readonly share: BasisPoints | undefined };

/** What a process has to write about a grant: its origin and its latest call. */
export interface GrantUpdate extends Origin, LastCall {
  readonly account: Account;
  readonly agent: string;
  /** Whether the process believes that the grant is stored already. */
  readonly stored: boolean;
}

/** The most users in one write. PostgreSQL takes a lock for each user, and by default has room for 64. */
export const USERS_PER_WRITE = 50;

/** Durable storage for settings. `CachedSettings` sits in front, so a call by a cached account uses none of this. */
export interface SettingsStore {
  readonly demand: DemandStore;
  readonly events: EventStore;
  readonly signOuts: SignOutStore;
  /** They have been loaded by the time that the store is open. */
  readonly adjustments: SharedAdjustments;
  /**
   * An account in a tenant inherits each choice that it has not made itself from the same user with no tenant, so
   * that turning tenants on drops nothing.
   */
  load(account: Account): Promise<StoredAccount>;
  /** Like `load`, for the grants of `agents` alone. Agents with no stored grant are left out. */
  loadGrants(account: Account, agents: readonly string[]): Promise<readonly StoredGrant[]>;
  /**
   * Resolves once the change is committed, or to false if it is refused (see `Pause`). A grant that is not stored yet is
   * created with the present default share.
   */
  change(account: Account, change: Change, entry?: NewEntry): Promise<boolean>;
  /** See `Settings.isPausedByOthers`. */
  isPausedByOthers(account: Account, agent: string): Promise<boolean>;
  /**
   * What has happened since the last successful call, or since the store was opened.
   */
  changed(): Promise<News>;
  /**
   * Writes all of the updates or none. A stored grant keeps its origin and choices. A new grant goes through
   * `classifyNewGrant` again, since other processes may have stored new grants too. If the outcome or the stored origin
   * differs from the update, the account counts as changed, so that the writing process loads it again.
   * Updates are dropped if their account is under an erasure that `changed` has yet to give.
   */
  record(updates: readonly GrantUpdate[]): Promise<void>;
  readonly use: UseDatabase;
  /** Erases all that is stored of an account, and with no tenant, of the user's accounts in every tenant. */
  forget(account: Account): Promise<void>;
  /** See `Settings.purge`. */
  purge(): Promise<void>;
  close(): Promise<void>;
}
