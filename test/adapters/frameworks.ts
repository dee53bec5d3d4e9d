import { once } from 'node:events';
import { createServer } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { getRequestListener } from '@hono/node-server';
import express5 from 'express';
import express4 from 'express4';
import fastify from 'fastify';
import { Hono } from 'hono';
import { onTestFinished } from 'vitest';
import { accountPage, nodeHandler, nodeRequest } from '../../src/account/index.ts';
import * as forExpress from '../../src/adapters/express.ts';
import * as forFastify from '../../src/adapters/fastify.ts';
import * as forFetch from '../../src/adapters/fetch.ts';
import * as forHono from '../../src/adapters/hono.ts';

/*
 * One application, written as each framework's users would write it. It has the account page at /account, a route
 * /export of cost 3, and an error handler. It is behind one middleware for each of `layers`, whose options these are.
 * `handle({ caller, report })` gives a Response.
 */

export async function listen(listener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Reads a header from any framework's request, or from Hono's context. */
export function header(request, name) {
  return request.req?.header(name) ?? request.headers?.get?.(name) ?? request.headers?.[name];
}

const toolsOf = ({ callerOf, reportCost }, request) => ({
  caller: callerOf(request),
  report: (cost) => reportCost(request, cost),
});

const onExpress = (express) => (layers, account, handle) => {
  const page = accountPage({ ...account, user: (request) => account.user(nodeRequest(request)) });
  const app = express()
    .use(express.urlencoded({ extended: false }))
    .use('/account', nodeHandler(page))
    .use(layers.map((options) => forExpress.quotaMiddleware(options)))
    .get('/export', forExpress.quotaMiddleware({ ...layers[0], cost: 3 }))
    .use((request, response, next) =>
      handle(toolsOf(forExpress, request)).then(({ status, headers, body }) => {
        response.writeHead(status, Object.fromEntries(headers));
        return pipeline(body ? Readable.fromWeb(body) : [], response).catch(() => {});
      }, next),
    )
    .use((error, _request, response, _next) => response.status(500).end(error.message));
  return listen(app);
};

async function onFastify(layers, account, handle) {
  const app = fastify({ forceCloseConnections: true });
  onTestFinished(() => app.close());
  app.setErrorHandler((error, _request, reply) => reply.code(500).send(error.message));
  for (const options of layers) await app.register(forFastify.quotaPlugin, options);
  await app.register(forFastify.accountPlugin, { ...account, prefix: '/account' });
  const handler = (request) => handle(toolsOf(forFastify, request));
  app.get('/export', { config: { quota: { cost: 3 } } }, handler);
  app.all('/*', handler);
  return app.listen({ host: '127.0.0.1', port: 0 });
}

function honoApp(layers, account, handle) {
  return new Hono()
    .all('/account/*', forHono.accountHandler(account))
    .use(...layers.map((options) => forHono.quotaMiddleware(options)))
    .get('/export', forHono.quotaMiddleware({ ...layers[0], cost: 3 }))
    .all('*', (c) => handle(toolsOf(forHono, c)))
    .onError((error, c) => c.text(error.message, 500));
}

const serve = (handler) => listen(getRequestListener(handler, { overrideGlobalObjects: false }));

function onFetch(layers, account, handle) {
  const page = accountPage(account);
  const handler = (request) => handle(toolsOf(forFetch, request));
  const dear = forFetch.withQuotas({ ...layers[0], cost: 3 }, handler);
  const route = (request) => (request.url.endsWith('/export') ? dear : handler)(request);
  const api = layers.reduceRight((inner, options) => forFetch.withQuotas(options, inner), route);
  return serve((request) =>
    (request.url.includes('/account') ? page : api)(request).catch(
      ({ message }) => new Response(message, { status: 500 }),
    ),
  );
}

export const FRAMEWORKS = {
  'Express 4': onExpress(express4),
  'Express 5': onExpress(express5),
  Fastify: onFastify,
  'Hono on Node': (...app) => serve(honoApp(...app).fetch),
  'Hono with only a Request': (...app) => {
    const { fetch } = honoApp(...app);
    return serve((request) => fetch(request));
  },
  fetch: onFetch,
};
