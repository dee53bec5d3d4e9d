// The keys that users make and delete for their own agents.

import type { Limit } from '../model/limit.ts';
import { BY_THE_USER } from '../pages/authors.ts';
import { isSentAgain } from '../pages/key-forms.ts';
import { unlessStoreFault } from '../pages/store-faults.ts';
import type { User } from '../policy/caller.ts';
import { parseOrThrow } from '../policy/faults.ts';
import { type Policy, planOf } from '../policy/policy.ts';
import { percentSchema } from '../policy/values.ts';
import { nicknameSchema } from '../quotas/controls.ts';
import type { NewKey } from '../quotas/keys.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { Failure } from './failure.ts';

/** Starts the agent's id, so that a user cannot give a key the id of a client that the upstream trusts. */
const AGENT_PREFIX = 'key:';
export const AUTHOR = { by: BY_THE_USER };

/** A name used again gives the same agent another key. It keeps its nickname, and its share unless one is given. */
export async function connectAgent(
  quotas: Quotas,
  user: User,
  change: { name: string; share?: string | undefined; keyCount?: string | undefined },
): Promise<NewKey> {
  const name = nicknameSchema.safeParse(change.name.normalize()).data;
  if (!name) throw new Failure('invalid-name');
  if (change.share !== undefined) parseOrThrow(percentSchema, change.share, 'share', 'invalid-share');
  const grant = { ...user, agent: AGENT_PREFIX + name };
  const [{ grants, override }, keys] = await Promise.all([quotas.usage(user), quotas.keys(user)]);
  if (override?.plan === undefined && allowsLessThanDefault(quotas.policy, user.plan))
    throw new Failure('no-keys-on-plan');
  if (isSentAgain(change.keyCount, grant.agent, keys)) throw new Failure('key-made');
  const key = await quotas.createKey(grant, { share: change.share, ...AUTHOR });
  const isNamed = grants.some(({ agent, nickname }) => agent === grant.agent && nickname);
  // The key works by now, and its secret must not be lost for want of a nickname.
  if (!isNamed) await quotas.setNickname(grant, name, AUTHOR).catch(unlessStoreFault);
  return key;
}

/** A key's calls are on the default plan, unless an override names another. That must be no way out of a smaller plan. */
function allowsLessThanDefault(policy: Policy, plan: string | undefined): boolean {
  const enforced = (name?: string): Limit[] => planOf(policy, name).limits.filter(({ shadow }) => !shadow);
  const ofKeys = enforced();
  return enforced(plan).some(({ key, size }) => !ofKeys.some((limit) => limit.key === key && limit.size <= size));
}

export async function deleteOwnKey(quotas: Quotas, user: User, change: { agent: string; key: string }): Promise<void> {
  const keys = await quotas.keys(user);
  if (!keys.some(({ id, agent }) => id === change.key && agent === change.agent)) throw new Failure('unknown-key');
  await quotas.deleteKey(change.key, AUTHOR);
}
