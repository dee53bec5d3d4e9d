import type { BasisPoints } from '../model/limit.ts';

/** Whose settings they are. */
export interface Account {
  readonly user: string;
  readonly tenant?: string | undefined;
}

/** What a user has chosen for one agent. */
export interface Choices {
  readonly share: BasisPoints | undefined;
  readonly paused: boolean;
  readonly nickname: string | undefined;
}

/** What is fixed when a grant first appears. */
export interface Origin {
  readonly firstSeen: number;
  /** The user's default share at the time, if they had one. It applies until they choose a share. */
  readonly initialShare: BasisPoints | undefined;
  /** It came after the day's last new grant, and shares one allowance with all such until the user sets its share. */
  readonly surplus: boolean;
}

/** What a grant's latest call said of it. */
export interface Sighting {
  readonly lastSeen: number | undefined;
  readonly name: string | undefined;
  readonly operator: string | undefined;
  readonly plan: string | undefined;
}

export interface StoredGrant extends Choices, Origin, Sighting {
  readonly agent: string;
}

export interface StoredAccount {
  /** For agents that have not appeared yet. Without one, the plan's applies. */
  readonly defaultShare: BasisPoints | undefined;
  readonly grants: readonly StoredGrant[];
}

export type Change =
  /** With no share, the grant goes back to the user's present default. */
  | { readonly kind: 'share'; readonly agent: string; readonly share: BasisPoints | undefined }
  | { readonly kind: 'pause'; readonly agent: string; readonly paused: boolean }
  | { readonly kind: 'nickname'; readonly agent: string; readonly nickname: string | undefined }
  | { readonly kind: 'default-share'; readonly share: BasisPoints | undefined };

/** A grant's calls in the hour that starts at `hour`, in Unix milliseconds. */
export interface Calls {
  readonly hour: number;
  readonly allowed: number;
  readonly refused: number;
}

/** A grant that has called since it was last recorded. */
export interface Report extends Origin, Sighting {
  readonly account: Account;
  readonly agent: string;
  /** To be added to those stored. */
  readonly calls: readonly Calls[];
}

/** Where settings outlast the process. `Settings` caches it, so none of this runs for a warm decision. */
export interface SettingsStore {
  /**
   * An account in a tenant inherits each choice that it has not made itself from the same user with no tenant, so
   * that turning tenants on drops nothing.
   */
  load(account: Account): Promise<StoredAccount>;
  /** Resolves once it is committed. A grant that is not stored yet is made, with the user's present default share. */
  change(account: Account, change: Change): Promise<void>;
  /**
   * The accounts that any process has changed since the last call, or since the store was opened. `'all'` if it is
   * too long ago to tell. After a failure, the next call covers that time too.
   */
  changed(): Promise<readonly Account[] | 'all'>;
  /**
   * All or nothing. A stored grant keeps its origin and choices. A new one is judged again by `placeNewcomer`, since other
   * processes may have seen others; if that alters it, or the stored origin differs, the account counts as changed.
   */
  record(reports: readonly Report[]): Promise<void>;
  /** Each agent's calls in the hours from `since` on, oldest first. */
  history(account: Account, since: number): Promise<Map<string, Calls[]>>;
  /** Erases all that is stored of an account. It counts as changed. */
  forget(account: Account): Promise<void>;
  close(): Promise<void>;
}
