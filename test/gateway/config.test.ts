import { pino } from 'pino';
import { expect, test } from 'vitest';
import { configSchema } from '../../src/gateway/config.ts';
import { startGateway } from '../../src/gateway/gateway.ts';
import { faultsOf } from '../../src/policy/faults.ts';
import { startSite } from '../support/gateway.ts';

const least = {
  upstream: 'http://127.0.0.1:3000/',
  auth: { issuer: 'https://login.example.com/', audience: 'api', firstParty: [] },
  policy: { user: [{ limit: 100, per: '1 minute' }] },
};

const login = { clientId: 'page', sessionSecret: 'x'.repeat(32) };

test('three keys are enough, and the policy stays as written', () => {
  expect(configSchema.parse(least)).toEqual({
    ...least,
    upstream: 'http://127.0.0.1:3000',
    listen: { host: '127.0.0.1', port: 8080 },
    preserveHost: true,
    admin: {},
    trustedProxies: [],
    timeouts: {
      connectMs: 5000,
      waitMs: 15_000,
      uploadMs: 300_000,
      responseMs: 300_000,
      reportMs: 5000,
      clientIdleMs: 75_000,
      upstreamIdleMs: 1000,
      drainMs: 20_000,
    },
    counters: 'embedded',
    settings: './grantquota.db',
    account: expect.not.objectContaining({ login: expect.anything() }),
    routes: [],
  });
});

test.for([
  [{ listen: 8080 }, 'listen', '127.0.0.1:8080'],
  [{ listen: 'localhost:70000' }, 'listen', '127.0.0.1:8080'],
  [{ upstream: undefined }, 'upstream', 'is required'],
  [{ upstream: 'localhost:3000' }, 'upstream', 'http or https'],
  [{ upstream: 'http://localhost/api' }, 'upstream', 'no path'],
  [{ trustedProxies: ['10.0.0.0/33'] }, 'trustedProxies.0', '10.0.0.0/8'],
  [{ counters: 'localhost:6379' }, 'counters', 'redis://'],
  [{ counters: 'redis://localhost' }, 'settings', 'settings: memory'],
  [{ counters: null }, 'counters', 'must be embedded'],
  [{ counters: { prefix: 'a:' } }, 'counters', 'exactly one of'],
  [{ counters: { cluster: ['localhost:6379'] } }, 'counters.cluster.0', 'redis://'],
  [{ counters: { url: 'redis://localhost', timeout: '2m' } }, 'counters.timeout', '10ms to 1m'],
  [{ counters: { url: 'redis://localhost', tls: { ca: 'ca.pem' } } }, 'counters.tls', 'rediss://'],
  [{ counters: { url: 'rediss://localhost', tls: { cert: 'a.pem' } } }, 'counters.tls', 'cert and key'],
  [{ counters: { url: 'rediss://localhost', tls: { ca: '-----BEGIN X-----' } } }, 'counters.tls.ca', 'path'],
  [{ forwardAuth: { proxy: 'caddy' }, trustedProxies: ['127.0.0.1'] }, 'forwardAuth', 'remove one'],
  [{ admin: { listen: '127.0.0.1:9464', secret: 'short' } }, 'admin.secret', '32 or more'],
  [{ admin: { secret: 's'.repeat(32) } }, 'admin.listen', 'is required with a secret'],
  [{ settings: 'mysql://localhost/quotas' }, 'settings', 'postgres://'],
  [{ settings: 'postgres:/localhost/quotas' }, 'settings', 'postgres://'],
  [{ settings: 'host=localhost dbname=quotas' }, 'settings', 'postgres://'],
  [{ settings: ':memory:' }, 'settings', 'or memory'],
  [{ routes: [{ match: '/chat', cost: { tokens: 5 } }] }, 'routes.0.cost.tokens', 'counts only requests'],
  [{ auth: { session: { url: 'http://127.0.0.1/me' } } }, 'auth.session', 'cookies: [sid]'],
  [{ auth: { ...least.auth, issuers: [{ ...least.auth, prefix: 'b' }] } }, 'auth.issuers.0.issuer', 'earlier'],
  [{ auth: { ...least.auth, issuers: [least.auth] } }, 'auth.issuers.0.prefix', 'such as partner'],
  [{ policy: { ...least.policy, operators: { a: { signatureAgents: ['https://a.example'] } } } }, 'publicUrl', 'sign'],
  [{ account: { login } }, 'publicUrl', 'is required with account.login'],
  [{ account: { login: { ...login, sessionSecret: 'short' } } }, 'account.login.sessionSecret', '32 or more'],
  [{ account: { login: { ...login, scope: 'email' } } }, 'account.login.scope', 'openid'],
  [{ account: { logn: login } }, 'account.logn', 'did you mean login?'],
  [{ accountUrl: '/account' }, 'accountUrl', 'full http or https URL'],
  [{ timeouts: { drain: '30d' } }, 'timeouts.drain', 'at most 1d'],
  [{ policy: { ...least.policy, reserv: '5%' } }, 'policy.reserv', 'did you mean reserve?'],
])('%j is one fault, which says what would be right', ([change, path, advice]) => {
  const faults = faultsOf(configSchema.safeParse({ ...least, ...change }).error);
  expect(faults.map((fault) => [fault.path.join('.'), fault.message])).toEqual([
    [path, expect.stringContaining(advice)],
  ]);
});

test('a missing policy is one fault', () => {
  const { policy: _, ...rest } = least;
  const message = expect.stringContaining('is required');
  expect(faultsOf(configSchema.safeParse(rest).error)).toEqual([{ path: ['policy'], message }]);
});

test('a port in use fails the start', async () => {
  const { port } = await startSite();
  const config = configSchema.parse({ ...least, settings: 'memory', listen: `127.0.0.1:${port}` });
  await expect(startGateway(config, { logger: pino({ enabled: false }) })).rejects.toThrow('that port is in use');
});
