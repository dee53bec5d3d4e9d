import { getRequestListener } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { expect, test } from 'vitest';
import { consolePlugin } from '../../src/adapters/fastify.ts';
import { consoleHandler } from '../../src/adapters/hono.ts';
import { adminConsole, nodeHandler, nodeRequest } from '../../src/console/index.ts';
import { listen } from '../account/site.ts';
import { after, doing, site } from './site.ts';

const PATH = '/admin/quotas';
const named = (name) => name && { name };
const fromNode = (request) => named(nodeRequest(request).headers['x-staff']);

const HOSTS = {
  'node:http': (quotas) => nodeHandler(adminConsole({ quotas, staff: fromNode, basePath: PATH })),
  Express: (quotas) =>
    express()
      .use(express.urlencoded({ extended: true }))
      .use(PATH, nodeHandler(adminConsole({ quotas, staff: fromNode }))),
  Hono: (quotas) => {
    const app = new Hono().all(PATH, consoleHandler({ quotas, staff: (c) => named(c.req.header('x-staff')) }));
    return getRequestListener(app.fetch, { overrideGlobalObjects: false });
  },
  async Fastify(quotas) {
    const app = Fastify();
    await app.register(consolePlugin, { prefix: PATH, quotas, staff: ({ headers }) => named(headers['x-staff']) });
    await app.ready();
    return app.routing;
  },
};

test.each(Object.keys(HOSTS))('in %s the console opens for staff alone, and takes their forms', async (host) => {
  const { quotas } = site();
  const origin = await listen(await HOSTS[host](quotas));
  expect((await fetch(origin + PATH)).status).toBe(403);

  const address = `${origin}${PATH}?${new URLSearchParams({ view: 'in-force', ...doing('override', { user: 'ada' }) })}`;
  const body = new URLSearchParams({ 'limit:{"unit":"requests","per":"1m"}': '500' });
  const response = await fetch(address, { method: 'POST', body, headers: { origin, 'x-staff': 'Sam' } });
  expect(response.url).toBe(origin + PATH + after({ view: 'in-force' }, 'override', { user: 'ada' }));
  expect(await response.text()).toContain('500 calls per minute');
  expect(await quotas.auditLog()).toMatchObject([{ by: 'Sam' }]);
});
