import { afterAll, expect, onTestFinished, test } from 'vitest';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/index.ts';
import { startIssuer } from '../support/issuer.ts';

const issuer = await startIssuer();
afterAll(() => issuer.close());

async function identified(options, headers) {
  const quotas = createQuotas({ policy: { user: [{ limit: '$20', resets: 'monthly' }] } });
  onTestFinished(() => quotas.close());
  const errors = [];
  const identify = createIdentifier({ ...options, quotas, onError: ({ message }) => errors.push(message) });
  const { caller } = await identify(new Request('https://api.example.com', { headers }));
  expect((await quotas.charge(caller)).allowed).toBe(true);
  return { day: caller.renewsOn, errors };
}

async function byToken(day, { hook, claims } = {}) {
  const token = await issuer.sign({ sub: 'u1', client_id: 'a1', billing: { day }, ...claims });
  const auth = { ...issuer.auth, claims: { renewsOn: 'billing.day' }, hook };
  return identified(auth, { authorization: `Bearer ${token}` });
}

test.each([
  [15, 15],
  ['31', 31],
  ['05', 5],
  [undefined, undefined],
  [null, undefined],
  ['', undefined],
])('a renewsOn claim of %j is the day %j', async (claim, day) => {
  expect(await byToken(claim)).toEqual({ day, errors: [] });
});

test.each([0, 32, -1, 1.5, '2027-01-15', '0x10', true, {}])(
  'a renewsOn claim of %j is reported and left out, and locks nobody out',
  async (claim) => {
    expect(await byToken(claim)).toEqual({ day: undefined, errors: [expect.stringContaining('from 1 to 31')] });
  },
);

test('the person and a machine have a renewal day too', async () => {
  expect((await byToken(9, { claims: { client_id: issuer.auth.firstParty[0] } })).day).toBe(9);
  expect((await byToken(9, { claims: { sub: 'a1' } })).day).toBe(9);
});

test("a hook may give the day, and one that gives only an id keeps the claim's", async () => {
  expect((await byToken(9, { hook: () => ({ user: 42, renewsOn: '20' }) })).day).toBe(20);
  expect((await byToken(9, { hook: () => 42 })).day).toBe(9);
});

test('the session URL may give the day', async () => {
  const session = { url: 'https://app.example.com/me', cookies: ['sid'] };
  const fetch = async () => Response.json({ user: 'u1', renewsOn: 28 });
  expect((await identified({ session, fetch }, { cookie: 'sid=1' })).day).toBe(28);
});
