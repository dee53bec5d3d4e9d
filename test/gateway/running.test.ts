import { once } from 'node:events';
import { copyFileSync, writeFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { pino } from 'pino';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { listen } from '../../src/cli/demo/listen.ts';
import { loadConfig } from '../../src/config/load.ts';
import { openStores } from '../../src/gateway/stores.ts';
import { scratchFolder } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { freePort } from '../support/server.ts';
import { makeCertificates } from '../support/tls.ts';

const limit = (size, more = {}) => ({ policy: { user: [{ limit: size, per: '1h' }], ...more } });
const parsed = (logs) => logs.map((line) => JSON.parse(line));
const logger = pino({ enabled: false });
const secret = 's'.repeat(32);

describe('shadow mode', () => {
  test("a live site's unauthenticated calls pass with no caller, forged or not", async () => {
    const { call, seen, logs, metrics } = await startSite(limit(2, { shadow: true }));
    for (const authorization of ['', 'Bearer the-sites-own', 'Basic YTpi']) {
      const headers = { authorization, 'grantquota-user': 'root', GRANTQUOTA_PERSON: 'true' };
      expect(await call('/', { method: 'POST', headers, body: 'hi' })).toMatchObject({ status: 200, body: 'hi' });
      expect(seen.at(-1).headers.authorization).toBe(authorization);
      expect(Object.keys(seen.at(-1).headers).join()).not.toMatch(/grantquota/);
    }
    expect(await metrics()).toContain('grantquota_shadow_answers_total{status="401"} 3');
    expect(parsed(logs)).toMatchObject([{ msg: 'a request would have been turned away', status: 401 }]);
  });

  test('calls over a limit are counted and logged, and refused once a reload ends the shadow', async () => {
    const { call, logs, metrics, reload } = await startSite(limit(2, { shadow: true }));
    for (let n = 0; n < 4; n++) expect((await call()).status).toBe(200);
    expect(await metrics()).toMatch(/^grantquota_shadow_refusals_total\{caller="agent".* 3$/m);
    expect(parsed(logs)).toMatchObject([{ msg: 'a call would have been refused', user: 'u1', agent: 'a1' }]);
    await reload(limit(2));
    expect((await call()).status).toBe(429);
  });
});

describe('a reload', () => {
  test("keeps use, the connection and the issuer's keys", async () => {
    const { call, open, reload, used, issuer } = await startSite(limit(2));
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    expect([(await call('/', { agent })).status, (await call('/', { agent })).status]).toEqual([200, 429]);
    issuer.down = true;
    expect(await reload(limit(10))).toBe(true);
    const request = open('/', { agent }).end();
    const [{ statusCode }] = await once(request, 'response');
    expect([statusCode, request.reusedSocket, await used()]).toEqual([200, true, [2]]);
  });

  test('of auth applies to tokens that were cached', async () => {
    const { call, reload, issuer } = await startSite();
    expect((await call()).status).toBe(200);
    await reload({ auth: { ...issuer.auth, audience: 'another' } });
    expect((await call()).status).toBe(401);
  });

  test('of the upstream lets a stream from the old one finish', async () => {
    let held;
    const { call, stream, reload } = await startSite({}, (_, response) => {
      held = response;
      response.write('old ');
    });
    const next = await listen((_, response) => response.end('new'));
    onTestFinished(next.close);
    const response = await stream();
    await reload({ upstream: next.url });
    expect((await call()).body).toBe('new');
    held.end('stream');
    expect(await text(response)).toBe('old stream');
  });

  test.for([
    [{ listen: '127.0.0.1:1', timeouts: { upload: '1m' } }, 'listen, timeouts.upload needs a restart'],
    [{ auth: { session: { url: 'http://127.0.0.1:1', cookies: ['sid'] }, hook: '/no/hook.js' } }, 'auth.hook'],
  ])('with %j applies none of the file, and says why', async ([changes, reason]) => {
    const { call, reload, logs, metrics } = await startSite(limit(2));
    expect(await reload({ ...limit(100), ...changes })).toBe(false);
    expect(parsed(logs)).toMatchObject([{ reason: expect.stringContaining(reason) }]);
    expect([(await call()).status, (await call()).status]).toEqual([200, 429]);
    expect(await metrics()).toMatch(/reloads_total\{outcome="rejected"\} 1$.*^grantquota_config_current 0$/ms);
    await reload();
    expect(await metrics()).toMatch(/^grantquota_config_current 1$/m);
  });
});

describe('the admin address', () => {
  const charge = ({ gateway }, token) =>
    fetch(`${gateway.adminUrl}/v1/charge`, {
      method: 'POST',
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: new Blob([JSON.stringify({ caller: { user: 'u1', agent: 'a1' } })]).stream(),
      duplex: 'half',
    });

  test('is on loopback by default, for a second gateway too, and has no decision API', async () => {
    const sites = [await startSite({ admin: undefined }), await startSite({ admin: undefined })];
    for (const site of sites) {
      expect(site.gateway.adminUrl).toMatch(/^http:\/\/127\.0\.0\.1:/);
      expect(await site.metrics()).toContain('grantquota_settings_up 1');
      expect((await charge(site, secret)).status).toBe(404);
    }
  });

  test('with a secret, charges the same quotas as the proxy', async () => {
    const site = await startSite({ admin: { listen: '127.0.0.1:0', secret } });
    expect([(await charge(site, 'wrong')).status, (await charge(site, secret)).status]).toEqual([401, 200]);
    expect(await site.used()).toEqual([1]);
  });

  test('fails the start if its named port is in use', async () => {
    const { port } = await startSite();
    await expect(startSite({ admin: { listen: `127.0.0.1:${port}` } })).rejects.toThrow(/^admin.listen: .*in use/);
  });
});

test("a runaway is one line at first, and hides no other caller's", async () => {
  const { call, bearer, logs } = await startSite(limit(2));
  const headers = { authorization: await bearer('a1', 'u2') };
  for (let n = 0; n < 15; n++) await call();
  for (let n = 0; n < 2; n++) await call('/', { headers });
  expect(parsed(logs)).toMatchObject(['u1', 'u2'].map((user) => ({ msg: 'a call was refused', user, limit: '1h' })));
});

test('every upstream failure is counted', async () => {
  const { call, metrics } = await startSite({}, (request) => request.socket.destroy());
  for (let n = 0; n < 3; n++) await call();
  expect(await metrics()).toContain('grantquota_upstream_failures_total{kind="error"} 3');
});

test.skipIf(!hasRedis)('a Redis outage is one line at each end, and shows in the metrics', async () => {
  let redis = await startRedis();
  // Registered first so that it runs last: the gateway needs Redis to store the outage's calls when it closes.
  onTestFinished(() => redis.stop());
  const { call, logs, metrics } = await startSite({ counters: { url: redis.url, timeout: '5s' } });
  await redis.stop();
  for (let n = 0; n < 5; n++) expect((await call()).status).toBe(200);
  expect(await metrics()).toMatch(/^grantquota_fallback_active 1$/m);
  redis = await startRedis({ port: redis.port });
  await vi.waitFor(async () => expect(await metrics()).toMatch(/^grantquota_fallback_active 0$/m), 20_000);
  expect(await metrics()).toMatch(/^grantquota_fallbacks_total 1$/m);
  expect(parsed(logs).map(({ msg }) => msg)).toEqual([expect.stringContaining('Redis is away'), 'Redis is back']);
});

test("quotas opened without embedded counters share a running gateway's database", async () => {
  const settings = join(scratchFolder(), 'quotas.db');
  const { call } = await startSite({ settings });
  const { quotas } = await openStores({ ...limit(2), counters: 'embedded', settings }, { logger, isGateway: false });
  await quotas.ready();
  await quotas.pause({ user: 'u1', agent: 'a1' });
  await quotas.close();
  await vi.waitFor(async () => expect((await call()).status).toBe(403), 10_000);
});

test.skipIf(!hasRedis)("Redis's TLS files are found beside the config file", async () => {
  const [{ files, remove }, port, folder] = [makeCertificates(), await freePort(), scratchFolder()];
  onTestFinished(remove);
  const args = ['--tls-port', `${port}`, '--tls-ca-cert-file', files.ca, '--tls-cert-file', files.cert];
  onTestFinished((await startRedis({ args: [...args, '--tls-key-file', files.key] })).stop);
  writeFileSync(
    join(folder, 'a.yaml'),
    `upstream: http://127.0.0.1:3000
auth: { issuer: https://login.example.com/, audience: api, firstParty: [] }
policy: { user: [{ limit: 2, per: 1h }] }
settings: memory
counters: { url: "rediss://127.0.0.1:${port}", onOutage: deny, timeout: 5s, tls: { ca: ca, cert: cert, key: key } }`,
  );
  const open = async () =>
    (await openStores(await loadConfig(join(folder, 'a.yaml')), { logger, isGateway: true })).quotas;
  await expect(open()).rejects.toThrow(/^counters.tls.\w+: cannot read /);
  for (const [name, file] of Object.entries(files)) copyFileSync(file, join(folder, name));
  const quotas = await open();
  onTestFinished(() => quotas.close());
  expect(await quotas.charge({ user: 'u1', person: true })).toMatchObject({ allowed: true, remaining: 1 });
});
