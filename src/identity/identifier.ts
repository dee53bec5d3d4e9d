import { wallClock } from '../common/time.ts';
import type { KnownCaller } from '../policy/caller.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { AddressOf } from './address.ts';
import { keyReader } from './agent-keys.ts';
import { callerOf, signedBy } from './caller.ts';
import { caseMismatchReporter } from './case-mismatches.ts';
import { UNREADABLE_DAY } from './claims.ts';
import { credentialReader } from './credentials.ts';
import type { UserHook } from './hook.ts';
import {
  type Awaitable,
  andThen,
  type CredentialResult,
  type Dependencies,
  type Identity,
  type IdentityRequest,
} from './identity.ts';
import { issuersOf } from './issuer.ts';
import { logThrottle } from './log-throttle.ts';
import type { Auth } from './schema.ts';
import { isSigned } from './signatures/headers.ts';
import { signaturesSchema } from './signatures/schema.ts';
import { unverified } from './signatures/verdict.ts';
import { createSignatureVerifier } from './signatures/verifier.ts';

const MAX_REPORTED_PLANS = 100;
const MAX_REPORTED_AGENT_LENGTH = 100;
const BAD_DAY =
  "a user's renewsOn is not a day of the month from 1 to 31, so their budgets keep the day that they have";
const NO_ORIGIN = unverified('No signature is checked unless publicUrl is set.');

interface IdentifierParts extends Partial<Dependencies> {
  readonly auth: Auth;
  readonly quotas: Quotas;
  readonly addressOf: AddressOf;
  /** The origin at which callers reach this service. Without an origin, no signature verifies. */
  readonly origin?: string | undefined;
  readonly hook?: UserHook | undefined;
}

/** Returns no promise for credentials that are in the cache. */
export type Identify = (request: IdentityRequest) => Awaitable<Identity>;

/** The one path from a request to its identity. */
export function identifierFrom(parts: IdentifierParts): Identify {
  const {
    auth,
    quotas,
    addressOf,
    origin,
    hook,
    fetch = globalThis.fetch,
    now = wallClock,
    onError = () => {},
  } = parts;
  const read = credentialReader(auth, { fetch, now, onError, hook, addressOf, quotas, origin });
  const rules = auth.signatures ?? signaturesSchema.parse({});
  const verify = createSignatureVerifier({ rules, quotas, fetch: parts.fetch, now, onError });
  const reportedPlans = new Set<string>();
  const reportCaseMismatches = caseMismatchReporter(issuersOf(auth), onError);
  const isDue = logThrottle(now);

  function reportPlan(plan: string): void {
    if (reportedPlans.has(plan) || reportedPlans.size >= MAX_REPORTED_PLANS) return;
    reportedPlans.add(plan);
    onError(new Error(`the policy has no plan ${JSON.stringify(plan)}, so its users get the default limits`));
  }

  function reportSignature(request: IdentityRequest, detail: string): void {
    if (!isDue(detail)) return;
    const agent = /https?:[!#-:=@-~]*/.exec(request.header('signature-agent') ?? '')?.[0] ?? '';
    const named = JSON.stringify(agent.slice(0, MAX_REPORTED_AGENT_LENGTH));
    onError(new Error(`a signature in the name of ${named} did not verify: ${detail}`));
  }

  async function withSignature(request: IdentityRequest, caller: KnownCaller): Promise<Identity> {
    const signature = origin === undefined ? NO_ORIGIN : await verify(request, origin);
    if ('detail' in signature) reportSignature(request, signature.detail);
    const operator = signature.kind === 'verified' ? signature.operator : null;
    return { kind: 'caller', caller: signedBy(caller, operator, quotas.policy) };
  }

  function identityOf(request: IdentityRequest, result: CredentialResult): Awaitable<Identity> {
    if (result.kind !== 'subject') return result;
    const caller = callerOf(result, quotas.policy);
    if (caller.plan === undefined && result.account.plan !== undefined) reportPlan(result.account.plan);
    if (result.account.renewsOn === UNREADABLE_DAY && isDue(BAD_DAY)) onError(new Error(BAD_DAY));
    reportCaseMismatches(result, quotas.policy);
    // Where the credentials have verified an operator, a signature has nothing to add.
    const hasOperator = !caller.person && caller.operator !== null;
    return hasOperator || !isSigned(request) ? { kind: 'caller', caller } : withSignature(request, caller);
  }

  const byOtherCredentials: Identify = (request) => andThen(read(request), (result) => identityOf(request, result));
  if (!auth.keys) return byOtherCredentials;

  const byKey = keyReader(auth, quotas, onError);
  return (request) => {
    const keyed = byKey(request);
    if (keyed === undefined) return byOtherCredentials(request);
    return andThen(keyed, (identity) =>
      identity.kind === 'caller' && isSigned(request)
        ? withSignature(request, identity.caller as KnownCaller)
        : identity,
    );
  };
}
