// What an agent's key looks like. The secret is random, and all that is stored of it is its hash.

import { hash, randomBytes } from 'node:crypto';

const PREFIX = 'gqk_';
/** It also finds a key that has lost its end or gained one, which is no good but must be kept as secret. */
const IN_TEXT = /gqk_[\da-f]{32}\w*/;
const ID = /^key_[\da-f]{16}$/;

/** A key, without its secret. It stands for one grant. */
export interface AgentKey {
  readonly id: string;
  readonly user: string;
  readonly tenant?: string | undefined;
  readonly agent: string;
  /** When it was made, in Unix milliseconds. */
  readonly at: number;
  /** Without it, the key lasts until it is deleted. */
  readonly until?: number | undefined;
}

export function newSecret(): string {
  return PREFIX + randomBytes(32).toString('hex');
}

/** The secret in a text such as `Bearer gqk_…`, if there is one. */
export function secretIn(text: string | null | undefined): string | undefined {
  return text?.includes(PREFIX) ? IN_TEXT.exec(text)?.[0] : undefined;
}

/** A secret of 256 random bits cannot be guessed from its hash, so it needs no salt and no slow hash. */
export function hashOf(secret: string): string {
  return hash('sha256', secret);
}

/** The id is the start of the hash, so one index finds a key by either. */
export function idOfHash(secretHash: string): string {
  return `key_${secretHash.slice(0, 16)}`;
}

export function isKeyId(value: unknown): value is string {
  return typeof value === 'string' && ID.test(value);
}
