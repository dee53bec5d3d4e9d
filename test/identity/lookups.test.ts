import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { addressReader, rangeSchema } from '../../src/identity/address.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

const NOW = 1_800_000_000;
const ISSUER = { issuer: 'https://login.example.com', audience: 'api', firstParty: [] };
const introspection = { url: 'https://login.example.com/introspect', clientId: 'api', clientSecret: 's' };
const session = { url: 'https://app.example.com/me', cookies: ['sid'], headers: ['X-Api-Key'] };
const ACTIVE = { active: true, sub: 'u', client_id: 'a', aud: 'api' };
const ROUTES = {
  tokens: [{ ...ISSUER, introspection }, (id) => ({ authorization: `Bearer ${id}` }), ACTIVE, { active: false }],
  cookies: [{ session }, (id) => ({ cookie: `sid=${id}` }), { user: 'u' }, null],
  keys: [{ session }, (id) => ({ 'x-api-key': id }), { user: 'u' }, null],
};

function setUp(auth, answer) {
  const world = { nowMs: NOW * 1000, asked: [], errors: [], down: false };
  const identify = createIdentifier({
    ...auth,
    quotas: createQuotas({ policy: { user: [{ limit: 10, per: '1m' }], operators: { acme: {} } } }),
    now: () => world.nowMs,
    onError: ({ message }) => world.errors.push(message),
    async fetch(url, { body, headers }) {
      world.asked.push({ url, headers });
      if (world.down) return new Response('secret', { status: 500 });
      return Response.json(answer(`${body} ${JSON.stringify(headers)}`));
    },
  });
  const send = (headers, peer = '192.0.2.1') =>
    identify({ method: 'GET', target: '/', peer, header: (name) => headers[name] });
  return Object.assign(world, { send });
}

describe.each(Object.keys(ROUTES))('%s', (route) => {
  const [auth, headersOf, good, bad] = ROUTES[route];
  const start = () => {
    const world = setUp(auth, (question) => (question.includes('good') ? good : bad));
    return Object.assign(world, { kind: async (id, peer?) => (await world.send(headersOf(id), peer)).kind });
  };
  const many = (count, call) => Promise.all(Array.from({ length: count }, (_, index) => call(index)));

  test('are looked up once for many calls, and again after 30 seconds', async () => {
    const world = start();
    expect(new Set(await many(50, () => world.kind('good')))).toEqual(new Set(['caller']));
    world.nowMs += 29_000;
    await world.kind('good');
    expect(world.asked).toHaveLength(1);
    world.nowMs += 1000;
    await world.kind('good');
    expect(world.asked).toHaveLength(2);
  });

  test('that are good all pass, however many arrive at once from one address', async () => {
    const world = start();
    expect(new Set(await many(500, (index) => world.kind(`good${index}`)))).toEqual(new Set(['caller']));
  });

  /** Sends bad credentials, and lets every look-up that need not wait for the next second finish. */
  async function flood(count, send) {
    vi.useFakeTimers({ toFake: ['setTimeout'] });
    onTestFinished(() => void vi.useRealTimers());
    const kinds = [];
    for (let index = 0; index < count; index++) send(`bad${index}`, index).then((kind) => kinds.push(kind));
    await vi.waitUntil(() => kinds.length + vi.getTimerCount() === count, { interval: 0, timeout: 10_000 });
    return kinds;
  }

  async function passSeconds(world, seconds) {
    for (let second = 0; second < seconds; second++) {
      world.nowMs += 1000;
      await vi.advanceTimersByTimeAsync(1005);
    }
  }

  test('that are good pass at once after ten bad ones from the same proxy', async () => {
    const world = start();
    await flood(10, (id) => world.kind(id));
    expect(await world.kind('good')).toBe('caller');
  });

  test('that are good wait out a burst of bad ones from the same proxy, and pass', async () => {
    const world = start();
    await flood(150, (id) => world.kind(id));
    const kind = world.kind('good');
    await passSeconds(world, 4);
    expect(await kind).toBe('caller');
  });

  test('in a flood from one client of an unlisted proxy keep none of its other clients out', async () => {
    const world = start();
    const from = async (client, id) => (await world.send({ ...headersOf(id), 'x-forwarded-for': client })).kind;
    await flood(1000, (id, index) => from(`10.0.0.${index % 250}, 198.51.100.1`, id));
    expect(await from('198.51.100.2', 'good')).toBe('caller');
  });

  test('in a flood from one address cause few look-ups, and keep nobody else out, whatever it reports', async () => {
    const world = start();
    const forged = async (id, index) => (await world.send({ ...headersOf(id), 'x-forwarded-for': `${index}` })).kind;
    expect(await flood(1000, forged)).toContain('unreachable');
    expect(world.asked.length).toBeLessThanOrEqual(75 + 16);
    expect(await world.kind('good', '192.0.2.2')).toBe('caller');
  });

  test('in a flood from many addresses cause few look-ups, and known ones go on', async () => {
    const world = start();
    await world.kind('good');
    world.nowMs += 60_000;
    const kinds = await flood(1000, (id, index) => world.kind(id, `192.0.2.${index % 250}`));
    expect(world.asked.length).toBeLessThanOrEqual(1 + 100 + 16);
    expect([await world.kind('good'), await world.kind('good2')]).toEqual(['caller', 'unreachable']);
    await passSeconds(world, 5);
    expect(await world.kind('good2')).toBe('caller');
    await expect.poll(() => kinds).toHaveLength(1000);
  });

  test('are unreachable, and not invalid, while nobody answers', async () => {
    const world = Object.assign(start(), { down: true });
    expect([await world.kind('good'), await world.kind('good')]).toEqual(['unreachable', 'unreachable']);
    expect(world.errors).toEqual([expect.stringMatching(/answered 500$/)]);
    Object.assign(world, { down: false, nowMs: world.nowMs + 1000 });
    expect(await world.kind('good')).toBe('caller');
  });
});

test('an opaque token is never remembered past its expiry', async () => {
  const world = setUp({ ...ISSUER, introspection }, () => ({ ...ACTIVE, exp: NOW + 5 }));
  expect((await world.send({ authorization: 'Bearer t' })).kind).toBe('caller');
  world.nowMs += 5000;
  expect((await world.send({ authorization: 'Bearer t' })).kind).toBe('invalid');
});

test.each([{ aud: 'other' }, { aud: undefined }, { iss: 'other' }, { token_type: 'refresh_token' }, { nbf: NOW + 99 }])(
  'an active token with %o is invalid',
  async (claims) => {
    const world = setUp({ ...ISSUER, introspection }, () => ({ ...ACTIVE, ...claims }));
    expect((await world.send({ authorization: 'Bearer t' })).kind).toBe('invalid');
  },
);

test('a bearer key goes to the application and an opaque token to its issuer, and never to both', async () => {
  const keys = { ...ISSUER, session: { ...session, headers: ['authorization'] } };
  expect(() => setUp({ ...keys, introspection }, () => null)).toThrow('introspection.startsWith');
  const world = setUp({ ...keys, introspection: { ...introspection, startsWith: 'oat_' } }, () => ({ active: false }));
  for (const token of ['oat_1', 'sk_1']) await world.send({ authorization: `Bearer ${token}` });
  expect(world.asked.map(({ url }) => url)).toEqual([introspection.url, session.url]);
});

test('a bad bearer token decides, even beside a good key in another header', async () => {
  const world = setUp({ ...ISSUER, session }, () => ({ user: 'u', person: true }));
  expect((await world.send({ authorization: 'Bearer bad', 'x-api-key': 'k' })).kind).toBe('invalid');
});

test.each([
  [{ cookie: 'ad=1; sid=a%20b' }, { user: 7 }, { user: '7', person: true }],
  [{ cookie: 'sid=a%20b' }, { user: 'u', agent: 'a', operator: 'acme' }, { user: 'u', agent: 'a', operator: 'acme' }],
  [{ cookie: 'sid=a%20b' }, { user: 'u', operator: 'acme' }, { user: 'u', agent: '(unknown)', operator: 'acme' }],
  [{ cookie: 'sid=1', 'x-api-key': 'k' }, { user: 'u' }, { user: 'u', agent: '(unknown)', operator: null }],
  [{ 'x-api-key': 'k' }, { user: 'u', person: true, tenant: 't' }, { user: 'u', person: true, tenant: 't' }],
  [{ 'x-api-key': 'k' }, { user: 'm', machine: true }, { user: 'm', machine: true, operator: null }],
])('with %j, the answer %j is %j', async (headers, answer, caller) => {
  const world = setUp({ session }, () => answer);
  expect((await world.send(headers)).caller).toEqual(caller);
  const sent = headers['x-api-key'] ? { 'x-api-key': 'k' } : { cookie: 'sid=a%20b' };
  expect(world.asked[0].headers).toEqual({ accept: 'application/json', ...sent });
});

test.each([
  ['::ffff:192.0.2.1', undefined, '192.0.2.1'],
  ['::ffff:c000:201', undefined, '192.0.2.1'],
  ['192.0.2.1', '198.51.100.1', '192.0.2.1'],
  ['::ffff:10.0.0.1', '198.51.100.1, ::FFFF:192.0.2.1, 10.0.0.2', '192.0.2.1'],
  ['10.0.0.1', '192.0.2.1:5000', '192.0.2.1'],
  ['10.0.0.1', '192.0.2.1, unknown', '10.0.0.1'],
  ['10.0.0.1', '[2001:DB8:0:1ff::9]:443', '2001:db8:0:100::/56'],
  ['2001:db8:0:101:0:0:0:1%eth0', undefined, '2001:db8:0:100::/56'],
])('a request from %s, forwarded for %s, has the address %s', (peer, forwarded, address) => {
  const addressOf = addressReader({ trustedProxies: [rangeSchema.parse('10.0.0.0/8')] });
  expect(addressOf({ peer, header: () => forwarded })).toBe(address);
});
