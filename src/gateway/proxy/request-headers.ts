import type { IncomingHttpHeaders } from 'node:http';
import { actingAgentOf, type Caller, type KnownCaller } from '../../policy/caller.ts';
import { withoutOwnCookies } from '../cookies/own.ts';
import type { Peer } from '../server/peer.ts';
import { hopByHop } from './hop-by-hop.ts';

/** CGI-style servers read `_` and `.` in a name as `-`, so every separator counts as one here. */
const GATEWAY_FIELDS = /^(?:grantquota[\W_]|x[\W_]forwarded[\W_]|x[\W_]real[\W_]ip$|forwarded$|host$|expect$|via$)/;

/** What a trusted proxy may say beside the three `X-Forwarded-*` fields that the gateway sets. */
const RELAYED = /^(?:x-forwarded-(?!(?:for|host|proto)$)[a-z\d-]+|x-real-ip)$/;

/** How a request came to the gateway, and whether it goes on with the same `Host`. */
interface Hop {
  readonly peer: Peer;
  readonly httpVersion: string;
  readonly preserveHost: boolean;
}

/**
 * The fields to send upstream, as a flat list of names and values. They come from Node's parsed headers, where only
 * the first `Authorization` or `Host` survives, so the upstream sees exactly what the gateway judged.
 */
export function requestHeaders(headers: IncomingHttpHeaders, hop: Hop, caller: Caller | undefined): string[] {
  const { peer, httpVersion, preserveHost } = hop;
  const fields: string[] = [];
  // Without one, undici sends the upstream's own.
  if (preserveHost && headers.host !== undefined) fields.push('host', headers.host);
  const local = hopByHop(headers.connection);
  for (const name in headers) {
    if (local.has(name) || (GATEWAY_FIELDS.test(name) && !(peer.trusted && RELAYED.test(name)))) continue;
    const value = name === 'cookie' ? withoutOwnCookies(String(headers[name])) : String(headers[name]);
    if (value || name !== 'cookie') fields.push(name, value);
  }
  // RFC 9110, 7.6.3.
  const earlierHops = headers.via && !local.has('via') ? `${headers.via}, ` : '';
  fields.push('via', `${earlierHops}${httpVersion} grantquota`);
  addForwarding(fields, headers, peer);
  if (caller?.user !== undefined) addCaller((name, value) => fields.push(name, value), caller);
  return fields;
}

/** A request's headers as they apply to its body once read. */
export function decodedHeaders(headers: IncomingHttpHeaders, body: Buffer | null): IncomingHttpHeaders {
  // Most bodies go on just as they came.
  if (body && headers['content-length'] === String(body.length) && !('content-encoding' in headers)) return headers;
  const { 'content-length': _length, 'content-encoding': coding, ...rest } = headers;
  if (coding !== undefined) for (const name of ['content-digest', 'repr-digest', 'digest']) delete rest[name];
  return body ? { ...rest, 'content-length': String(body.length) } : rest;
}

function addForwarding(fields: string[], headers: IncomingHttpHeaders, { address, trusted }: Peer): void {
  const believed: IncomingHttpHeaders = trusted ? headers : {};
  const chain = believed['x-forwarded-for'];
  const host = believed['x-forwarded-host'] ?? headers.host;
  fields.push('x-forwarded-for', chain ? `${chain}, ${address}` : address);
  fields.push('x-forwarded-proto', String(believed['x-forwarded-proto'] ?? 'http'));
  if (host !== undefined) fields.push('x-forwarded-host', String(host));
  if (believed.forwarded) {
    fields.push('forwarded', `${believed.forwarded}, for=${address.includes(':') ? `"[${address}]"` : address}`);
  }
}

/** Tells the upstream who is calling. It may grant access by that, so an earlier actor that pays is named apart. */
export function addCaller(add: (name: string, value: string) => void, caller: KnownCaller): void {
  add('grantquota-user', encodeId(caller.user));
  if (caller.tenant !== undefined) add('grantquota-tenant', encodeId(caller.tenant));
  if (caller.plan !== undefined) add('grantquota-plan', encodeId(caller.plan));
  if (caller.person) add('grantquota-person', 'true');
  else if (caller.machine) add('grantquota-machine', 'true');
  else {
    const acting = actingAgentOf(caller);
    add('grantquota-agent', encodeId(acting));
    if (acting !== caller.agent) add('grantquota-payer', encodeId(caller.agent));
  }
  if (!caller.person && caller.operator) add('grantquota-operator', encodeId(caller.operator));
}

/** Percent-encodes all but visible ASCII, and `%`, `+` and `,`, which decoders and list parsers give a meaning. */
function encodeId(id: string): string {
  return id.replace(/[^!-~]|[%+,]/gu, encodeURIComponent);
}

/** A flat list of names and values, less the fields whose names match. */
export function withoutFields(fields: readonly string[], names: RegExp): string[] {
  return fields.filter((_, at) => !names.test(fields[at - (at % 2)] ?? ''));
}
