import { type Answer, problem } from '../../http/message.ts';
import type { NodeRequest } from '../../http/node.ts';
import type { GatewayRequest } from '../server/listen.ts';
import { NOT_A_PATH } from '../server/problems.ts';
import type { ForwardAuthConfig } from './config.ts';

type Request = NodeRequest<GatewayRequest>;

const FORWARDED = ['x-forwarded-method', 'x-forwarded-uri', 'x-forwarded-host'] as const;

/**
 * Where each proxy puts the method, target and host. Only these are read, since a client can forge another proxy's
 * names.
 */
const FIELDS = {
  nginx: ['x-original-method', 'x-original-uri', 'x-original-host'],
  caddy: FORWARDED,
  traefik: FORWARDED,
} as const;

/**
 * Proxies overwrite the identity headers by name, but CGI-style servers also read `Grantquota_User` as one of them. A
 * client's `Grantquota-Payer` is refused too, since a proxy's configuration may not list it.
 */
const LOOKALIKE = /^grantquota(?!-(?:user|tenant|plan|person|machine|agent|operator)$)[\W_]/;

const OWN_HEADER = problem(400, 'Headers named Grantquota-* belong to the gateway. Send the request without them.');
const TWO_CREDENTIALS = problem(400, 'Send one Authorization header.');

/** The request that a check is about, or undefined if the proxy did not say its method and target exactly once. */
export function originalOf(check: Request, proxy: ForwardAuthConfig['proxy']): Request | undefined {
  const [method, target, host] = FIELDS[proxy].map((name) => {
    const values = check.raw.headersDistinct[name];
    return values?.length === 1 ? values[0] : undefined;
  });
  // An HTTP/1.0 request may have no host.
  if (!method || !target) return undefined;
  const header = (name: string): string | undefined => (name === 'host' ? host : check.header(name));
  // The response at hand is the check's. Its end says nothing of the call's, and a pause has nothing to cut.
  return { ...check, method, target, header, response: undefined };
}

export function missingFieldsMessage(proxy: ForwardAuthConfig['proxy']): string {
  return `forwardAuth.proxy is ${proxy}, so a check must have one each of ${FIELDS[proxy].join(', ')}`;
}

/** Refuses what the upstream might read differently from the guard, since forward-auth cannot rewrite a request. */
export function faultOf({ raw, target }: Request): Answer | undefined {
  if (!target.startsWith('/')) return NOT_A_PATH;
  if (Object.keys(raw.headers).some((name) => LOOKALIKE.test(name))) return OWN_HEADER;
  return (raw.headersDistinct.authorization?.length ?? 0) > 1 ? TWO_CREDENTIALS : undefined;
}
