import fastify from 'fastify';
import { expect, test } from 'vitest';
import { quotaPlugin } from '../../src/adapters/fastify.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

const A = { user: 'u', agent: 'a' };
const ok = async () => 'ok';
const options = (more = {}) => ({
  quotas: createQuotas({ policy: { user: [{ limit: 10, per: '1h' }, { concurrent: 2 }] } }),
  caller: () => A,
  ...more,
});

test("a route's config replaces the usual cost and access, even if the route came before the plugin", async () => {
  const { quotas, ...rest } = options({ cost: 4 });
  const app = fastify()
    .get('/cheap', { config: { quota: { cost: 1 } } }, ok)
    .get('/health', { config: { quota: { access: 'exempt' } } }, ok)
    .register(quotaPlugin, { quotas, ...rest });
  for (const url of ['/cheap', '/health', '/cheap']) expect((await app.inject(url)).statusCode).toBe(200);
  expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(2);
});

test.for([
  [{ cots: 2 }, 'did you mean cost?'],
  [{ cost: { tokens: 2 } }, 'routes["/a"].config.quota.cost.tokens: is not a unit'],
])('the config %j is an error when its route is declared', async ([quota, message]) => {
  const app = await fastify().register(quotaPlugin, options());
  expect(() => app.get('/a', { config: { quota } }, ok)).toThrow(message);
});

test("with hook preHandler, the caller can come from a route's own authentication", async () => {
  const app = await fastify().register(quotaPlugin, options({ hook: 'preHandler', caller: ({ user }) => user }));
  app.get('/', { onRequest: async (request) => void Object.assign(request, { user: A }) }, ok);
  expect((await app.inject('/')).statusCode).toBe(200);
});

test('a hijacked reply gets the headers', async () => {
  const app = await fastify().register(quotaPlugin, options());
  app.get('/', (_request, reply) => void reply.hijack().raw.end('ok'));
  expect((await app.inject('/')).headers['ratelimit-policy']).toContain('"grant_1h";q=5');
});
