import { once } from 'node:events';
import express from 'express';
import { expect, onTestFinished, test } from 'vitest';
import { callerOf, quotaMiddleware } from '../../src/adapters/express.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startIssuer } from '../support/issuer.ts';

async function setUp() {
  const issuer = await startIssuer();
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1h' }], anonymous: [{ limit: 3, per: '1h' }] } });
  const identify = createIdentifier({ ...issuer.auth, quotas, onError: () => {} });
  const open = quotaMiddleware({ quotas, identify, routes: [{ match: '/*', access: 'optional' }] });
  const server = express()
    .use(open, open)
    .use('/private', quotaMiddleware({ quotas, identify }))
    .use((request, response) => response.json(callerOf(request)))
    .listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => Promise.all([issuer.close(), server.close().closeAllConnections()]));
  const headers = { authorization: `Bearer ${await issuer.sign({ sub: 'u', client_id: 'a' })}` };
  return { issuer, identify, headers, url: `http://127.0.0.1:${server.address().port}` };
}

test('the identifier plugs into the middleware, and reads a fetch Request too', async () => {
  const { url, headers, identify } = await setUp();
  const caller = { user: 'u', agent: 'a', operator: null };
  expect(await (await fetch(`${url}/private`, { headers })).json()).toEqual(caller);
  expect(await identify(new Request(url, { headers }))).toEqual({ kind: 'caller', caller });
});

test('an issuer that is down gives 503, and a bad token 401', async () => {
  const { url, headers, issuer } = await setUp();
  issuer.down = true;
  expect((await fetch(`${url}/private`, { headers })).status).toBe(503);
  expect((await fetch(`${url}/private`, { headers: { authorization: 'Bearer x' } })).status).toBe(401);
});

test('an unknown caller pays once, and one middleware letting it in does not open the next', async () => {
  const { url } = await setUp();
  expect((await fetch(`${url}/public`)).headers.get('x-ratelimit-remaining')).toBe('2');
  expect((await fetch(`${url}/private`)).status).toBe(401);
});
