import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import express from 'express';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/index.ts';
import { runCli, startCli } from '../support/cli.ts';
import { scratchFolder } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { NO_TOKENS } from '../support/providers/bill.ts';
import { callModel } from '../support/providers/clients.ts';
import { startMeteredSite } from '../support/providers/site.ts';
import { freePort } from '../support/server.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';

const WRITER = { user: 'u1', agent: 'writer' };

async function keyedSite(auth = {}, handler?, config = {}) {
  const site = await startSite(config, handler);
  await site.reload({ auth: { keys: true, ...(auth === 'issuer' ? site.issuer.auth : auth) } });
  const send = (path, headers = {}) => fetch(site.gateway.url + path, { headers });
  return { ...site, send, ...(await site.gateway.quotas.createKey(WRITER)) };
}

test('a key is accepted wherever clients put one, and never reaches the upstream or the log', async () => {
  const routes = [{ match: '/open', access: 'exempt' }];
  const { send, secret, seen, logs, used } = await keyedSite('issuer', undefined, { routes });
  for (const [path, headers] of [
    ['/?a=1', { authorization: `Bearer ${secret}`, referer: `https://a.example/?key=${secret}` }],
    ['/?a=1', { 'x-api-key': secret }],
    ['/?a=1', { 'x-goog-api-key': secret, authorization: `Bearer ${secret}` }],
    ['/?a=1', { 'api-key': secret }],
    [`/?key=${secret}&a=1`],
  ]) {
    expect((await send(path, headers)).status).toBe(200);
    expect(seen.at(-1)).toMatchObject({ url: '/?a=1', headers: { 'grantquota-agent': 'writer' } });
  }
  await send(`/open?key=${secret}`, { authorization: `Bearer ${secret.slice(0, -1)}` });
  expect([seen.length, await used()]).toEqual([6, [5]]);
  expect(JSON.stringify([seen.map(({ url, rawHeaders }) => [url, rawHeaders]), logs])).not.toContain('gqk_');
});

test("a WebSocket can have its key among its protocols, as OpenAI's Realtime client does", async () => {
  const { gateway, upstream, secret, id } = await keyedSite();
  const connected = once(new WebSocketServer({ server: upstream }), 'connection');
  const socket = new WebSocket(gateway.url, ['realtime', `openai-insecure-api-key.${secret}`]);
  const [[, request]] = await Promise.all([connected, once(socket, 'open')]);
  expect(request.headers['sec-websocket-protocol']).toBe('realtime');
  await Promise.all([once(socket, 'close'), gateway.quotas.deleteKey(id)]);
});

test('the official model clients send it as their API key', async () => {
  const site = await startMeteredSite({ auth: { keys: true } });
  const { secret } = await site.gateway.quotas.createKey(WRITER);
  const headers = site.headersFor(() => ({ pieces: ['Hello'], tokens: { ...NO_TOKENS, fresh: 7, visible: 3 } }));
  const models = { chat: 'gpt-4o-mini', anthropic: 'claude-sonnet-4-5', gemini: 'gemini-2.5-flash' };
  for (const [api, model] of Object.entries(models))
    await callModel({ url: site.gateway.url, apiKey: secret }, { api, model, prompt: 'Hi', headers });
  await expect.poll(async () => (await site.used())[0], EVENTUALLY).toBe(30);
});

test('a key is never the person, and is shown to nobody who checks other credentials', async () => {
  const asked = vi.fn((_, response) => response.end('{"user":"u1","person":true}'));
  const sessions = createServer(asked);
  await once(sessions.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => sessions.close().closeAllConnections());
  const session = { url: `http://127.0.0.1:${sessions.address().port}`, cookies: ['sid'], headers: ['x-app-key'] };
  const { send, secret, seen, bearer } = await keyedSite({ session });

  await send('/', { 'x-api-key': secret, cookie: 'sid=1' });
  await send('/', { 'x-app-key': secret });
  expect(seen.map(({ headers }) => headers['grantquota-agent'])).toEqual(['writer', 'writer']);
  expect((await send('/_quota/account', { 'x-api-key': secret, cookie: 'sid=1' })).status).toBe(403);
  for (const other of [{ authorization: await bearer('a1') }, { 'x-app-key': 'theirs' }])
    expect(await (await send('/', { 'x-api-key': secret, ...other })).text()).toMatch(/401.*only one/);
  expect((await send('/', { 'x-app-key': `${secret}0` })).status).toBe(401);
  expect(asked).not.toHaveBeenCalled();
});

test('keys are refused unless the config asks for them, and tokens work beside them', async () => {
  const { send, secret, call, reload } = await keyedSite('issuer');
  expect((await call()).status).toBe(200);
  await reload();
  expect((await send('/', { authorization: `Bearer ${secret}` })).status).toBe(401);
});

test("deleting a key cuts its stream, and leaves that of the agent's other key", async () => {
  const held = [];
  const { send, gateway, id, secret } = await keyedSite(
    {},
    (_, response) => held.push(response.writeHead(200)) && response.write('a'),
  );
  const other = await gateway.quotas.createKey(WRITER);
  const [cut, kept] = [await send('/', { 'x-api-key': secret }), await send('/', { 'x-api-key': other.secret })];
  await gateway.quotas.deleteKey(id);
  await expect(cut.text()).rejects.toThrow();
  held[1].end('b');
  expect(await kept.text()).toBe('ab');
  expect((await send('/', { 'x-api-key': secret })).status).toBe(401);
});

test.for(['caller', 'identify'])('middleware takes keys through `%s`', async (way) => {
  const quotas = createQuotas({ policy: { user: [{ limit: 2, per: '1h' }] } });
  const who = {
    caller: (request) => quotas.callerOfKey(request.get('authorization')),
    identify: createIdentifier({ quotas, keys: true }),
  };
  const app = express().use(quotaMiddleware({ quotas, [way]: who[way] }), (_, response) => response.end());
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const statusFor = async (key) =>
    (await fetch(`http://127.0.0.1:${server.address().port}`, { headers: { authorization: `Bearer ${key}` } })).status;
  const { secret } = await quotas.createKey(WRITER);
  expect([await statusFor(secret), await statusFor(secret), await statusFor('x')]).toEqual([200, 429, 401]);
});

test.for(['on the stores', 'through the decision API'])('the command line manages keys %s', async (way) => {
  const [cwd, port, adminPort] = [scratchFolder(), await freePort(), await freePort()];
  const admin = way === 'on the stores' ? 'off' : `{ listen: "127.0.0.1:${adminPort}", secret: ${'s'.repeat(32)} }`;
  writeFileSync(
    join(cwd, 'grantquota.yaml'),
    `{ listen: "127.0.0.1:${port}", upstream: "http://127.0.0.1:${await freePort()}", admin: ${admin},
       auth: { keys: true }, policy: { user: [{ limit: 100, per: 1h }] } }`,
  );
  const gateway = startCli(['serve'], { cwd });
  await gateway.printed(/"listening"/);
  const cli = (line) => runCli(line.split(' '), { cwd });
  const { id, secret } = JSON.parse((await cli('key create ann writer --share 25% --until 30d --json')).stdout);
  const status = () => fetch(`http://127.0.0.1:${port}/_quota/status`, { headers: { 'x-api-key': secret } });
  expect(await (await status()).json()).toMatchObject({ remaining: { requests: 25 } });

  const whoami = startCli(['whoami'], { cwd });
  whoami.child.stdin.end(secret);
  const [listed, asked] = await Promise.all([cli('key list ann'), whoami.ended]);
  expect(listed.stdout).toMatch(new RegExp(`${id} +writer +- +20.* 20`));
  expect(asked.stdout).toMatch(new RegExp(`agent +writer\n +key +${id}`));

  expect((await cli(`key delete ${id}`)).stdout).toBe(`Deleted ${id}.\n`);
  await expect.poll(async () => (await status()).status, EVENTUALLY).toBe(401);
  expect(await cli(`key delete ${id}`)).toMatchObject({ code: 1, stderr: expect.stringContaining('there is no key') });
});

test.for([['--keys'], ['--provider', 'anthropic'], ['--provider', 'gemini']])(
  'init %s %s passes check',
  async (flags) => {
    const cwd = scratchFolder();
    await runCli(['init', ...flags], { cwd });
    const { stdout } = await runCli(['check'], { cwd, env: { ANTHROPIC_API_KEY: 'a', GEMINI_API_KEY: 'b' } });
    expect(stdout).toMatch(/is valid.*auth\.keys: true/s);
  },
);
