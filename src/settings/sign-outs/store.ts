/** One sign-in to a page of the gateway. It names no user, so `Settings.forget` has nothing of it to erase. */
export interface Session {
  readonly id: string;
  /** In Unix milliseconds, like `expiresAt`. */
  readonly startedAt: number;
  readonly expiresAt: number;
}

/** The sessions that were ended before they expired. Nothing is cached, so a sign-out applies in every process at once. */
export interface SignOutStore {
  /** Resolves once the sign-out is committed. It is kept until the session expires, and a repeat changes nothing. */
  add(session: Session): Promise<void>;
  has(session: Session): Promise<boolean>;
}
