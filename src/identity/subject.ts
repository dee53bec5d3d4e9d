import type { User } from '../policy/caller.ts';
import { isId } from '../policy/values.ts';
import { actorsIn, payerOf } from './actors.ts';
import { accountIn, BadClaims, claimAt, idAt, qualified } from './claims.ts';
import { askHook, type UserHook } from './hook.ts';
import type { Claims, Subject } from './identity.ts';
import type { Issuer } from './issuer.ts';

/** The agent id for credentials that name no agent. All such credentials of one user share a grant. */
export const UNKNOWN_AGENT = '(unknown)';

/** The subject that the verified claims of an access token stand for. */
export async function subjectOf(claims: Claims, issuer: Issuer, hook: UserHook | undefined): Promise<Subject> {
  const { provider, names, prefix } = issuer;
  const id = clientIn(claims, issuer);
  const client = id === undefined ? undefined : { prefix, id };
  const keyThumbprint = idAt(claims, 'cnf.jkt');
  if ((id !== undefined && claims.sub === id) || provider.isMachine?.(claims)) {
    const { user = id && prefix + id, ...rest } = accountIn(claims, issuer, 'sub');
    // A user claim that the config names may hold a user even though the token has no `sub`.
    const named = claims.sub === undefined && names.user !== undefined && claimAt(claims, names.user) !== undefined;
    if (user !== undefined && !named) {
      // An issuer gives no machine the same `sub` as a user, but ids from a hook or another claim could collide.
      const own = hook || (names.user ?? 'sub') !== 'sub' ? `(machine)${user}` : user;
      if (!isId(own)) throw new BadClaims('sub');
      const ids = actorsIn(claims, issuer).map((actor) => actor.id);
      const actors = ids.length > 0 ? ids : undefined;
      return { kind: 'subject', account: { user: own, ...rest }, role: 'machine', actors, client, keyThumbprint };
    }
  }
  const { role, actors } = roleIn(claims, issuer, id);
  const account = await userOf(claims, issuer, names.user ?? provider.user, hook);
  return { kind: 'subject', account, role, actors, client, keyThumbprint };
}

/** The user whom the verified claims of an ID token, or of a session's JWT, name. */
export function signedInUser(
  claims: Claims,
  issuer: Issuer,
  hook: UserHook | undefined,
  claim?: string,
): Promise<User> {
  const { user, idTokenUser = user } = issuer.provider;
  return userOf(claims, issuer, claim ?? issuer.names.user ?? idTokenUser, hook);
}

export function clientIn(claims: Claims, issuer: Issuer): string | undefined {
  const name = issuer.provider.client.find((each) => claimAt(claims, each) !== undefined);
  return name && qualified(issuer, claims[name], name).slice(issuer.prefix.length);
}

export function roleIn(claims: Claims, issuer: Issuer, client: string | undefined): Pick<Subject, 'role' | 'actors'> {
  const { names, firstParty, prefix, provider } = issuer;
  const chain = actorsIn(claims, issuer);
  // Unless `act` names who is calling, the token's other claims do.
  if (claimAt(claims.act, 'sub') === undefined) {
    const named = names.agent === undefined ? undefined : claimAt(claims, names.agent);
    const agent = named === undefined ? client : qualified(issuer, named, names.agent ?? '').slice(prefix.length);
    const isOwn = (id: string | undefined): boolean => id === undefined || firstParty.includes(id);
    const showsSender = agent !== undefined || provider.isSession?.(claims);
    if (showsSender && claims.act === undefined && isOwn(agent) && isOwn(client)) return { role: 'person' };
    chain.push(agent === undefined ? { id: UNKNOWN_AGENT } : { id: prefix + agent, isFirstParty: isOwn(agent) });
  }
  return { role: { agent: payerOf(chain).id }, actors: chain.length > 1 ? chain.map(({ id }) => id) : undefined };
}

async function userOf(claims: Claims, issuer: Issuer, claim: string, hook: UserHook | undefined): Promise<User> {
  const account = accountIn(claims, issuer, claim);
  if (hook) return askHook(hook, claims, { ...account, issuer: issuer.url });
  if (account.user === undefined) throw new BadClaims(claim, 'is missing');
  return { ...account, user: account.user };
}
