import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { answer, JSON_TYPE, POST, startMetered } from '../support/metered.ts';

const upstreamHeaders = { authorization: 'Bearer sk-ours' };
const user = [{ limit: '$20', resets: 'monthly' }];

describe("a gateway that holds a provider's key", () => {
  test.for([
    ['POST /v1/*', false],
    ['/v1/*', false],
    ['POST /v1/*', true],
  ])('keeps callers from what the account has stored (%s metered, shadow: %s)', async ([match, shadow]) => {
    const routes = [{ match, meter: 'llm' }];
    const site = await startMetered({ upstreamHeaders, routes, policy: { user, shadow } }, answer);
    for (const [method, path] of [
      ['GET', '/v1/files'],
      ['GET', '/v1/chat/completions'],
      ['GET', '/v1beta/cachedContents'],
      ['GET', '/v1/files/f1;/models'],
      ['GET', '/v1/models/m?_method=DELETE'],
      ['DELETE', '/v1/models/ft:ours'],
      ['POST', '/v1/responses/resp_1/cancel'],
      ['POST', '/v1/vector_stores/vs_1/search'],
    ]) {
      expect((await site.call(path, { method })).status, `${method} ${path}`).toBe(403);
    }
    expect(site.seen).toEqual([]);
  });

  test('names the route that would allow a request', async () => {
    const site = await startMetered({ upstreamHeaders }, answer);
    const { detail } = JSON.parse((await site.call('/v1/files?limit=1')).body);
    const [, match] = /\{ match: "(.+)" \}/.exec(detail);
    await site.reload({ routes: [{ match }, { match: 'POST /v1/*', meter: 'llm' }] });
    expect((await site.call('/v1/files?limit=1')).status).toBe(200);
    expect((await site.call('/v1/files', { method: 'DELETE' })).status).toBe(403);
  });

  test('lets callers list models and count tokens', async () => {
    const site = await startMetered({ upstreamHeaders }, answer);
    const lists = ['/v1/models?limit=5', '/v1/models/gpt-4.1', '/v1beta/models', '/api/v1/models'];
    for (const path of lists) expect((await site.call(path)).status, path).toBe(200);
    expect((await site.call('/v1/messages/count_tokens?beta=true', { ...POST, body: '{}' })).status).toBe(200);
  });

  test.for([401, 403])("shows nothing of the provider's %i, which may quote the key", async (status) => {
    const site = await startMetered({ upstreamHeaders }, ({ headers }, response) => {
      const body = JSON.stringify({ error: { message: `Incorrect key: ${headers.authorization}` } });
      response.writeHead(status, { ...JSON_TYPE, 'content-encoding': 'gzip' }).end(gzipSync(body));
    });
    for (const response of [await site.ask(), await site.call('/v1/models')]) {
      expect(response).toMatchObject({ status: 502, headers: { 'x-should-retry': 'false' } });
      expect(response.body).toContain(`answered ${status} to this gateway's own key`);
    }
    expect(site.logs.join()).toContain('the key in upstreamHeaders');
    expect(site.logs.join()).not.toContain('sk-ours');
    expect(await site.used()).toEqual([0, 0, 0]);
  });

  test.for([
    [429, 'Rate limit reached for gpt-4o in organization ID on tokens per min.', 'org-Ab3dEf6hIj9kLm2nOp5qRs8t'],
    [
      413,
      'Request too large for model `m` in organization `ID` service tier `on_demand`',
      'org_01hx2y3z4abcdefghjkmnpqrst',
    ],
    [
      429,
      'This would exceed the rate limit for your organization (ID) of 30,000 a minute.',
      '0a1b2c3d-1111-4222-8333-444455556666',
    ],
    [429, "Quota exceeded for consumer 'project_number:ID'. Zoë is org-wide.", '123456789012'],
    [403, 'Project `ID` does not have access to model `o3`', 'proj_Ab3dEf6hIj9kLm2nOp5qRs8t'],
    [403, 'CachedContent not found (or permission denied)', ''],
  ])("passes on the provider's %i without the account's id: %s", async ([status, message, id]) => {
    const bodyWith = (name) => JSON.stringify({ error: { message: message.replace('ID', name) } });
    const site = await startMetered({ upstreamHeaders }, ({ method }, response) => {
      const coding = method === 'POST' ? { 'content-encoding': 'gzip' } : {};
      response.writeHead(status, { ...JSON_TYPE, ...coding, 'retry-after': '7' });
      response.end(method === 'POST' ? gzipSync(bodyWith(id)) : bodyWith(id));
    });
    for (const response of [await site.ask(), await site.call('/v1/models')]) {
      expect(response).toMatchObject({ status, headers: { 'retry-after': '7' }, body: bodyWith('(hidden)') });
    }
    expect(await site.used()).toEqual([0, 0, 0]);
  });
});
