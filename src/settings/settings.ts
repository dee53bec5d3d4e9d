import type { BasisPoints } from '../quota/limit.ts';

/** What a user has decided about one agent. */
export interface GrantSettings {
  /** Without one, the plan's default applies. */
  readonly share?: BasisPoints | undefined;
  readonly paused?: boolean | undefined;
}

/** A user's settings, by agent. */
export type UserSettings = ReadonlyMap<string, GrantSettings>;

/** Where users' decisions are kept. `user` is spelt as by `userKey`. */
export interface Settings {
  /** Runs for every call of an agent, so it should answer from memory. */
  read(user: string): UserSettings | Promise<UserSettings>;
  /** Resolves once the change is stored, and `read` shows it. */
  change(user: string, agent: string, change: GrantSettings): Promise<void>;
  close(): Promise<void>;
}
