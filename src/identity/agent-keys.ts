// How a request carries an agent's key. What a key stands for is in quotas/keys.ts.

import { secretIn } from '../policy/agent-key.ts';
import type { AgentCaller } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type Awaitable, type Identity, type IdentityRequest, invalid, UNKNOWN_KEY, UNREACHABLE } from './identity.ts';
import type { Auth } from './schema.ts';

/** Where the clients of OpenAI, Anthropic, Gemini, Azure OpenAI and OpenAI's Realtime API put an API key. */
const KEY_HEADERS = ['authorization', 'x-api-key', 'x-goog-api-key', 'api-key', 'sec-websocket-protocol'];
/** Gemini also takes it in the query. */
const KEY_PARAMETER = /[?&](?:api-)?key=([^&]*)/;
const TOKEN_SCHEME = /^(?:bearer|dpop)\s/i;

const AMBIGUOUS = invalid('The request has both a key and another credential. Send only one of them.');

/** Makes a function that gives the identity of a request with a key, and nothing for any other request. */
export function keyReader(
  { session }: Auth,
  quotas: Quotas,
  onError: (error: Error) => void,
): (request: IdentityRequest) => Awaitable<Identity> | undefined {
  const { callerOfKey } = internalsOf(quotas);
  const applicationHeaders = session?.headers ?? [];
  const headers = [...new Set([...KEY_HEADERS, ...applicationHeaders])];

  function secretOf(request: IdentityRequest): string | undefined {
    for (const name of headers) {
      const secret = secretIn(request.header(name));
      if (secret !== undefined) return secret;
    }
    return secretIn(KEY_PARAMETER.exec(request.target)?.[1]);
  }

  /** The application would act on that credential, so a paused agent could have its calls charged to a key. */
  function hasOtherCredential(request: IdentityRequest): boolean {
    const isOther = (value: string | undefined): boolean => !!value && secretIn(value) === undefined;
    const authorization = request.header('authorization') ?? '';
    if (TOKEN_SCHEME.test(authorization) && isOther(authorization)) return true;
    return applicationHeaders.some((name) => isOther(request.header(name)));
  }

  function failed(error: Error): Identity {
    onError(error);
    return UNREACHABLE;
  }

  return (request) => {
    const secret = secretOf(request);
    if (secret === undefined) return undefined;
    if (hasOtherCredential(request)) return AMBIGUOUS;
    const found = callerOfKey(secret);
    return found instanceof Promise ? found.then(identityOf, failed) : identityOf(found);
  };
}

function identityOf(caller: AgentCaller | undefined): Identity {
  return caller ? { kind: 'caller', caller } : UNKNOWN_KEY;
}
