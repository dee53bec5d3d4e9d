import * as z from 'zod';
import { type ErrorCode, QuotaError } from '../common/errors.ts';
import { DAY_MS } from '../model/period.ts';
import { asPercentage } from '../pages/typed-share.ts';
import type { User } from '../policy/caller.ts';
import { faultsOf, section } from '../policy/faults.ts';
import { idSchema } from '../policy/values.ts';
import type { NewKey } from '../quotas/keys.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { GrantUsage, Usage } from '../quotas/usage.ts';
import { NEW_AGENTS_PER_DAY } from '../users/new-grants.ts';
import { Failure, type FailureCode } from './failure.ts';
import { AUTHOR, connectAgent, deleteOwnKey } from './keys.ts';

const agent = idSchema;
const text = z.string({ error: 'must be text' });
const share = z.string({ error: 'must be text with a percent sign, such as "25%"' });

/** What a form or an API call can ask for, by the name of its control. */
const changeSchema = z.discriminatedUnion('control', [
  section({ control: z.literal('share'), agent, share }),
  section({ control: z.literal('nickname'), agent, nickname: text }),
  section({ control: z.enum(['pause', 'resume', 'reset', 'remove']), agent }),
  section({ control: z.literal('default-share'), share: share.nullable() }),
  section({ control: z.literal('create-key'), name: text, share: share.optional(), keyCount: text.optional() }),
  section({ control: z.literal('delete-key'), agent, key: text }),
]);

export type UserChange = z.output<typeof changeSchema>;
export type Control = UserChange['control'];

export const CONTROLS: readonly Control[] = [
  'share',
  'nickname',
  'pause',
  'resume',
  'reset',
  'remove',
  'default-share',
  'create-key',
  'delete-key',
];

const METHODS = { pause: 'pause', resume: 'resume', reset: 'resetShare', remove: 'revoke' } as const;

const FAILURES: Partial<Record<ErrorCode, FailureCode>> = {
  'invalid-share': 'invalid-share',
  'invalid-nickname': 'invalid-nickname',
  'too-many-keys': 'too-many-keys',
  'settings-unavailable': 'not-saved',
};

export function parseChange(input: unknown): UserChange {
  const result = changeSchema.safeParse(input);
  if (result.success) return result.data;
  const faults = faultsOf(result.error).map(({ path, message }) => `${path.join('.')}: ${message}`);
  throw new Failure('bad-request', faults.join('\n'));
}

/**
 * The change that a form asks for. A form for the default share that has no share resets it. `id` is an agent's id as
 * the user has typed it. `place` only says where to show the answer.
 */
export function changeOfForm(form: URLSearchParams): UserChange {
  const { agent, id, share, place, ...fields } = Object.fromEntries(form);
  const isLeftOut = share === undefined || (fields.control === 'create-key' && share.trim() === '');
  return parseChange({
    ...fields,
    // Browsers rewrite line ends in a form's values, so ids travel encoded.
    ...(agent !== undefined && { agent: Buffer.from(agent, 'base64url').toString() }),
    ...(id !== undefined && { agent: id.trim() }),
    ...(fields.control === 'default-share' && { share: null }),
    ...(!isLeftOut && { share: asPercentage(share) }),
  });
}

/** Resolves once the change is stored, to the key that it has made, if any. */
export async function applyChange(
  quotas: Quotas,
  user: User,
  change: UserChange,
  now: number,
): Promise<NewKey | undefined> {
  try {
    if (change.control === 'create-key') return await connectAgent(quotas, user, change);
    if (change.control === 'delete-key') await deleteOwnKey(quotas, user, change);
    else if (change.control === 'default-share') await quotas.setDefaultShare(user, change.share ?? undefined, AUTHOR);
    else {
      checkAllowed(change, await quotas.usage(user), now);
      const grant = { ...user, agent: change.agent };
      if (change.control === 'share') await quotas.setShare(grant, change.share, AUTHOR);
      else if (change.control === 'nickname') await quotas.setNickname(grant, change.nickname, AUTHOR);
      else await quotas[METHODS[change.control]](grant, AUTHOR);
    }
    return undefined;
  } catch (error) {
    if (!(error instanceof QuotaError)) throw error;
    const code = FAILURES[error.code];
    // The store's own message may name hosts and tables.
    throw code ? new Failure(code, code === 'not-saved' ? undefined : error.message) : error;
  }
}

function checkAllowed({ control, agent }: Extract<UserChange, { agent: string }>, usage: Usage, now: number): void {
  const listed = usage.grants.find((grant) => grant.agent === agent);
  if (control === 'remove') {
    // Removing an agent that has gone already changes nothing, so a second click is no error.
    if (listed && !mayRemove(listed, usage, now)) throw new Failure('too-new');
  } else if (!listed && !(control === 'share' && mayApproveById(usage, now))) throw new Failure('unknown-agent');
}

type Approval = Pick<GrantUsage, 'shareChosen' | 'firstSeen' | 'lastSeen'>;
type Approvals = Pick<Usage, 'tooManyNewAgents'> & { readonly grants: readonly Approval[] };

/**
 * An agent that is refused because the day has had too many new ones is not listed, so the user approves it by its id.
 * A day allows `NEW_AGENTS_PER_DAY` approvals of ids that then never call, so invented ids cannot fill the store.
 */
export function mayApproveById({ tooManyNewAgents, grants }: Approvals, now: number): boolean {
  return tooManyNewAgents && grants.filter((grant) => isUnusedApproval(grant, now)).length < NEW_AGENTS_PER_DAY;
}

/** An approval that `mayApproveById` counts stays listed, or else removing it would make room for another. */
export function mayRemove(grant: Approval, { tooManyNewAgents }: Approvals, now: number): boolean {
  return !(tooManyNewAgents && isUnusedApproval(grant, now));
}

function isUnusedApproval({ shareChosen, firstSeen = 0, lastSeen }: Approval, now: number): boolean {
  return shareChosen && lastSeen === undefined && firstSeen > now - DAY_MS;
}
