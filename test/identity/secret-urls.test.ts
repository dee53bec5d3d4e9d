import { inspect } from 'node:util';
import { UnsecuredJWT } from 'jose';
import { describe, expect, test } from 'vitest';
import { describeConfig } from '../../src/cli/check.ts';
import { parseConfig } from '../../src/config/load.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

const SECRET = 'hunter2';
const PLAIN = 'https://login.example.com/ask';
const url = `${PLAIN}?v=1&key=${SECRET}`;
const ISSUER = { issuer: 'https://login.example.com', audience: 'api', firstParty: [] };
const CLIENT = { clientId: 'api', clientSecret: 's' };

/** The keys are fetched before the signature is looked at. */
function tokenOf(iss: string): string {
  const [, payload] = new UnsecuredJWT({ iss }).encode().split('.');
  return `${Buffer.from('{"alg":"RS256"}').toString('base64url')}.${payload}.AAAA`;
}

const PLACES = {
  'session.url': [{ session: { url, headers: ['authorization'] } }, 'opaque'],
  'introspection.url': [{ ...ISSUER, introspection: { ...CLIENT, url } }, 'opaque'],
  jwks: [{ ...ISSUER, jwks: url }, tokenOf(ISSUER.issuer)],
  'issuer, with a JWT': [{ ...ISSUER, issuer: url }, tokenOf(url)],
  'issuer, with an opaque token': [{ ...ISSUER, issuer: url, introspection: CLIENT }, 'opaque'],
};

const FAILURES = {
  'answers 500': () => new Response(null, { status: 500 }),
  'answers with HTML': () => new Response('<html>'),
  'sends too much': () => new Response(' '.repeat(2 ** 21)),
  'cannot be reached, and fetch quotes the URL': (asked) => {
    const cause = new Error(`no route to (${asked})`);
    throw Object.assign(new TypeError('fetch failed', { cause }), { path: asked });
  },
};

describe.each(Object.keys(PLACES))('a key in the query of %s', (place) => {
  test.for(Object.keys(FAILURES))('is in no part of the error when the server %s', async (failure) => {
    const [auth, token] = PLACES[place];
    const errors = [];
    const identify = createIdentifier({
      ...auth,
      quotas: createQuotas({ policy: { user: [{ limit: 10, per: '1m' }] } }),
      fetch: async (asked) => FAILURES[failure](asked),
      onError: (error) => errors.push(error),
    });
    const { kind } = await identify(new Request(PLAIN, { headers: { authorization: `Bearer ${token}` } }));
    expect([kind, errors[0].message]).toEqual(['unreachable', expect.stringContaining(PLAIN)]);
    expect(inspect(errors, { depth: null })).not.toContain(SECRET);
  });
});

describe('check', () => {
  const check = (line: string) => {
    const rest = `upstream: http://127.0.0.1:3000\npolicy: { user: [{ limit: 1, per: 1m }] }\nauth: ${JSON.stringify(ISSUER)}`;
    return describeConfig(parseConfig(`${rest}\n${line}`, 'quotas.yaml'));
  };

  test.for([`counters: { url:redis://ann:${SECRET}@cache }`, `account: { signInUrl:${url} }`])(
    'hides the secret of a URL that a missing space has made a key: %s',
    (line) => {
      expect(() => check(line)).toThrow('needs a colon and a space');
      expect(() => check(line)).not.toThrow(SECRET);
    },
  );

  test('shows accountUrl without its query, and refuses one with a password', () => {
    expect(check(`accountUrl: ${url}`)).toContain(`link to ${PLAIN}`);
    expect(check(`accountUrl: ${url}`)).not.toContain(SECRET);
    expect(() => check(`accountUrl: https://ann:${SECRET}@example.com/`)).toThrow('no user or password');
  });
});
