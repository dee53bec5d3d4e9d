import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { isObject } from '../common/is-object.ts';
import { accountOfCaller, checkCallerKeys, checkUser, type User } from './caller.ts';
import { parseOrThrow, section } from './faults.ts';
import { canonicalUserId } from './letter-case.ts';
import { flagSchema, idSchema } from './values.ts';

/**
 * Whose limits are changed: a user, a machine, a tenant or one of the policy's operators. With no `tenant`, a user's
 * override or block holds in every tenant, but a top-up does not. A tenant or an operator on its own matches in any
 * letter case, and so does an email address.
 */
export type Target =
  | { readonly user: string; readonly tenant?: string | undefined; readonly machine?: true | undefined }
  | { readonly tenant: string }
  | { readonly operator: string };

/** `agent` is a client id in any letter case. It is blocked as any user's agent, and as a machine. */
export type BlockTarget = Target | { readonly agent: string };

/** Whom a change concerns. A change to a grant has both `user` and `agent`, and a blocked client id only `agent`. */
export interface Subject {
  readonly user?: string | undefined;
  readonly tenant?: string | undefined;
  readonly operator?: string | undefined;
  readonly agent?: string | undefined;
}

const id = idSchema.optional();

const subjectShape = { user: id, tenant: id, operator: id, agent: id, machine: flagSchema.optional() };

/** With no `user`, every key must be known: `{ tenant, email }` must not pass for the whole tenant. */
const groupSchema = section({ ...subjectShape, plan: z.unknown().optional(), renewsOn: z.unknown().optional() });

const misplaced = z.never({ error: 'is no part of a target; give it in a later argument, if the method takes it' });

/** The object that is charged can be a target too, with whatever other keys it has. */
const userSchema = z.object({
  ...subjectShape,
  until: misplaced.optional(),
  limits: misplaced.optional(),
  by: misplaced.optional(),
});

/** The ids that are given, with a user's as it is stored. */
export function parseSubject(written: unknown): Subject {
  if (isObject(written)) checkCallerKeys(written, 'invalid-target');
  const schema = isObject(written) && written.user !== undefined ? userSchema : groupSchema;
  const { user, tenant, operator, agent, machine } = parseOrThrow(schema, written, 'target', 'invalid-target');
  const account = user === undefined ? undefined : accountOfCaller({ user, machine } as User);
  const ids = { user: account && canonicalUserId(account.user), tenant, operator, agent };
  if (account) checkUser({ ...(written as User), user: account.user });
  return Object.fromEntries(Object.entries(ids).filter(([, value]) => value !== undefined));
}

const TARGETS = ['user', 'user, tenant', 'tenant', 'operator'];

export function parseTarget(written: unknown): Target {
  return oneOf(TARGETS, written) as Target;
}

export function parseBlockTarget(written: unknown): BlockTarget {
  return oneOf([...TARGETS, 'agent'], written) as BlockTarget;
}

function oneOf(shapes: readonly string[], written: unknown): Subject {
  const subject = parseSubject(written);
  const shape = Object.keys(subject).join(', ');
  if (shapes.includes(shape)) return subject;
  const hint = subject.user && subject.agent ? "; for one user's agent, use pause or setShare" : '';
  const rule = `must be one of ${shapes.map((keys) => `{ ${keys} }`).join(', ')}`;
  throw new QuotaError('invalid-target', `target ${rule}, but ${shape ? `is { ${shape} }` : 'names nobody'}${hint}`);
}

/** Whether it is a tenant itself, and not a user in one. */
export function isTenant(target: BlockTarget): target is { readonly tenant: string } {
  return 'tenant' in target && !('user' in target);
}
