// Keys, for agents that have no token from an identity provider.

import { QuotaError } from '../common/errors.ts';
import { DAY_MS } from '../model/period.ts';
import { type AgentKey, hashOf, idOfHash, isKeyId, newSecret, secretIn } from '../policy/agent-key.ts';
import { type AgentCaller, canonicalUser, checkCaller, checkUser, type Grant, type User } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { parseSubject } from '../policy/target.ts';
import { futureRule, timeSchema } from '../policy/time.ts';
import { formatPercent, idSchema, percentSchema } from '../policy/values.ts';
import { READ_MS, WRITE_MS, within } from '../settings/deadline.ts';
import { isLive, type KeyRow } from '../settings/keys/store.ts';
import { rowsSeenIn } from '../users/choices.ts';
import { NEW_AGENTS_PER_DAY } from '../users/new-grants.ts';
import type { Settings } from '../users/settings.ts';
import { type ChangeOptions, type Controls, madeBy } from './controls.ts';

/** The most keys that one user has, in all tenants together. */
export const MAX_KEYS = 100;

export interface KeyOptions extends ChangeOptions {
  /** When the key stops working. Without it, the key lasts until it is deleted. */
  readonly until?: Date | number | string | undefined;
  /** The agent's share, such as `'25%'`. Without it, a new agent gets the user's default share. */
  readonly share?: string | undefined;
}

export interface NewKey extends AgentKey {
  /** What the agent sends. It is not stored, so it cannot be shown again. */
  readonly secret: string;
}

export interface KeyControls {
  /** Makes a key that stands for this grant, and puts the agent on the user's list. A key names no plan. */
  createKey(grant: Grant, options?: KeyOptions): Promise<NewKey>;
  /** The user's keys, newest first. With no `tenant`, those of every tenant. */
  keys(user: User): Promise<AgentKey[]>;
  /** Ends a key and its streams, within a second in every process. Resolves to whether there was such a key. */
  deleteKey(id: string, options?: ChangeOptions): Promise<boolean>;
  /** Whom a key stands for, or nothing if it is no key. It also takes a header's value, such as `Bearer gqk_…`. */
  callerOfKey(secret: string | null | undefined): Promise<AgentCaller | undefined>;
}

interface KeyContext {
  readonly settings: Settings;
  readonly now: () => number;
  readonly checkOpen: () => void;
  readonly checkSettingsNamed: () => void;
}

const optionsSchema = section({
  until: timeSchema.optional(),
  share: percentSchema.optional(),
  by: idSchema.optional(),
}).prefault({});

export function createKeyControls(context: KeyContext, controls: Controls): KeyControls {
  const { settings, now, checkOpen, checkSettingsNamed } = context;

  return {
    async createKey(grant, options) {
      checkSettingsNamed();
      checkCaller({ ...grant, agent: grant?.agent ?? '' });
      const { until, share, by } = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
      const at = now();
      if (until !== undefined && until <= at) throw new QuotaError('invalid-options', `until ${futureRule(until)}`);

      const record = await settings.read(grant);
      const known = record.find(grant.agent);
      // An agent stays on record after its key is deleted, so the bound on keys does not bound agents.
      if (!known && record.grants.filter(({ firstSeen }) => firstSeen > at - DAY_MS).length >= NEW_AGENTS_PER_DAY) {
        const rule = `a user can have at most ${NEW_AGENTS_PER_DAY} new agents in a day; name one that they have`;
        throw new QuotaError('too-many-keys', rule);
      }

      const secret = newSecret();
      const [{ user, tenant }, { agent }, hash] = [canonicalUser(grant), grant, hashOf(secret)];
      const key = { id: idOfHash(hash), hash, user, tenant, agent, at, until };
      const target = parseSubject({ user, tenant, agent });
      const entry = {
        action: 'createKey',
        id: key.id,
        ...(until && { until }),
        target,
        ...madeBy({ by }, at),
      } as const;
      const hasRoom = (keys: readonly KeyRow[]): boolean => keys.filter((one) => isLive(one, at)).length < MAX_KEYS;
      if (!(await within(WRITE_MS, 'saved', settings.store.keys.add(key, entry, hasRoom))))
        throw new QuotaError('too-many-keys', `a user can have at most ${MAX_KEYS} keys; delete one first`);

      // A share, even the default one, lists the agent and gives it an allowance of its own.
      if (share !== undefined) await controls.setShare(grant, formatPercent(share), { by });
      else if (!known || known.revoked || known.surplus) await controls.resetShare(grant, { by });
      return { ...withoutHash(key), secret };
    },
    async keys(user) {
      checkOpen();
      checkUser(user);
      return (await keysOf(user, context)).sort((a, b) => b.at - a.at).map(withoutHash);
    },
    async deleteKey(id, options) {
      checkSettingsNamed();
      if (!isKeyId(id))
        throw new QuotaError(
          'invalid-options',
          "id must be a key's id, such as key_0123456789abcdef, and not its secret",
        );
      const [key] = await within(READ_MS, 'read', settings.store.keys.find([id]));
      return key !== undefined && remove(key, options, context);
    },
    async callerOfKey(text) {
      checkOpen();
      const secret = typeof text === 'string' ? secretIn(text) : undefined;
      return secret === undefined ? undefined : findCaller(secret, context);
    },
  };
}

/** Returns no promise for a key that this process has met. */
export function findCaller(
  secret: string,
  { settings, now }: KeyContext,
): AgentCaller | undefined | Promise<AgentCaller | undefined> {
  const hash = hashOf(secret);
  const callerOf = (key: KeyRow | undefined): AgentCaller | undefined =>
    key?.hash === hash && isLive(key, now())
      ? // An agent that is named like one of an operator's clients must not spend that operator's quota.
        { user: key.user, tenant: key.tenant, agent: key.agent, operator: null, keyId: key.id }
      : undefined;
  const found = settings.findKey(idOfHash(hash));
  return found instanceof Promise ? found.then(callerOf) : callerOf(found);
}

/** Deletes the keys of an agent that is being revoked. An administrator reaches only those of their own tenant. */
export async function deleteKeysOf(
  grant: Grant,
  options: ChangeOptions | undefined,
  context: KeyContext,
  isByAdministrator = false,
): Promise<void> {
  for (const key of await keysOf(grant, context)) {
    if (key.agent === grant.agent && !(isByAdministrator && key.tenant !== grant.tenant))
      await remove(key, options, context);
  }
}

/** The keys whose calls are subject to the choices that are made in this account. */
async function keysOf(account: User, { settings, now }: KeyContext): Promise<KeyRow[]> {
  const { user, tenant } = canonicalUser(account);
  const keys = await within(READ_MS, 'read', settings.store.keys.of(user));
  return rowsSeenIn(tenant, keys).filter((key) => isLive(key, now()));
}

async function remove(key: KeyRow, options: ChangeOptions | undefined, context: KeyContext): Promise<boolean> {
  const { settings, now } = context;
  const { id, user, tenant, agent } = key;
  const target = parseSubject({ user, tenant, agent });
  const entry = { action: 'deleteKey', id, target, ...madeBy(options, now()) } as const;
  const wasThere = await within(WRITE_MS, 'saved', settings.store.keys.remove(key, entry));
  settings.keyCache.drop([id]);
  return wasThere;
}

function withoutHash({ id, user, tenant, agent, at, until }: KeyRow): AgentKey {
  return { id, user, ...(tenant !== undefined && { tenant }), agent, at, ...(until !== undefined && { until }) };
}
