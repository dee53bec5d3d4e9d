import { LRUCache } from 'lru-cache';
import { anyCaseFinder, canonicalUserId } from '../policy/letter-case.ts';
import type { Policy } from '../policy/policy.ts';
import type { Subject } from './identity.ts';
import type { Issuer } from './issuer.ts';

const MAX_REPORTS = 100;
const MAX_SEEN = 20_000;

/**
 * Reports, once each, ids that differ from a known id in letter case alone. They stay distinct, since whoever registers
 * the client `Web-App` must not pass for `web-app`. But the cause is usually a slip, which changes callers' limits.
 */
export function caseMismatchReporter(
  issuers: readonly Issuer[],
  onError: (error: Error) => void,
): (subject: Subject, policy: Policy) => void {
  const firstParty = issuers.flatMap(({ prefix, firstParty }) => firstParty.map((id) => prefix + id));
  const firstSpellings = new LRUCache<string, string>({ max: MAX_SEEN });
  const reported = new Set<string>();
  let current: { policy: Policy; listed: ReturnType<typeof anyCaseFinder>; checked: WeakSet<Subject> } | undefined;

  function compare(kind: string, id: string, known: string | undefined, result: string): void {
    if (known === undefined || known === id || reported.has(kind + id) || reported.size >= MAX_REPORTS) return;
    reported.add(kind + id);
    const [given, other] = [id, known].map((text) => JSON.stringify(text));
    onError(new Error(`the ${kind} ${given} differs from ${other} only in letter case, so ${result}`));
  }

  function compareWithEarlier(kind: string, id: string): void {
    const key = kind + id.toLowerCase();
    if (!firstSpellings.has(key)) firstSpellings.set(key, id);
    compare(kind, id, firstSpellings.get(key), 'the two are counted apart; a hook can give them one id');
  }

  return (subject, policy) => {
    if (current?.policy !== policy) {
      const listed = anyCaseFinder([...firstParty, ...policy.clients.keys(), ...policy.origins.keys()]);
      current = { policy, listed, checked: new WeakSet() };
    }
    // A subject stays cached with its token, so this runs once for each token.
    if (current.checked.has(subject)) return;
    current.checked.add(subject);

    const { client, account, role } = subject;
    const origin = client && /^https:\/\/[^/]+(?=\/)/i.exec(client.id)?.[0];
    const unlisted = "it is not taken as listed; firstParty and operators must spell it as the issuer's tokens do";
    if (client) compare('client', client.prefix + client.id, current.listed(client.prefix + client.id), unlisted);
    if (typeof role === 'object') compare('client', role.agent, current.listed(role.agent), unlisted);
    if (origin) compare('origin', origin, current.listed(origin), unlisted);
    if (role !== 'machine') compareWithEarlier('user', canonicalUserId(account.user));
    if (account.tenant !== undefined) compareWithEarlier('tenant', account.tenant);
  };
}
