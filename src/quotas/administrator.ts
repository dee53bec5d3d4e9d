import type { Made } from '../policy/adjustment.ts';
import { canonicalUser, type Grant, type User } from '../policy/caller.ts';
import { parseBlockTarget, parseSubject } from '../policy/target.ts';
import type { AdjustmentContext } from './adjustments/create.ts';
import { madeBy } from './controls.ts';
import { deleteKeysOf } from './keys.ts';
import { revocationOf, type UsageSources } from './usage.ts';

/**
 * What a tenant's administrator does to one of its users. Unlike `Controls`, it never reaches the user's account with no
 * tenant. A change resolves to false, and stores nothing, if it would replace a block or a pause that somebody else made.
 * The store checks that as it writes.
 */
export interface AdministratorControls {
  setBlocked(user: User, blocked: boolean, by: string, isByAdministrator: (block: Made) => boolean): Promise<boolean>;
  /** Whether `setPaused` would be refused now. */
  isPausedByOthers(grant: Grant): Promise<boolean>;
  setPaused(grant: Grant, paused: boolean, by: string): Promise<boolean>;
  revoke(grant: Grant, by: string): Promise<void>;
}

type Context = UsageSources & Pick<AdjustmentContext, 'engine' | 'checkOpen' | 'checkSettingsNamed'>;

export function createAdministratorControls(context: Context): AdministratorControls {
  const { settings, now, engine, checkOpen, checkSettingsNamed } = context;

  return {
    async setBlocked(user, blocked, by, isByAdministrator) {
      checkSettingsNamed();
      const [target, made] = [parseBlockTarget(user), madeBy({ by }, now())];
      return blocked
        ? settings.adjustments.put({ kind: 'block', target, ...made }, isByAdministrator)
        : settings.adjustments.remove('block', target, made, isByAdministrator);
    },
    async isPausedByOthers(grant) {
      checkOpen();
      return settings.isPausedByOthers(canonicalUser(grant), grant.agent);
    },
    async setPaused(grant, paused, by) {
      checkSettingsNamed();
      const change = { kind: 'pause', agent: grant.agent, paused, byAdministrator: true } as const;
      const action = paused ? 'pause' : 'resume';
      const entry = { action, target: parseSubject(grant), ...madeBy({ by }, now()) } as const;
      return settings.change(grant, change, entry);
    },
    async revoke(grant, by) {
      checkSettingsNamed();
      const entry = { action: 'revoke', target: parseSubject(grant), ...madeBy({ by }, now()) } as const;
      const revocation = await revocationOf(grant, engine(), context);
      await deleteKeysOf(grant, { by }, context, true);
      if (revocation) await settings.change(grant, { ...revocation, byAdministrator: true }, entry);
    },
  };
}
