import { z } from 'zod';
import { checkGrant, checkUser, type Grant, type User } from '../policy/caller.ts';
import { parseOrThrow } from '../policy/faults.ts';
import { percentSchema } from '../policy/values.ts';
import type { Change } from '../settings/store.ts';

export const MAX_NICKNAME_LENGTH = 60;

export interface ChangeOptions {
  /** Who makes the change, for the audit log. */
  readonly by?: string | undefined;
}

/** What a user can change. Each resolves once the change is stored, and it applies from the next call. */
export interface Controls {
  /** Sets the most of the user's quota that this agent may use, such as `'25%'`. */
  setShare(grant: Grant, share: string, options?: ChangeOptions): Promise<void>;
  /** Gives the agent the user's present default share. */
  resetShare(grant: Grant, options?: ChangeOptions): Promise<void>;
  /** Sets the share of agents that have not appeared yet. Without `share`, the plan's applies again. */
  setDefaultShare(user: User, share: string | undefined, options?: ChangeOptions): Promise<void>;
  /** An empty nickname removes it. */
  setNickname(grant: Grant, nickname: string, options?: ChangeOptions): Promise<void>;
  pause(grant: Grant, options?: ChangeOptions): Promise<void>;
  resume(grant: Grant, options?: ChangeOptions): Promise<void>;
}

const NICKNAME_RULE = `must be one line of text, of at most ${MAX_NICKNAME_LENGTH} characters`;

const nicknameSchema = z
  .string({ error: NICKNAME_RULE })
  .trim()
  .max(MAX_NICKNAME_LENGTH, NICKNAME_RULE)
  .refine((text) => text.isWellFormed() && !/\p{Cc}/u.test(text), NICKNAME_RULE);

export function createControls(save: (user: User, change: Change) => Promise<void>): Controls {
  const parseShare = (share: string): number => parseOrThrow(percentSchema, share, 'share', 'invalid-share');

  async function change(grant: Grant, make: (agent: string) => Change): Promise<void> {
    checkGrant(grant);
    await save(grant, make(grant.agent));
  }

  return {
    setShare: (grant, share) => change(grant, (agent) => ({ kind: 'share', agent, share: parseShare(share) })),
    resetShare: (grant) => change(grant, (agent) => ({ kind: 'share', agent, share: undefined })),
    async setDefaultShare(user, share) {
      checkUser(user);
      await save(user, { kind: 'default-share', share: share === undefined ? undefined : parseShare(share) });
    },
    setNickname: (grant, text) =>
      change(grant, (agent) => {
        const nickname = parseOrThrow(nicknameSchema, text, 'nickname', 'invalid-nickname') || undefined;
        return { kind: 'nickname', agent, nickname };
      }),
    pause: (grant) => change(grant, (agent) => ({ kind: 'pause', agent, paused: true })),
    resume: (grant) => change(grant, (agent) => ({ kind: 'pause', agent, paused: false })),
  };
}
