import { type ErrorCode, QuotaError } from '../common/errors.ts';
import { memoize } from '../common/memoize.ts';
import { canonicalUserId } from './letter-case.ts';
import { isNearMiss } from './near-miss.ts';
import { ID_RULE, isId } from './values.ts';

/** An account with a quota. Every id is text of 1 to 512 characters. */
export interface User {
  /** The user's id. An email address matches in any letter case. */
  readonly user: string;
  /** The customer organisation. A user has a separate quota in each tenant, and another with no tenant. */
  readonly tenant?: string | undefined;
  /** One of the policy's `plans`. Without it, a call is under the policy's own `user` limits. */
  readonly plan?: string | undefined;
  /**
   * The day of the month, from 1 to 31, on which the user's own monthly budgets start afresh. Without it, they keep the
   * day that they have, which at first is the 1st.
   */
  readonly renewsOn?: number | undefined;
}

/** One user's permission to one agent. */
export interface Grant extends User {
  /** The agent's id, such as its OAuth client id. */
  readonly agent: string;
}

/** A program that calls for a user, under its share of the user's quota. */
export interface AgentCaller extends Grant {
  readonly person?: false | undefined;
  /** What the agent calls itself. It is for display, and decides nothing. */
  readonly agentName?: string | undefined;
  /** An operator that the application has verified, or `null` for none. Without it, the policy's lists decide. */
  readonly operator?: string | null | undefined;
  /**
   * The OAuth client by which `operator` was looked up, if that is not `agent`. A new policy looks it up again, to
   * decide whether the caller's open responses go on.
   */
  readonly client?: string | undefined;
  /**
   * For a delegated call: the ids of the agents and services that it came through, ending with the one that is calling.
   * Only `agent` pays, and it need not be listed. A pause or block on any of them refuses the call.
   */
  readonly actors?: readonly string[] | undefined;
  /** Set by `callerOfKey`. The caller's open responses are cut if that key is deleted. */
  readonly keyId?: string | undefined;
  readonly machine?: undefined;
  readonly address?: undefined;
}

/** The user calling directly, such as from their browser. */
export interface PersonCaller extends User {
  /** It is required, so that an agent whose id is missing never passes for the person. */
  readonly person: true;
  readonly agent?: undefined;
  readonly machine?: undefined;
  readonly address?: undefined;
}

/** A program that calls on its own behalf. It is its own user and has no shares, but its operator's policy applies. */
export interface MachineCaller extends User {
  /** The machine `42` has the account `(machine)42`, which is separate from the user `42`. */
  readonly machine: true;
  /** An operator that the application has verified, or `null` for none. Without it, the policy's lists decide. */
  readonly operator?: string | null | undefined;
  /** The OAuth client by which `operator` was looked up, if that is not `user`. */
  readonly client?: string | undefined;
  /** For a delegated call: the ids that it came through. A block on any of them refuses the call. */
  readonly actors?: readonly string[] | undefined;
  readonly person?: undefined;
  readonly agent?: undefined;
  readonly address?: undefined;
}

/** An unknown caller, limited by the policy's `anonymous`. */
export interface AnonymousCaller {
  /** Its network address, or the prefix that stands for it. */
  readonly address: string;
  readonly user?: undefined;
  readonly tenant?: undefined;
  readonly renewsOn?: undefined;
  readonly person?: undefined;
  readonly agent?: undefined;
  readonly machine?: undefined;
}

export type KnownCaller = AgentCaller | PersonCaller | MachineCaller;
/**
 * Who makes a call. Other keys, such as `email`, are ignored. But a near miss, such as `tenantId`, is an error unless
 * `tenant` is there too, if only as `undefined`.
 */
export type Caller = KnownCaller | AnonymousCaller;

/** What an application's `caller` function returns: nothing, if it does not know who is calling. */
export type MaybeCaller = Caller | null | undefined;

/** Starts the id of each machine's account, and of no other account. */
export const MACHINE_PREFIX = '(machine)';

/** The longest chain of delegation. */
export const MAX_ACTORS = 16;

/**
 * For each of a caller's keys, the names that are taken for it, with their near misses. `clientId` is not one, since an
 * application's own record of a caller often has it beside `agent`.
 */
const NAMES_BY_KEY: Readonly<Record<string, readonly string[]>> = {
  user: ['user', 'userId'],
  agent: ['agent', 'agentId'],
  tenant: ['tenant', 'tenantId', 'tenantName', 'tenantSlug'],
  plan: ['plan', 'planId', 'planName', 'planSlug'],
  operator: ['operator', 'operatorId', 'operatorName'],
  renewsOn: ['renewsOn'],
  agentName: ['agentName'],
  person: ['person'],
  machine: ['machine', 'isMachine'],
};

/** The caller's key that `key` is or resembles, or else the empty string. */
const keyMeantBy = memoize(
  (key: string): string =>
    Object.entries(NAMES_BY_KEY).find(([, names]) => names.some((name) => isNearMiss(key, name)))?.[0] ?? '',
);

/** A caller may have keys of the application's own. But `tenantId` in place of `tenant` would skip the tenant's limits. */
export function checkCallerKeys(caller: object, code: ErrorCode = 'invalid-caller'): void {
  for (const key in caller) {
    // Nearly every call has only these, and so needs no look-up.
    if (key === 'user' || key === 'agent' || key === 'person' || key === 'tenant' || key === 'plan') continue;
    if (key === 'actors') checkActors(caller as AgentCaller);
    else checkOtherKey(caller, key, code);
  }
}

function checkActors({ actors, person, address }: AgentCaller): void {
  if (actors === undefined) return;
  if (!Array.isArray(actors) || actors.length > MAX_ACTORS) {
    throw new QuotaError('invalid-caller', `actors must be a list of at most ${MAX_ACTORS} ids, such as ['worker']`);
  }
  if (actors.length > 0 && (person || address !== undefined)) {
    throw new QuotaError('invalid-caller', 'a caller with actors must have an agent, whose grant pays for the call');
  }
  for (const [i, id] of actors.entries()) checkId(id, `actors[${i}]`);
}

function checkOtherKey(caller: object, key: string, code: ErrorCode): void {
  const meant = keyMeantBy(key);
  if (meant === '' || meant in caller || !couldBe(meant, caller[key as keyof object])) return;
  throw new QuotaError(code, `${key} is not a key that is read; did you mean ${meant}?`);
}

/** Whether a value is of the type that `key` takes. `tenants: ['a', 'b']` and `persona: 'pirate'` are no slips. */
function couldBe(key: string, value: unknown): boolean {
  if (key === 'person' || key === 'machine') return value === true;
  return typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint';
}

export function checkUser(user: User): void {
  checkCallerKeys(user);
  checkId(user?.user, 'user');
  if (user.tenant !== undefined) checkId(user.tenant, 'tenant');
  if (user.renewsOn !== undefined) checkRenewsOn(user.renewsOn);
}

function checkRenewsOn(day: unknown): void {
  if (typeof day === 'number' && Number.isInteger(day) && day >= 1 && day <= 31) return;
  const found = typeof day === 'number' || day === null ? day : `of type ${typeof day}`;
  throw new QuotaError('invalid-caller', `renewsOn must be a day of the month from 1 to 31, but is ${found}`);
}

export function checkGrant(grant: Grant): void {
  checkUser(grant);
  checkId(grant.agent, 'agent');
}

/** A caller must say which kind it is, so that a missing JWT claim never turns an agent into the person. */
export function checkCaller(caller: Caller): void {
  if (caller?.address !== undefined && caller.user === undefined && caller.agent === undefined) {
    checkCallerKeys(caller);
    checkId(caller.address, 'address');
    return;
  }
  checkUser(caller as KnownCaller);
  const { agent, person, machine, address, operator } = caller as Record<string, unknown> & Caller;
  const kinds = (agent === undefined ? 0 : 1) + (person === true ? 1 : 0) + (machine === true ? 1 : 0);
  if (kinds !== 1 || address !== undefined) {
    const rule = 'either an agent or person: true (or machine: true), and not both; an address stands alone';
    throw new QuotaError('invalid-caller', `a caller must have ${rule}`);
  }
  if (agent !== undefined) checkId(agent, 'agent');
  if (machine !== true && (caller as KnownCaller).user.startsWith(MACHINE_PREFIX)) {
    throw new QuotaError(
      'invalid-caller',
      `user may start with ${MACHINE_PREFIX} only if the caller has machine: true`,
    );
  }
  if (operator !== undefined && operator !== null) checkId(operator, 'operator');
}

function checkId(value: unknown, field: string): void {
  if (!isId(value)) throw new QuotaError('invalid-caller', `${field} ${ID_RULE}, but is ${describe(value)}`);
}

function describe(value: unknown): string {
  if (value === undefined || value === null) return 'missing';
  if (typeof value !== 'string') return `of type ${typeof value}`;
  if (value === '') return 'empty';
  return value.isWellFormed() ? `${value.length} characters long` : 'not well-formed Unicode';
}

/** The same user, under the id by which their settings are stored. */
export function canonicalUser({ user, tenant, plan }: User): User {
  return { user: canonicalUserId(user), tenant, plan };
}

const MAX_NAME_LENGTH = 200;

/** A name is the agent's own word, so a bad one is trimmed or ignored, and never fails its call. */
export function nameOf({ agentName }: AgentCaller): string | undefined {
  return typeof agentName === 'string' ? agentName.slice(0, MAX_NAME_LENGTH).toWellFormed() || undefined : undefined;
}

/** The agent that is calling, which in a delegated call may not be the one that pays. */
export function actingAgentOf({ agent, actors }: AgentCaller): string {
  return actors?.at(-1) ?? agent;
}

/** Adds the name that a client gives itself, unless its credentials gave a name, or the grant is another agent's. */
export function named(caller: Caller, agentName: string | undefined): Caller {
  if (caller.agent === undefined || caller.agentName !== undefined || !agentName) return caller;
  return actingAgentOf(caller) === caller.agent ? { ...caller, agentName } : caller;
}

/**
 * A distinct string for each (tenant, user). With no tenant the key is usually the id itself, so nothing is allocated.
 */
export function userKey({ user, tenant }: User): string {
  return spelledKey(canonicalUserId(user), tenant);
}

/** Like `userKey`, with the id's letter case left as it is. */
export function spelledKey(user: string, tenant: string | undefined): string {
  if (tenant !== undefined) return JSON.stringify([tenant, user]);
  return user[0] === '[' ? JSON.stringify([user]) : user;
}

/** The account that has a caller's use. The machine `42` has the account `(machine)42`, apart from the user `42`. */
export function accountOfCaller(caller: User | MachineCaller): User {
  if ((caller as MachineCaller | undefined)?.machine !== true) return caller;
  checkUser(caller);
  const { user, tenant, plan, renewsOn } = caller;
  return { user: user.startsWith(MACHINE_PREFIX) ? user : MACHINE_PREFIX + user, tenant, plan, renewsOn };
}

/** A machine's own id, even where the caller gives that of its account. */
export function clientOfMachine({ user }: User): string {
  return user.startsWith(MACHINE_PREFIX) ? user.slice(MACHINE_PREFIX.length) : user;
}

/** The key of the counters that a caller uses. A user, a machine and an address never have the same key. */
export function callerKey(caller: Caller): string {
  return caller.address === undefined ? userKey(accountOfCaller(caller)) : JSON.stringify([null, caller.address]);
}
