import { wallClock } from '../common/time.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type AddressInput, addressReader, addressShape } from './address.ts';
import type { UserHook } from './hook.ts';
import { identifierFrom } from './identifier.ts';
import type { Awaitable, Dependencies, Identity } from './identity.ts';
import { logThrottle } from './log-throttle.ts';
import { type AnyRequest, identityRequestOf } from './request.ts';
import { type AuthInput, authShape, checkAuth, originSchema } from './schema.ts';

export type { HookContext, UserHook } from './hook.ts';
export type { Identity, IdentityRequest } from './identity.ts';

export interface IdentifierOptions extends AuthInput, AddressInput, Partial<Dependencies> {
  readonly quotas: Quotas;
  /** The origin at which callers reach this service. Signatures must be made for that origin. */
  readonly publicUrl?: string | undefined;
  readonly hook?: UserHook | undefined;
}

/** Call this only once for a request, since a signature's nonce or a DPoP proof is good only once. */
export type Identifier = (request: AnyRequest) => Awaitable<Identity>;

const optionsSchema = section({
  ...authShape,
  ...addressShape,
  quotas: quotasSchema<Quotas>(),
  publicUrl: originSchema('https://api.example.com').optional(),
  hook: functionSchema<UserHook>().optional(),
  fetch: functionSchema<Dependencies['fetch']>().optional(),
  now: functionSchema<Dependencies['now']>().optional(),
  onError: functionSchema<Dependencies['onError']>().optional(),
}).superRefine(
  (options, context) => {
    checkAuth(options, context);
    if (options.publicUrl !== undefined || options.quotas.policy.signatureAgents.size === 0) return;
    const message = 'is required when an operator has signatureAgents, since signatures are made for it';
    context.addIssue({ code: 'custom', path: ['publicUrl'], message });
  },
  { when: ({ issues }) => issues.length === 0 },
);

/** Makes a function that says who sent a request, by its token, API key, cookie and signature. */
export function createIdentifier(options: IdentifierOptions): Identifier {
  const checked = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  const { publicUrl: origin, onError = throttledWarner() } = checked;
  const identify = identifierFrom({ ...checked, auth: checked, origin, onError, addressOf: addressReader(checked) });
  return (request) => identify(identityRequestOf(request));
}

/** Emits each warning at most once a minute, since an outage fails many requests with the same message. */
function throttledWarner(): Dependencies['onError'] {
  const isDue = logThrottle(wallClock);
  return ({ message }) => {
    if (isDue(message)) process.emitWarning(message, 'GrantquotaWarning');
  };
}
