import { text } from 'node:stream/consumers';
import { loadConfig } from '../config/load.ts';
import { loadHook } from '../gateway/load-hook.ts';
import { addressReader } from '../identity/address.ts';
import { callerOf } from '../identity/caller.ts';
import { NEEDS_PROOF } from '../identity/dpop.ts';
import { identifierFrom } from '../identity/identifier.ts';
import type { Identity } from '../identity/identity.ts';
import { UNKNOWN_AGENT } from '../identity/subject.ts';
import { bearerTokens } from '../identity/tokens.ts';
import { secretIn } from '../policy/agent-key.ts';
import type { KnownCaller } from '../policy/caller.ts';
import { operatorOfCaller } from '../policy/delegation.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import { compilePolicy, type Policy, planOf, tenantOf } from '../policy/policy.ts';
import type { PolicyInput } from '../policy/schema.ts';
import { createQuotas } from '../quotas/create-quotas.ts';
import { describeLimits, describePlan } from './check.ts';
import { withBackend } from './support/backends.ts';
import { printable, table } from './terminal.ts';

interface WhoamiOptions {
  readonly config: string;
  /** If the input is not a bearer token, the name of the header that would carry it. */
  readonly header?: string | undefined;
}

interface Verdict {
  readonly accepted: boolean;
  readonly report: string;
}

/**
 * Reports which caller the gateway would take the token on standard input for, or why it would refuse the token.
 * Nothing is charged, and a store is opened only for a key.
 */
export async function whoami(options: WhoamiOptions): Promise<Verdict> {
  const config = await loadConfig(options.config);
  if (!config.listen)
    return { accepted: false, report: `${options.config} has no auth: it serves only the decision API.` };
  const hook = await loadHook(config.auth.hook);
  if (process.stdin.isTTY) console.error('Paste the token, then press Enter and Ctrl-D.');
  const input = (await text(process.stdin)).trim();
  if (!input) return { accepted: false, report: 'Standard input is empty; pipe a token into this command.' };
  const token = tokenIn(input);
  if (config.auth.keys && secretIn(token)) return verdictOnKey(token, options, config.policy);
  const [name, value] = options.header ? [options.header.toLowerCase(), input] : ['authorization', `Bearer ${token}`];

  const notes: string[] = [];
  const quotas = createQuotas({ policy: config.policy });
  const onError = ({ message }: Error): void => void notes.push(`Note: ${message}`);
  const parts = { auth: config.auth, quotas, hook, onError, addressOf: addressReader(config), fetch, now: Date.now };
  const request = { method: 'GET', target: '/', header: (asked: string) => (asked === name ? value : undefined) };
  let identity = await identifierFrom(parts)(request);
  if (identity === NEEDS_PROOF && !options.header) {
    // Only the token's client can make a proof, so the token is read without one.
    const found = await bearerTokens(config.auth, parts)(token, request);
    identity = found.kind === 'subject' ? { kind: 'caller', caller: callerOf(found, quotas.policy) } : found;
    notes.push('Note: The token is bound to a key, so calls must send it with the DPoP scheme and a proof.');
  }
  await quotas.close();
  const hint = options.header ? undefined : hintFor(identity);
  if (hint) notes.push(`Note: ${hint}`);

  if (identity.kind !== 'caller') {
    const reason =
      identity.kind === 'unreachable'
        ? '503: it cannot be checked at the moment.'
        : `401: ${identity.detail ?? 'It names nobody.'}`;
    return { accepted: false, report: reportOf([`Refused with ${reason}`], notes) };
  }
  const { accepted, lines } = describeCaller(identity.caller as KnownCaller, quotas.policy);
  return { accepted, report: reportOf(lines, notes) };
}

async function verdictOnKey(secret: string, { config }: WhoamiOptions, policy: PolicyInput): Promise<Verdict> {
  const { id, caller } = await withBackend(config, (backend) => backend('caller-of-key', { secret }));
  if (!caller) return { accepted: false, report: 'Refused with 401: The API key is not known.' };
  const { accepted, lines } = describeCaller({ ...caller, keyId: id }, compilePolicy(policy));
  return { accepted, report: reportOf(lines, []) };
}

/** A note may be an error's message of several lines. A line break anywhere else came from the token. */
function reportOf(lines: readonly string[], notes: readonly string[]): string {
  return [...lines, ...notes.flatMap((note) => note.split('\n'))].map(printable).join('\n');
}

/** A pasted token may be quoted, wrapped, or follow its header's name or scheme. */
function tokenIn(input: string): string {
  return input.replace(/^["']?(authorization:\s*)?((bearer|dpop)\s+)?|["']$/gi, '').replace(/\s/g, '');
}

function describeCaller(caller: KnownCaller, policy: Policy): { accepted: boolean; lines: string[] } {
  const operator = caller.person ? undefined : operatorOfCaller(policy, caller);
  const plan = planOf(policy, caller.plan);
  const tenant = caller.tenant === undefined ? undefined : tenantOf(policy, caller.tenant);
  const actors = caller.person ? undefined : caller.actors;
  const facts = {
    caller: caller.person ? 'the person' : caller.machine ? 'a machine, which is its own user' : 'an agent',
    user: canonicalUserId(caller.user),
    agent: caller.agent,
    key: caller.agent && caller.keyId,
    chain: actors?.map((id) => (id === caller.agent ? `${id} (pays)` : id)).join(' > '),
    operator: operator && (operator.name ?? 'unverified'),
    tenant: caller.tenant,
    plan: caller.plan ?? 'default',
    renews: caller.renewsOn && `on day ${caller.renewsOn} of the month`,
  };
  const lines = table(Object.entries(facts).flatMap(([key, fact]) => (fact === undefined ? [] : [[key, fact]])));
  if (operator?.denied) {
    const whose = actors ? 'the operator of its client or of an actor' : 'its operator';
    return { accepted: false, lines: [...lines, '', `Refused with 403: ${whose} is denied.`] };
  }

  const agentShare = Math.min(plan.agentShare, operator?.maxShare ?? plan.agentShare);
  const sharedLimits = {
    "Its operator's": operator?.limits,
    "Its tenant's": tenant?.limits,
    "The service's": policy.service,
  };
  lines.push(
    '',
    ...(caller.agent === undefined
      ? [`Its limits: ${describeLimits(plan.limits)}`]
      : describePlan('Its limits, until the user sets its share', { ...plan, agentShare })),
    ...Object.entries(sharedLimits).flatMap(([whose, limits]) =>
      limits?.length ? [`${whose}: ${describeLimits(limits)}`] : [],
    ),
  );
  return { accepted: true, lines };
}

const LIGHTWEIGHT = "For Keycloak's lightweight tokens, set auth.provider to keycloak and add auth.introspection.";

/** Hints, keyed by a refusal's words. Clients are not told these, since only the config's owner can act on them. */
const HINTS: Readonly<Record<string, string>> = {
  'iss claim is not accepted here':
    "auth.issuer, or an issuer under auth.issuers, must equal the token's iss exactly. " +
    'For every tenant of Entra ID, write {tenantid} in place of the tenant.',
  'aud claim is missing': `For Cognito, Clerk or WorkOS, set auth.provider. In Keycloak, add an Audience mapper. ${LIGHTWEIGHT}`,
  'sub claim is missing': `auth.claims.user can name another claim that holds the user's id. ${LIGHTWEIGHT}`,
};

/** The setting to look at, if a token was not taken for the caller that it was meant to be. */
export function hintFor(identity: Identity): string | undefined {
  if (identity.kind === 'invalid') return HINTS[/^The token's (.*)\.$/.exec(identity.detail)?.[1] ?? ''];
  if (identity.kind !== 'caller' || identity.caller.agent !== UNKNOWN_AGENT) return undefined;
  return (
    'Nothing here names a client, so this may be any agent. For a session token of Clerk or WorkOS, set ' +
    "auth.provider. Otherwise name the client's claim in auth.claims.agent, and list your own in auth.firstParty."
  );
}
