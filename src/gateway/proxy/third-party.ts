import * as z from 'zod';
import { hopByHop } from './hop-by-hop.ts';

const HEADERS_RULE = `must map header names to values, such as { authorization: "Bearer \${OPENAI_API_KEY}" }`;
const VALUE_RULE = 'must be one line of ASCII text; put a number or a date in quotes';
const BRACES_RULE = `has a variable with no braces, which is not filled in; write it as \${NAME}`;

const nameSchema = z
  .string()
  .regex(/^[\w!#$%&'*+.^`|~-]+$/, 'must be the name of a header, with no space or colon')
  .toLowerCase()
  .refine(
    (name) => !hopByHop(undefined).has(name) && !/^(host|expect|(accept|content)-encoding|content-length)$/.test(name),
    'is a header that the gateway sets itself; remove it',
  );

/** Headers for every request to the upstream, such as its key. Setting them marks the upstream as a third party. */
export const upstreamHeadersSchema = z.record(
  nameSchema,
  z
    .string({ error: VALUE_RULE })
    .trim()
    .regex(/^[ -~]+$/, VALUE_RULE)
    .refine((value) => !/(^|\s)\$[A-Z_][A-Z\d_]*$/.test(value), BRACES_RULE),
  { error: HEADERS_RULE },
);

/** The only request headers that a third party gets. Any other may be a credential, or say who the caller is. */
const FORWARDED_FIELDS = new RegExp(
  `^(${[
    // What is sent, and what is wanted back.
    /accept(-.+)?|content-.+|(repr-)?digest|range|if-.+|cache-control|last-event-id|idempotency-key/,
    // The software on the way.
    /host|via|user-agent|x-stainless-.+|x-goog-api-client|x-(client-)?request-id/,
    // Versions and features of the API.
    /.+-(version|beta)|mcp-.+|sec-websocket-.+|x-goog-upload-.+/,
    // Calls from browsers.
    /origin|access-control-request-.+|anthropic-dangerous-direct-browser-access/,
  ]
    .map(({ source }) => source)
    .join('|')})$`,
);

/** The response to a TRACE repeats the request, key and all. An OPTIONS may be a preflight, whose caller is unknown. */
const METHODS_WITHOUT_KEY = new Set(['TRACE', 'OPTIONS']);

/** The names of response headers that describe the account behind the key. A client would take its limits for ours. */
export const ACCOUNT_FIELDS = /ratelimit|^(set-cookie|alt-svc|openai-(organization|project)|anthropic-\w+-id)$/;

/**
 * Makes a function that prepares a flat list of request fields for a third party: it drops what is private to the
 * caller, and puts in `added`. `credentialNames` are the headers by which this gateway identifies callers.
 */
export function thirdPartyFields(
  added: Readonly<Record<string, string>>,
  credentialNames: Iterable<string>,
): (fields: readonly string[], method: string) => string[] {
  const replaced = new Set([...Object.keys(added), ...credentialNames]);
  const addedFields = Object.entries(added).flat();
  return (fields, method) => {
    const kept = METHODS_WITHOUT_KEY.has(method) ? [] : [...addedFields];
    for (let at = 0; at < fields.length; at += 2) {
      const name = fields[at] as string;
      if (!replaced.has(name) && FORWARDED_FIELDS.test(name)) kept.push(name, fields[at + 1] as string);
    }
    return kept;
  };
}
