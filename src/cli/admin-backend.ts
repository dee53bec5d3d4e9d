import type { z } from 'zod';
import type { usageReply } from '../admin/replies.ts';
import type { Grant, User } from '../policy/caller.ts';

export type UsageReport = z.output<typeof usageReply>;

/** What the support commands need. One implementation calls a running gateway, and the other opens its stores. */
export interface AdminBackend {
  usage(user: User): Promise<UsageReport>;
  /** `null` gives the agent the user's default share. */
  share(grant: Grant, share: string | null): Promise<void>;
  pause(grant: Grant): Promise<void>;
  resume(grant: Grant): Promise<void>;
  forget(user: User): Promise<void>;
}

/** A support command could not do its work. The message is printed as it is, with no stack trace. */
export class SupportError extends Error {
  override readonly name = 'SupportError';
}
