import { createHash, randomUUID } from 'node:crypto';
import { calculateJwkThumbprint, exportJWK, generateKeyPair, SignJWT } from 'jose';
import { beforeAll, describe, expect, test } from 'vitest';
import { internalsOf } from '../../src/quotas/internals.ts';
import { startSite } from '../support/gateway.ts';
import { AUDIENCE } from '../support/issuer.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { EVENTUALLY, newPrefix, openProcess } from '../support/shared-stores.ts';
import { agentSigner, directoryOf } from '../support/signer.ts';
import { startTap } from '../support/tap.ts';

const PATH = '/_quota/status';
const ORIGIN = 'https://app.example.com';
const policy = { user: [{ limit: 4, per: '1h' }] };

describe.each([
  ['a proxy', {}],
  ['forward-auth', { forwardAuth: { proxy: 'caddy' }, trustedProxies: ['127.0.0.1'] }],
])('as %s', (_mode, mode) => {
  test('the status is free, uncached, read-only and only for callers with credentials', async () => {
    const { call, used, seen } = await startSite({ ...mode, policy });
    const { status, headers, body } = await call(`${PATH}?fresh=1`);
    expect([status, headers['cache-control'], headers['content-type']]).toEqual([200, 'no-store', 'application/json']);
    expect(JSON.parse(body)).toMatchObject({ state: 'active', remaining: { requests: 2 } });
    expect(await call(PATH, { method: 'HEAD' })).toMatchObject({ status: 200, body: '' });
    expect(await call(PATH, { method: 'POST', body: '{}' })).toMatchObject({
      status: 405,
      headers: { allow: 'GET, HEAD' },
    });
    for (const authorization of ['', 'Bearer nonsense']) {
      const refused = await call(PATH, { headers: { authorization } });
      expect([refused.status, refused.headers['www-authenticate']]).toEqual([401, expect.stringMatching(/^Bearer/)]);
    }
    for (const near of [`${PATH}/`, `${PATH}es`, '/_quota/%73tatus']) expect((await call(near)).status).toBe(404);
    expect([await used(), seen]).toEqual([[0], []]);
  });

  test('a script on a listed origin may ask, and one elsewhere may not', async () => {
    const { gateway, call } = await startSite({ ...mode, cors: { origins: [ORIGIN] } });
    const asks = { 'access-control-request-method': 'GET', 'access-control-request-headers': 'authorization' };
    const preflight = (origin) => fetch(gateway.url + PATH, { method: 'OPTIONS', headers: { origin, ...asks } });
    const { ok, headers } = await preflight(ORIGIN);
    expect([ok, headers.get('access-control-allow-origin'), headers.get('access-control-allow-headers')]).toEqual([
      true,
      ORIGIN,
      'authorization',
    ]);
    expect((await preflight('https://other.example')).headers.has('access-control-allow-origin')).toBe(false);
    expect((await call(PATH, { headers: { origin: ORIGIN } })).headers['access-control-allow-origin']).toBe(ORIGIN);
  });
});

test('a DPoP proof is good for one look at the status', async () => {
  const { issuer, call } = await startSite({ publicUrl: AUDIENCE });
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const token = await issuer.sign({ sub: 'u', client_id: 'a', cnf: { jkt: await calculateJwkThumbprint(publicKey) } });
  const ath = createHash('sha256').update(token).digest('base64url');
  const dpop = await new SignJWT({ htm: 'GET', htu: AUDIENCE + PATH, jti: randomUUID(), ath })
    .setIssuedAt()
    .setProtectedHeader({ alg: 'ES256', typ: 'dpop+jwt', jwk: await exportJWK(publicKey) })
    .sign(privateKey);
  const ask = async () => (await call(PATH, { headers: { authorization: `DPoP ${token}`, dpop } })).status;
  expect([await ask(), await ask()]).toEqual([200, 401]);
});

test("a signed request is told of its operator's pool", async () => {
  const acme = agentSigner('https://acme.example');
  const operators = { acme: { signatureAgents: ['https://acme.example'], limits: [{ limit: 10, per: '1h' }] } };
  const { call } = await startSite(
    { publicUrl: AUDIENCE, policy: { user: [{ limit: 100, per: '1h' }], operators } },
    undefined,
    async (url, init) => (String(url).startsWith('https://acme.example/') ? directoryOf([acme.jwk]) : fetch(url, init)),
  );
  const { body } = await call(PATH, { headers: await acme.sign(AUDIENCE + PATH) });
  expect(JSON.parse(body).shared).toMatchObject([{ scope: 'operator', remaining: 10 }]);
  expect(JSON.parse((await call(PATH)).body).shared).toEqual([]);
});

describe.skipIf(!hasRedis)('on Redis', () => {
  let url: string;
  beforeAll(async () => {
    const server = await startRedis();
    url = server.url;
    return server.stop;
  });

  test('the status follows an agent until it is exhausted and paused, and is a 503 in an outage', async () => {
    const tap = await startTap(url);
    const { call, gateway, bearer } = await startSite({ policy, counters: { url: tap.url, timeout: '20s' } });
    const status = async () => JSON.parse((await call(PATH)).body);
    for (const left of [1, 0]) {
      expect((await call()).headers['x-ratelimit-remaining']).toBe(`${left}`);
      expect((await status()).remaining).toEqual({ requests: left });
    }
    expect((await status()).state).toBe('exhausted');
    await gateway.quotas.pause({ user: 'u1', agent: 'a1' });
    tap.goAway();
    const other = await call(PATH, { headers: { authorization: await bearer('a1', 'u2') } });
    expect([other.status, JSON.parse(other.body).reason]).toEqual([503, 'unavailable']);
    expect((await status()).state).toBe('paused');
    tap.comeBack();
    await expect.poll(() => gateway.quotas.outages.size, EVENTUALLY).toBe(0);
  });

  test('polls within a second of a read send the store nothing', async () => {
    const tap = await startTap(url);
    const clock = { now: Date.now() };
    const shared = { ...policy, service: [{ limit: 100, per: '1h' }] };
    const quotas = openProcess(shared, { url: tap.url, prefix: newPrefix(), now: () => clock.now });
    const bytesOfPolls = async (polls) => {
      const before = tap.bytes;
      for (let poll = 0; poll < polls; poll++) await internalsOf(quotas).status({ user: 'u', agent: `a${poll}` });
      return tap.bytes - before;
    };
    await bytesOfPolls(1);
    expect(await bytesOfPolls(500)).toBe(0);
    clock.now += 1000;
    expect(await bytesOfPolls(1)).toBeGreaterThan(0);
  });
});
