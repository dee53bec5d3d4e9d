import type { Quotas } from '../engine/quotas.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import { type AddressInput, addressReader, addressShape } from './address.ts';
import type { UserHook } from './hook.ts';
import { identifierFrom } from './identifier.ts';
import type { Awaitable, Identity, Surroundings } from './identity.ts';
import { type AnyRequest, identityRequestOf } from './request.ts';
import { type AuthInput, authShape, checkAuth, originSchema } from './schema.ts';
import { onceAMinute } from './sparing.ts';

export type { HookContext, UserHook } from './hook.ts';
export type { Identity, IdentityRequest } from './identity.ts';

export interface IdentifierOptions extends AuthInput, AddressInput, Partial<Surroundings> {
  readonly quotas: Quotas;
  /** Where callers reach this service. Signatures must be made for it. */
  readonly publicUrl?: string | undefined;
  readonly hook?: UserHook | undefined;
}

export type Identifier = (request: AnyRequest) => Awaitable<Identity>;

const optionsSchema = section({
  ...authShape,
  ...addressShape,
  quotas: quotasSchema<Quotas>(),
  publicUrl: originSchema('https://api.example.com').optional(),
  hook: functionSchema<UserHook>().optional(),
  fetch: functionSchema<Surroundings['fetch']>().optional(),
  now: functionSchema<Surroundings['now']>().optional(),
  onError: functionSchema<Surroundings['onError']>().optional(),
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
  const { publicUrl: origin, onError = sparingWarner() } = checked;
  const identify = identifierFrom({ ...checked, auth: checked, origin, onError, addressOf: addressReader(checked) });
  return (request) => identify(identityRequestOf(request));
}

/** An outage fails many requests alike, and one warning a minute tells of them all. */
function sparingWarner(): Surroundings['onError'] {
  const isDue = onceAMinute(Date.now);
  return ({ message }) => {
    if (isDue(message)) process.emitWarning(message, 'GrantquotaWarning');
  };
}
