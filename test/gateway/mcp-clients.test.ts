import { expect, onTestFinished, test, vi } from 'vitest';
import { startSite } from '../support/gateway.ts';
import { CLIENTS, connectMcp, mcpClient, mcpTransport, said, startMcpServer } from '../support/mcp.ts';
import { AGENT_REDIRECT, startProvider, visitor } from '../support/oidc.ts';
import { freePort } from '../support/server.ts';

const PAIRS = CLIENTS.map((kind) => [kind, kind === 'v1' ? 'v1' : 'v2']);

async function setUp(kind, sdk, config) {
  const server = await startMcpServer(sdk);
  const site = await startSite({ upstream: server.origin, mcp: {}, ...config });
  const connect = async (client) => connectMcp(kind, `${site.gateway.url}/mcp`, (await site.bearer(client)).slice(7));
  return { ...site, server, connect };
}

test.for(PAIRS.flatMap((pair) => ['error', 'tool-result'].map((refusal) => [...pair, refusal])))(
  'a %s client of a %s server reads the wait in its %s, and then succeeds, while others are served',
  async ([kind, sdk, refusal]) => {
    // Only the date is false, so that the counters' clock can be moved on by just the wait.
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() });
    onTestFinished(() => void vi.useRealTimers());
    const policy = { user: [{ limit: 10, per: '1m' }] };
    const { connect, server } = await setUp(kind, sdk, { policy, mcp: { refusal } });
    const [looper, ...others] = [await connect('a1'), await connect('a2'), await connect('web-app')];
    for (let call = 0; call < 5; call++) await looper.call('echo');

    const refused = await looper.call('echo').catch((error) => error);
    expect(refused instanceof Error).toBe(refusal === 'error');
    const words = refusal === 'error' ? refused.message : refused.isError && refused.content[0].text;
    const seconds = Number(/Retry in (\d+) seconds/.exec(words)[1]);
    expect([seconds, server.calls.length]).toEqual([60, 5]);
    expect((await looper.client.listTools()).tools).toHaveLength(3);
    for (const other of others) expect(await other.call('echo')).toMatchObject(said('echo ran'));

    vi.setSystemTime(Date.now() + seconds * 1000);
    expect(await looper.call('echo')).toMatchObject(said('echo ran'));
  },
);

test.for(PAIRS)(
  'a %s client gets progress while a %s tool runs, and only that call has a slot',
  async ([kind, sdk]) => {
    const { connect, server, used } = await setUp(kind, sdk, { policy: { user: [{ concurrent: 2 }] } });
    const { call } = await connect('a1');
    const onprogress = vi.fn();
    const result = call('slow', { onprogress });
    await vi.waitFor(() => expect(onprogress).toHaveBeenCalled(), 10_000);
    expect(await used()).toEqual([1]);
    server.finish();
    expect(await result).toMatchObject(said('slow ran'));
    await expect.poll(used).toEqual([0]);
  },
);

test('a client gets its token from a real issuer, starting from nothing but the 401', async () => {
  const oidc = await startProvider({
    configuration: {
      // The client names the scope when it registers, so the issuer must list it, and grant it in both roles.
      scopes: ['openid', 'api'],
      async loadExistingGrant({ oidc: { provider, client, session, params } }) {
        const grant = new provider.Grant({ clientId: client.clientId, accountId: session.accountId });
        grant.addOIDCScope('api');
        grant.addResourceScope(params.resource, 'api');
        await grant.save();
        return grant;
      },
    },
  });
  onTestFinished(oidc.close);
  const host = `127.0.0.1:${await freePort()}`;
  const url = `http://${host}/mcp`;
  const { gateway } = await setUp('v1', 'v1', {
    listen: host,
    auth: { ...oidc.auth, audience: url },
    mcp: { scopes: ['api'] },
  });
  const saved = {};
  const authProvider = {
    redirectUrl: AGENT_REDIRECT,
    clientMetadata: { redirect_uris: [AGENT_REDIRECT], token_endpoint_auth_method: 'none' },
    clientInformation: () => saved.client,
    saveClientInformation: (client) => Object.assign(saved, { client }),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => Object.assign(saved, { tokens }),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => Object.assign(saved, { verifier }),
    async redirectToAuthorization({ href }) {
      saved.back = new URL(await visitor().signIn(href, 'ann', AGENT_REDIRECT));
    },
  };

  const first = mcpTransport('v1', url, { authProvider });
  await expect(mcpClient('v1').client.connect(first)).rejects.toThrow('Unauthorized');
  await first.finishAuth(saved.back.searchParams.get('code'));
  const { client, call } = mcpClient('v1');
  await client.connect(mcpTransport('v1', url, { authProvider }));
  expect(await call('echo')).toMatchObject(said('echo ran'));
  const { grants, limits } = await gateway.quotas.usage({ user: 'ann' });
  expect([grants, limits]).toMatchObject([[{ agent: saved.client.client_id, name: 'Test Agent' }], [{ used: 1 }]]);
});
