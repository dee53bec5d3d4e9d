import { QuotaError } from '../errors.ts';
import { ID_RULE, isId } from './values.ts';

/** An account with a quota. */
export interface User {
  readonly user: string;
  readonly tenant?: string | undefined;
  readonly plan?: string | undefined;
}

/** One user's permission to one agent. */
export interface Grant extends User {
  readonly agent: string;
}

export interface AgentCaller extends Grant {
  readonly person?: false | undefined;
  /** What the agent calls itself. It is for display, and decides nothing. */
  readonly agentName?: string | undefined;
  /** An operator that the application has verified. Without it, the policy's `clients` lists decide. */
  readonly operator?: string | undefined;
}

/** The user calling directly, such as from their browser. */
export interface PersonCaller extends User {
  readonly person: true;
  readonly agent?: undefined;
}

export type Caller = AgentCaller | PersonCaller;

export function checkUser(user: User): void {
  checkId(user?.user, 'user');
  if (user.tenant !== undefined) checkId(user.tenant, 'tenant');
}

export function checkGrant(grant: Grant): void {
  checkUser(grant);
  checkId(grant.agent, 'agent');
}

/** A caller must say which it is, so that a missing claim never turns an agent into the person. */
export function checkCaller(caller: Caller): void {
  checkUser(caller);
  if ((caller.person === true) === (caller.agent !== undefined)) {
    throw new QuotaError('invalid-caller', 'a caller must have either an agent or person: true, and not both');
  }
  if (caller.person === true) return;
  checkId(caller.agent, 'agent');
  if (caller.operator !== undefined) checkId(caller.operator, 'operator');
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

/** One string for each (tenant, user), and never the same for two. The usual id is its own key, which costs nothing. */
export function userKey({ user, tenant }: User): string {
  if (tenant !== undefined) return JSON.stringify([tenant, user]);
  return user[0] === '[' ? JSON.stringify([user]) : user;
}
