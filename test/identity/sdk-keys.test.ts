import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { credentialHeaders } from '../../src/identity/credentials.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { authSchema } from '../../src/identity/schema.ts';
import { createQuotas } from '../../src/index.ts';
import { startIssuer } from '../support/issuer.ts';

const issuer = await startIssuer();
afterAll(() => issuer.close());

const APP = 'https://app.example.com/';
const introspection = { url: APP, clientId: 'api', clientSecret: 's' };
const tokenFor = (claims = {}) => issuer.sign({ sub: 'u1', client_id: 'a1', ...claims });

/** The application and the introspection endpoint both give `answer`. */
function start(auth = {}, answer = {}) {
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1m' }] } });
  onTestFinished(() => quotas.close());
  const asked = [];
  const identify = createIdentifier({
    ...issuer.auth,
    ...auth,
    quotas,
    async fetch(url, init) {
      if (`${url}` !== APP) return fetch(url, init);
      asked.push(init);
      return Response.json(answer);
    },
  });
  return { asked, who: (headers) => identify(new Request('https://api.example.com', { headers })) };
}

describe.each(['x-api-key', 'x-goog-api-key'])('%s', (name) => {
  test("may carry an issuer's token, which is checked like a bearer token", async () => {
    const { who } = start();
    expect((await who({ [name]: await tokenFor() })).caller).toMatchObject({ user: 'u1', agent: 'a1' });
    for (const claims of [{ aud: 'other' }, { cnf: { jkt: 'key' } }]) {
      expect((await who({ [name]: await tokenFor(claims) })).kind).toBe('invalid');
    }
  });

  test('is passed over, and shown to no issuer, if it holds anything else', async () => {
    const { who, asked } = start({ introspection });
    expect(await who({ [name]: 'our-own-key' })).toEqual({ kind: 'none' });
    expect(await who({ [name]: await tokenFor({ iss: 'https://other.example.com' }) })).toEqual({ kind: 'none' });
    expect(asked).toEqual([]);
  });

  test('may carry an opaque token whose start is configured', async () => {
    const active = { active: true, sub: 'u2', client_id: 'a2', aud: issuer.auth.audience };
    const { who } = start({ introspection: { ...introspection, startsWith: 'oat_' } }, active);
    expect((await who({ [name]: 'oat_1' })).caller).toMatchObject({ user: 'u2', agent: 'a2' });
  });

  test('never overrules another credential', async () => {
    const { who } = start({ session: { url: APP, cookies: ['sid'] } }, { user: 'ann' });
    const key = { [name]: await tokenFor() };
    expect((await who({ ...key, cookie: 'sid=1' })).caller).toMatchObject({ user: 'ann', person: true });
    expect((await who({ ...key, authorization: 'Bearer bad' })).kind).toBe('invalid');
  });
});

test('the headers that may carry credentials include those that the config names', () => {
  const usual = ['authorization', 'dpop', 'x-api-key', 'x-goog-api-key'];
  const headersOf = (auth) => [...credentialHeaders(authSchema.parse(auth))];
  expect(headersOf(issuer.auth)).toEqual(usual);
  const session = { url: APP, cookies: ['sid'], headers: ['Api-Key'] };
  expect(headersOf({ session })).toEqual([...usual, 'api-key', 'cookie']);
});
