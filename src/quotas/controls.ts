import * as z from 'zod';
import type { Action, Made } from '../policy/adjustment.ts';
import { checkGrant, checkUser, type Grant, type User } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { parseSubject } from '../policy/target.ts';
import { formatPercent, idSchema, percentSchema } from '../policy/values.ts';
import type { NewEntry } from '../settings/adjustments/store.ts';
import type { SettingChange } from '../users/choices.ts';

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
  /**
   * Sets the share of agents that have not appeared yet. With `undefined`, the plan's `agentShare` applies again. An
   * agent keeps the default that it came under, so a higher default approves no agent that is waiting.
   */
  setDefaultShare(user: User, share: string | undefined, options?: ChangeOptions): Promise<void>;
  /** Sets the user's name for the agent, of up to 60 characters. An empty nickname removes it. */
  setNickname(grant: Grant, nickname: string, options?: ChangeOptions): Promise<void>;
  /** Refuses the agent's calls as `paused`, and cuts its open responses. It keeps its share. */
  pause(grant: Grant, options?: ChangeOptions): Promise<void>;
  /** Ends a pause. */
  resume(grant: Grant, options?: ChangeOptions): Promise<void>;
  /**
   * Deletes the agent's keys, and takes the grant off the user's list until the agent calls again. Its use and any pause
   * stay, and a share above the default goes back to the default.
   */
  revoke(grant: Grant, options?: ChangeOptions): Promise<void>;
}

/** Whether text has more than spaces, accents and characters that draw nothing, such as the blank Braille pattern. */
export function isVisible(text: string): boolean {
  return /[^\s\p{M}\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]/u.test(text);
}

const NICKNAME_RULE = `must be one line of text, of at most ${MAX_NICKNAME_LENGTH} characters`;

export const nicknameSchema = z
  .string({ error: NICKNAME_RULE })
  .trim()
  .max(MAX_NICKNAME_LENGTH, NICKNAME_RULE)
  .refine((text) => text.isWellFormed() && !/\p{Cc}/u.test(text), NICKNAME_RULE)
  .refine((text) => text === '' || isVisible(text), 'must have a character that can be seen, or be empty');

const changeOptionsSchema = section({ by: idSchema.optional() }).prefault({});

export function madeBy(options: ChangeOptions | undefined, at: number): Made {
  const { by } = parseOrThrow(changeOptionsSchema, options, 'options', 'invalid-options');
  return by === undefined ? { at } : { at, by };
}

export interface ControlContext {
  readonly now: () => number;
  readonly save: (user: User, change: SettingChange, entry: NewEntry) => Promise<void>;
  /** Nothing if the user's list does not have the grant. */
  readonly revocationOf: (grant: Grant) => Promise<SettingChange | undefined>;
  readonly deleteKeysOf: (grant: Grant, options: ChangeOptions | undefined) => Promise<void>;
}

export function createControls({ now, save, revocationOf, deleteKeysOf }: ControlContext): Controls {
  const parseShare = (share: string): number => parseOrThrow(percentSchema, share, 'share', 'invalid-share');

  function saveAs(
    action: Action,
    user: User,
    change: SettingChange,
    options: ChangeOptions | undefined,
  ): Promise<void> {
    const agent = change.kind === 'default-share' ? undefined : change.agent;
    const target = parseSubject({ user: user.user, tenant: user.tenant, agent });
    return save(user, change, { ...action, target, ...madeBy(options, now()) });
  }

  async function setPaused(grant: Grant, paused: boolean, options: ChangeOptions | undefined): Promise<void> {
    checkGrant(grant);
    const change = { kind: 'pause', agent: grant.agent, paused } as const;
    await saveAs({ action: paused ? 'pause' : 'resume' }, grant, change, options);
  }

  return {
    async setShare(grant, written, options) {
      checkGrant(grant);
      const share = parseShare(written);
      const action = { action: 'setShare', share: formatPercent(share) } as const;
      await saveAs(action, grant, { kind: 'share', agent: grant.agent, share }, options);
    },
    async resetShare(grant, options) {
      checkGrant(grant);
      await saveAs({ action: 'resetShare' }, grant, { kind: 'share', agent: grant.agent, share: undefined }, options);
    },
    async setDefaultShare(user, written, options) {
      checkUser(user);
      const share = written === undefined ? undefined : parseShare(written);
      const action = {
        action: 'setDefaultShare',
        ...(share !== undefined && { share: formatPercent(share) }),
      } as const;
      await saveAs(action, user, { kind: 'default-share', share }, options);
    },
    async setNickname(grant, text, options) {
      checkGrant(grant);
      const nickname = parseOrThrow(nicknameSchema, text, 'nickname', 'invalid-nickname') || undefined;
      const action = { action: 'setNickname', ...(nickname && { nickname }) } as const;
      await saveAs(action, grant, { kind: 'nickname', agent: grant.agent, nickname }, options);
    },
    pause: (grant, options) => setPaused(grant, true, options),
    resume: (grant, options) => setPaused(grant, false, options),
    async revoke(grant, options) {
      checkGrant(grant);
      // Storing a grant that is not listed would let its agent in past the daily limit on new ones.
      const revocation = await revocationOf(grant);
      await deleteKeysOf(grant, options);
      if (revocation) await saveAs({ action: 'revoke' }, grant, revocation, options);
    },
  };
}
