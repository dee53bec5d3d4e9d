import { describe, expect, test } from 'vitest';
import { guardOptions } from '../../src/adapters/options.ts';
import { describeConfig } from '../../src/cli/check.ts';
import { configSchema } from '../../src/gateway/config.ts';
import { createQuotas } from '../../src/index.ts';
import { faultsOf } from '../../src/policy/faults.ts';
import { startSite } from '../support/gateway.ts';

const policy = { user: [{ limit: 1000, unit: 'tokens', per: '1h' }] };
const route = { match: 'POST /v1/*', meter: 'llm' };
const base = {
  upstream: 'https://api.example.com',
  auth: { issuer: 'https://login.example.com/', audience: 'api', firstParty: [] },
  policy,
  routes: [route],
};
const forwardAuth = {
  upstream: undefined,
  forwardAuth: { proxy: 'nginx', fixedUnits: ['tokens'] },
  trustedProxies: ['::1'],
};

test.for([
  ['routes.0.meter', /exempt/, { routes: [{ ...route, access: 'exempt' }] }],
  ['routes.0.meter', /neither tokens nor money/, { policy: { user: [{ limit: 5, per: '1m' }] } }],
  [
    'routes.0.meter',
    /unit usd.*limit: \$20/,
    { policy: { user: [...policy.user, { limit: 20, unit: 'usd', per: '1h' }] } },
  ],
  ...['token', 'output_tokens', 'tokns'].map((unit) => [
    'routes.0.meter',
    new RegExp(`unit ${unit}; did you mean tokens`),
    {
      policy: {
        user: [
          { limit: '$20', per: '1h' },
          { limit: 20, unit, per: '1h' },
        ],
      },
    },
  ]),
  ...['$0.000003', 0.000003].map((input) => [
    'prices.m.input',
    /for a million tokens, which is \$3$/,
    { prices: { m: { input } } },
  ]),
  ['prices.m.output', /for a million tokens, which is \$0.15$/, { prices: { m: { output: '$0.00000015' } } }],
  ['prices.m.input', /nothing after the amount, such as \$0.15$/, { prices: { m: { input: '$0.15/1M' } } }],
  ['prices.m', /must name a rate/, { prices: { m: {} } }],
  ['prices.claude-*', /whole name of a model/, { prices: { 'claude-*': { input: '$3' } } }],
  ['routes.0.meter', /only a POST/, { routes: [{ ...route, match: 'GET /v1/*' }] }],
  ['routes.0.meter', /forwardAuth never sees/, forwardAuth],
  ['routes.0.access', /policy.anonymous/, { routes: [{ ...route, access: 'optional' }] }],
  ['routes.0.cost', /works them out/, { routes: [{ ...route, cost: { tokens: 5 } }] }],
  ['routes.0.messageCost', /refuses WebSockets/, { routes: [{ ...route, messageCost: 1 }] }],
  ['upstreamHeaders', /forwards nothing/, { ...forwardAuth, routes: [], upstreamHeaders: {} }],
  ['upstreamHeaders.Host', /sets itself/, { upstreamHeaders: { Host: 'a' } }],
  ['upstreamHeaders.a', /no braces/, { upstreamHeaders: { a: 'Bearer $OPENAI_API_KEY' } }],
  ['upstreamHeaders.a', /one line/, { upstreamHeaders: { a: 'b\r\nc: d' } }],
])('a config has a fault at %s that says %s', ([path, message, changes]) => {
  const faults = faultsOf(configSchema.safeParse({ ...base, ...changes }).error);
  expect(faults.map((fault) => [fault.path.join('.'), fault.message])).toEqual([
    [path, expect.stringMatching(message)],
  ]);
});

test('a unit like tokens is allowed beside the meter if a route reports it', () => {
  const user = [...policy.user, { limit: 20, unit: 'output_tokens', per: '1h' }];
  const routes = [{ ...route, reports: ['output_tokens'] }];
  expect(configSchema.safeParse({ ...base, policy: { user }, routes }).error).toBeUndefined();
});

test('middleware with a metered route points to meteredFetch', async () => {
  const quotas = createQuotas({ policy });
  expect(() => guardOptions({ quotas, caller: () => undefined, routes: [route] }, (request) => request)).toThrow(
    /meter: .*meteredFetch/,
  );
  await quotas.close();
});

test('a metered route gives the upstream ten minutes to begin, unless the config says otherwise', () => {
  const minutes = (changes) => configSchema.parse({ ...base, ...changes }).timeouts.responseMs / 60_000;
  expect([{}, { routes: [] }, { timeouts: { response: '1m' } }].map(minutes)).toEqual([10, 5, 1]);
});

describe('upstreamHeaders', () => {
  const upstreamHeaders = { Authorization: 'Bearer sk-ours\n', 'x-custom': 'sk-also' };

  test('check shows the meter, and none of their values', () => {
    const shown = describeConfig(configSchema.parse({ ...base, upstreamHeaders }));
    expect(shown).toMatch(/POST \/v1\/\* +required +1, and metered/);
    expect(shown).toContain('upstreamHeaders.authorization: (hidden)');
    expect(shown).not.toContain('sk-');
  });

  test("they replace the caller's credentials, identity and address", async () => {
    const site = await startSite({ upstreamHeaders, trustedProxies: ['127.0.0.1'] });
    const names = [
      'x-api-key',
      'x-goog-api-key',
      'api-key',
      'cookie',
      'x-custom',
      'x-real-ip',
      'x-auth-request-email',
      'openai-project',
      'openai-organization',
      'x-session',
      'x-tenant-id',
    ];
    const headers = {
      ...Object.fromEntries(names.map((name) => [name, 'theirs'])),
      'anthropic-beta': 'b',
      'user-agent': 'sdk',
    };
    await site.call('/v1/models?key=theirs&alt=sse&%6Bey=theirs&q=a%20b', { headers });
    expect(site.seen[0].url).toBe('/v1/models?alt=sse&q=a%20b');
    expect(site.seen[0].headers).toEqual({
      host: `127.0.0.1:${site.upstream.address().port}`,
      connection: 'keep-alive',
      authorization: 'Bearer sk-ours',
      'x-custom': 'sk-also',
      'anthropic-beta': 'b',
      'user-agent': 'sdk',
      via: '1.1 grantquota',
    });
  });

  test("the client sees our limits, and nothing of the provider's account", async () => {
    const theirs = [
      'x-ratelimit-remaining',
      'x-ratelimit-limit-tokens',
      'anthropic-ratelimit-tokens-limit',
      'openai-organization',
      'set-cookie',
    ];
    const site = await startSite({ upstreamHeaders }, (_, response) => {
      response.writeHead(429, { ...Object.fromEntries(theirs.map((name) => [name, '0'])), 'retry-after': '3' }).end();
    });
    const { headers } = await site.call();
    expect(theirs.filter((name) => headers[name] === '0')).toEqual([]);
    expect(headers).toMatchObject({ 'retry-after': '3', 'x-ratelimit-remaining': expect.any(String) });
  });

  test.for(['TRACE', 'OPTIONS'])('%s goes without them', async (method) => {
    const site = await startSite({ upstreamHeaders });
    await site.call('/', { method });
    expect(site.seen[0].rawHeaders.join()).not.toMatch(/sk-|Bearer/);
  });

  test('shadow mode does not lend them to a caller with no valid token', async () => {
    const site = await startSite({ upstreamHeaders, policy: { ...policy, shadow: true } });
    expect((await site.call('/', { headers: { authorization: 'Bearer nonsense' } })).status).toBe(401);
    expect(site.seen).toEqual([]);
  });
});
