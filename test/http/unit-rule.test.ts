import fastify from 'fastify';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import * as forFastify from '../../src/adapters/fastify.ts';
import { UnitRule } from '../../src/http/unit-rule.ts';
import { createQuotas } from '../../src/index.ts';
import { guardMcp, reportCost } from '../../src/mcp/index.ts';
import { FRAMEWORKS } from '../adapters/frameworks.ts';
import { startSite } from '../support/gateway.ts';
import { samplesOf } from '../support/manual.ts';
import { connectMcp, said, startMcpServer } from '../support/mcp.ts';
import { answer, startMetered } from '../support/metered.ts';

const AGENT = { user: 'u1', agent: 'a1' };
const policy = {
  user: [
    { limit: 1000, per: '1h' },
    { limit: 10, per: '1h', unit: 'exports' },
  ],
};
const EXPORT = { match: '/export', cost: { exports: 1 } };

const spend = (quotas, cost = { exports: 10 }) => quotas.charge({ user: 'u1', person: true }, { cost });

async function statusesOf(call, ...inputs) {
  const statuses = [];
  for (const input of inputs) statuses.push((await call(input)).status);
  return statuses;
}

describe('in the gateway', () => {
  /** The upstream reports as many exports as the query says. */
  const start = (config) =>
    startSite({ policy, ...config }, ({ url }, response) =>
      response.setHeader('grantquota-cost', `exports=${url.split('?')[1] ?? 0}`).end(),
    );

  test("the manual's limit on one endpoint stops the sixth export, and no other call", async () => {
    const { text } = samplesOf('docs/guides/budgets.md').find(({ text }) => text.includes('unit: exports'));
    const { call } = await startSite(parse(text));
    const paths = Array(6).fill('/reports/1/export');
    expect(await statusesOf((path) => call(path, { method: 'POST' }), ...paths)).toEqual([
      200, 200, 200, 200, 200, 429,
    ]);
    expect(await statusesOf(call, '/', '/reports/1', '/reports/')).toEqual([200, 200, 200]);
  });

  test('a route that reports a unit is charged, and is subject to it from then on, even after a reload', async () => {
    const routes = [EXPORT, { match: '/bulk' }, { match: '/quiet', reports: [] }];
    const { call, gateway, reload, used } = await start({ routes });
    await spend(gateway.quotas);
    expect(await statusesOf(call, '/export', '/EXPORT', '/notes', '/notes')).toEqual([429, 429, 200, 200]);
    expect(await statusesOf(call, '/bulk?2', '/bulk', '/BULK', '/notes')).toEqual([200, 429, 429, 200]);
    expect(await statusesOf(call, '/quiet?1', '/quiet?1')).toEqual([200, 200]);
    expect((await used())[1]).toBe(14);
    await reload({ routes: [{ match: '/new' }, ...routes] });
    expect(await statusesOf(call, '/bulk', '/new', '/notes')).toEqual([429, 200, 200]);
  });

  test('an odd spelling of a route gets one call past a spent limit, and teaches no other route', async () => {
    const { call, gateway } = await start({ routes: [EXPORT, { match: '/bulk' }] });
    await spend(gateway.quotas);
    expect(await statusesOf(call, '/BULK?1', '/Bulk?1', '/notes')).toEqual([200, 429, 200]);
  });

  test('a unit that no route names any more applies to all, and one that reports names does not', async () => {
    const { call, gateway, reload } = await start({ routes: [{ match: '/bulk', reports: ['exports'] }] });
    await spend(gateway.quotas);
    expect(await statusesOf(call, '/bulk', '/notes')).toEqual([429, 200]);
    await reload({ routes: [] });
    expect(await statusesOf(call, '/notes')).toEqual([429]);
  });

  test('spent money stops paid models, but not a free one, the list of models or another route', async () => {
    const prices = { house: { input: '$2', output: '$10' }, local: { input: '$0', output: '$0' } };
    const { ask, call, gateway, used } = await startMetered(
      { prices, routes: [{ match: '/v1/*', meter: 'llm' }] },
      answer,
    );
    await spend(gateway.quotas, { microusd: 20_000_000 });
    const large = { model: 'local', messages: [{ role: 'user', content: 'word '.repeat(10_000) }] };
    expect(await statusesOf(ask, {}, { model: 'local' }, { model: 'local' }, large)).toEqual([429, 200, 200, 200]);
    expect((await used()).slice(0, 2)).toEqual([450, 20_000_000]);

    await spend(gateway.quotas, { tokens: 1_000_000 - 450 });
    expect(await statusesOf(ask, { model: 'local' })).toEqual([429]);
    expect(await statusesOf(call, '/v1/models', '/notes')).toEqual([200, 200]);
  });
});

describe.each(Object.entries(FRAMEWORKS))('%s', (_, serve) => {
  async function start(layers, reported = () => 0) {
    const quotas = createQuotas({ policy });
    const options = layers.map((layer) => ({ quotas, caller: () => AGENT, ...layer }));
    const url = await serve(
      options,
      { quotas, user: () => undefined, allowVolatileSettings: true },
      async ({ report }) => {
        report({ exports: reported() });
        return new Response();
      },
    );
    await spend(quotas);
    return (path) => fetch(url + path);
  }

  test('refuses only the routes that name or have reported a spent unit, whichever middleware has them', async () => {
    let exports = 0;
    const routes = [
      { match: '/pdf', cost: { exports: 1 } },
      { match: '/guess', cost: { exports: 0 } },
      { match: '/zip', reports: ['exports'] },
      { match: '/bulk', cost: 2 },
    ];
    const call = await start([{}, { routes }], () => exports);
    expect(await statusesOf(call, '/pdf', '/guess', '/zip', '/notes', '/bulk')).toEqual([429, 429, 429, 200, 200]);
    exports = 1;
    expect(await statusesOf(call, '/bulk', '/bulk')).toEqual([200, 429]);
    exports = 0;
    expect(await statusesOf(call, '/notes')).toEqual([200]);
  });
});

test("Fastify's config.quota names units, and each route learns for itself", async () => {
  const quotas = createQuotas({ policy });
  const app = fastify();
  await app.register(forFastify.quotaPlugin, { quotas, caller: () => AGENT });
  const config = { quota: { cost: 2 } };
  app.get('/export', { config: { quota: { cost: { exports: 1 } } } }, async () => '');
  app.get('/bulk', { config }, async (request) => forFastify.reportCost(request, { exports: 1 }) ?? '');
  app.get('/search', { config }, async () => '');
  app.get('/notes', async () => '');
  await spend(quotas);
  const call = async (url) => ({ status: (await app.inject(url)).statusCode });
  expect(await statusesOf(call, '/export', '/bulk', '/bulk', '/search', '/notes')).toEqual([429, 200, 429, 200, 200]);
});

describe('MCP', () => {
  const tools = { deep_search: { cost: { exports: 1 } } };

  /** Each gives a client of a server whose unlisted tool `bulk` reports an export. */
  const MODES = {
    async guardMcp() {
      const quotas = createQuotas({ policy });
      const { url } = await startMcpServer('v2', (server) => {
        server.registerTool('bulk', {}, () => reportCost({ exports: 1 }) ?? said('done'));
        guardMcp(server, { quotas, tools, caller: () => AGENT });
      });
      return { quotas, ...(await connectMcp('v2', url)) };
    },
    async gateway() {
      const { gateway, authorization } = await startSite({ policy, mcp: { tools } }, async (request, response) => {
        const { id, params } = JSON.parse(Buffer.concat(await request.toArray()).toString());
        if (params.name === 'bulk') response.setHeader('grantquota-cost', 'exports=1');
        response.setHeader('content-type', 'application/json');
        response.end(JSON.stringify({ jsonrpc: '2.0', id, result: said('done') }));
      });
      async function call(name, padding = '') {
        const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, padding } });
        const headers = { authorization, 'content-type': 'application/json' };
        const { error } = await (await fetch(`${gateway.url}/mcp`, { method: 'POST', headers, body })).json();
        if (error) throw error;
      }
      return { quotas: gateway.quotas, call };
    },
  };

  test.each(Object.keys(MODES))('with %s, a spent unit stops only the tools that use it', async (mode) => {
    const { quotas, call } = await MODES[mode]();
    await spend(quotas);
    const outcomes = [];
    for (const tool of ['deep_search', 'echo', 'bulk', 'bulk', 'echo']) {
      outcomes.push(
        await call(tool).then(
          () => 'ran',
          ({ message }) => /Too little/.test(message) && 'refused',
        ),
      );
    }
    expect(outcomes).toEqual(['refused', 'ran', 'ran', 'refused', 'ran']);
  });

  test('in the gateway, a large call is not refused unread for a unit that another tool uses', async () => {
    const { quotas, call } = await MODES.gateway();
    await spend(quotas);
    await expect(call('echo', 'x'.repeat(50_000))).resolves.toBeUndefined();
  });
});

test('endless new names that report a unit make every call subject to it', () => {
  const rule = new UnitRule(createQuotas({ policy }));
  rule.declare(EXPORT);
  const passed = Array.from({ length: 1000 }, (_, i) => {
    const { reports, learn } = rule.reportingOf([{ key: `tool ${i}` }]);
    learn({ exports: 1 }, 1);
    return !reports.includes('exports');
  });
  expect(passed.filter(Boolean)).toHaveLength(257);
});
