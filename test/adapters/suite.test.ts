import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startIssuer } from '../support/issuer.ts';
import { FRAMEWORKS, header } from './frameworks.ts';

const A = { user: 'u', agent: 'a' };
const REQUESTS = { limit: 10, per: '1m' };
const TOKENS = { limit: 1000, unit: 'tokens', per: '1h' };
const ONE_SLOT = { concurrent: 2 };

function caller(request) {
  const [user, agent] = [header(request, 'user'), header(request, 'agent')];
  if (!user) return undefined;
  return agent ? { user, agent } : { user, person: true };
}

const quotasOf = (policy) => createQuotas({ policy: { user: [REQUESTS], ...policy }, now: () => 1_800_000_000_000 });

/** A handler whose responses stay open until the test ends them. */
function streaming() {
  const open = [];
  const handle = (tools) => {
    const cancel = vi.fn();
    const start = (controller) => {
      controller.enqueue(Buffer.from('first'));
      open.push({ ...tools, controller, cancel });
    };
    return new Response(new ReadableStream({ start, cancel }));
  };
  return { open, handle };
}

describe.each(Object.entries(FRAMEWORKS))('%s', (_name, start) => {
  async function serve({ policy, layers = [{}], quotas = quotasOf(policy), ...app } = {}) {
    const handle = vi.fn(async (tools) => (app.handle ? app.handle(tools) : Response.json(tools.caller ?? null)));
    const options = layers.map((layer) => ({ quotas, caller, ...layer }));
    const url = await start(options, { quotas, user: caller, allowVolatileSettings: true }, handle);
    const get = (path = '/', headers = A, init = {}) => fetch(url + path, { headers, redirect: 'manual', ...init });
    const passes = async (calls, ...request) => {
      let passed = 0;
      for (let call = 0; call < calls; call++) if ((await get(...request)).ok) passed++;
      return passed;
    };
    const used = async () => (await quotas.usage({ user: 'u' })).limits.map((limit) => limit.used);
    return { url, quotas, handle, get, passes, used };
  }

  test('a looping agent is refused while the other agent and the person are served', async () => {
    const { get, passes, handle } = await serve();
    expect(await passes(8)).toBe(5);
    const refused = await get();
    expect(Object.fromEntries(refused.headers)).toMatchObject({
      'content-type': 'application/problem+json',
      'retry-after': '60',
      'ratelimit-policy': '"grant_1m";q=5;w=60, "user_1m";q=10;w=60',
    });
    expect([refused.status, await refused.json()]).toMatchObject([429, { 'violated-policies': ['grant_1m'] }]);
    expect(await (await get('/', { user: 'u', agent: 'b' })).json()).toEqual({ user: 'u', agent: 'b' });
    expect((await get('/', { user: 'u' })).headers.get('ratelimit')).toMatch(/^"user_1m";r=3;/);
    expect((await get('/', {})).status).toBe(401);
    expect(handle).toHaveBeenCalledTimes(7);
  });

  test('twenty users of one hosted agent at one address all pass', async () => {
    const { passes } = await serve();
    for (let user = 0; user < 20; user++) expect(await passes(1, '/', { user: `u${user}`, agent: 'hosted' })).toBe(1);
  });

  test('identify takes the place of caller', async () => {
    const [issuer, quotas] = [await startIssuer(), quotasOf()];
    onTestFinished(() => issuer.close());
    const identify = createIdentifier({ ...issuer.auth, quotas });
    const { get } = await serve({ quotas, layers: [{ caller: undefined, identify }] });
    const authorization = `Bearer ${await issuer.sign({ sub: 'u', client_id: 'a' })}`;
    expect(await (await get('/', { authorization })).json()).toMatchObject(A);
    expect((await get('/', { authorization: 'Bearer x' })).headers.get('www-authenticate')).toContain('invalid_token');
  });

  test("a route's own cost is charged in full, once", async () => {
    const { get, used } = await serve();
    expect((await get('/export')).headers.get('x-ratelimit-remaining')).toBe('2');
    const refused = await get('/export');
    expect(refused.status).toBe(429);
    expect(refused.headers.get('ratelimit')).toMatch(/^"grant_1m";r=2;[^,]*, "user_1m"[^,]*$/);
    expect(await used()).toEqual([3]);
  });

  test('routes set cost and access by path', async () => {
    const routes = [
      { match: '/dear', cost: 6 },
      { match: '/health', access: 'exempt' },
    ];
    const { get } = await serve({ layers: [{ routes }] });
    expect(await (await get('/DEAR/')).json()).toMatchObject({ reason: 'too-costly' });
    const health = await get('/health', {});
    expect([health.status, health.headers.get('ratelimit')]).toEqual([200, null]);
  });

  test('two middlewares on the same quotas count a request once, and on separate quotas once each', async () => {
    const other = quotasOf({ user: [{ limit: 100, per: '1h' }] });
    const { get, used } = await serve({ layers: [{}, {}, { quotas: other }] });
    const names = (await get()).headers.get('ratelimit-policy').match(/\w+(?=")/g);
    expect(names.sort()).toEqual(['grant_1h', 'grant_1m', 'user_1h', 'user_1m']);
    expect([await used(), (await other.usage({ user: 'u' })).limits[0].used]).toEqual([[1], 1]);
  });

  test("the handler's headers are merged with ours", async () => {
    const theirs = { 'access-control-expose-headers': 'etag', ratelimit: '"app";r=1' };
    const { get } = await serve({ handle: () => new Response('made', { status: 201, headers: theirs }) });
    const { status, headers } = await get('/', { ...A, origin: 'https://app.example.com' });
    expect(status).toBe(201);
    expect(headers.get('access-control-expose-headers')).toMatch(/^etag, ratelimit, /);
    expect(headers.get('ratelimit')).toMatch(/^"grant_1m";r=4;.*, "app";r=1$/);
  });

  test('a response with immutable headers gets ours', async () => {
    const { get } = await serve({ handle: () => fetch('data:,hello') });
    expect((await get()).headers.has('ratelimit')).toBe(true);
  });

  test('a redirect with no body gets no rate-limit fields, and frees its slot', async () => {
    const handle = () => Response.redirect('https://example.com/');
    const { get, used } = await serve({ policy: { user: [REQUESTS, ONE_SLOT] }, handle });
    const { status, headers } = await get();
    expect([status, headers.get('location'), headers.has('ratelimit')]).toEqual([302, 'https://example.com/', false]);
    await expect.poll(used).toEqual([1, 0]);
  });

  test('a stream keeps its slot until it ends, and then its latest report counts', async () => {
    const { open, handle } = streaming();
    const { get, used } = await serve({
      policy: { user: [TOKENS, ONE_SLOT] },
      layers: [{ cost: { tokens: 100 }, waitMs: 0 }],
      handle,
    });
    const response = await get();
    for (const tokens of [10, 30]) open[0].report({ tokens });
    expect(() => open[0].report({ token: 1 })).toThrow('the policy counts only');
    expect([(await get()).status, await used()]).toEqual([429, [100, 1]]);
    open[0].controller.close();
    expect(await response.text()).toBe('first');
    await expect.poll(used).toEqual([30, 0]);
  });

  test('a client that leaves frees its slot and stops the stream', async () => {
    const { open, handle } = streaming();
    const { get, used } = await serve({ policy: { user: [ONE_SLOT] }, handle });
    await (await get()).body.cancel();
    await expect.poll(used).toEqual([0]);
    await vi.waitFor(() => expect(open[0].cancel).toHaveBeenCalled(), 5000);
  });

  test('a HEAD request frees its slot', async () => {
    const handle = () => new Response(ReadableStream.from([...'chunks'].map((text) => Buffer.from(text))));
    const { get, used } = await serve({ policy: { user: [REQUESTS, ONE_SLOT] }, handle });
    expect((await get('/', A, { method: 'HEAD' })).status).toBe(200);
    await expect.poll(used).toEqual([1, 0]);
  });

  test('a pause breaks off a stream', async () => {
    const logged = vi.spyOn(console, 'error').mockImplementation(() => {});
    onTestFinished(() => logged.mockRestore());
    const { open, handle } = streaming();
    const { get, quotas, used } = await serve({ policy: { user: [ONE_SLOT] }, handle });
    const response = await get();
    await quotas.pause(A);
    await expect(response.text()).rejects.toThrow('terminated');
    await vi.waitFor(() => expect(open[0].cancel).toHaveBeenCalled(), 5000);
    expect([(await get()).status, await used()]).toEqual([403, [0]]);
  });

  test('a handler that throws is charged, and frees its slot', async () => {
    const handle = () => Promise.reject(new Error('broken'));
    const { get, used } = await serve({ policy: { user: [REQUESTS, ONE_SLOT] }, handle });
    expect(await (await get()).text()).toBe('broken');
    await expect.poll(used).toEqual([1, 0]);
  });

  test.each([
    ['either an agent or person', () => ({ user: 'u' })],
    ['the caller function failed', () => Promise.reject(undefined)],
  ])('a faulty caller function reaches the error handler as "%s", and not the route', async (message, faulty) => {
    const { get, handle } = await serve({ layers: [{ caller: faulty }] });
    expect(await (await get()).text()).toContain(message);
    expect(handle).not.toHaveBeenCalled();
  });

  test.for([
    [{ cost: -1 }, 'options.cost: must be a whole number'],
    [{ route: [] }, 'did you mean routes?'],
    [{ caller: undefined }, 'options.caller: must be a function'],
    [{ cost: { tokens: 5 } }, 'options.cost.tokens: is not a unit of the policy'],
    [{ routes: [{ match: '/chat', cost: { tokens: 5 } }] }, 'options.routes[0].cost.tokens: is not a unit'],
  ])('bad options are an error at start: $1', async ([options, message]) => {
    await expect(serve({ layers: [options] })).rejects.toThrow(message);
  });

  test('shadow mode lets an unknown caller through, and says so', async () => {
    const onShadow = vi.fn();
    const { get } = await serve({ policy: { shadow: true }, layers: [{ onShadow }] });
    expect(await (await get('/', {})).json()).toBeNull();
    expect(onShadow.mock.calls).toMatchObject([[{ status: 401 }]]);
  });

  test('a person with nothing left pauses an agent on the account page, which is closed to agents', async () => {
    const { url, get, passes } = await serve();
    const person = { user: 'u', origin: url };
    await get();
    expect(await passes(10, '/', person)).toBe(9);
    expect(await (await get('/account', person)).text()).toContain('<form');
    expect([(await get('/account')).status, (await get('/account', {})).status]).toEqual([403, 401]);

    const form = new URLSearchParams({ control: 'pause', agent: Buffer.from('a').toString('base64url') });
    expect((await get('/account', person, { method: 'POST', body: form })).status).toBe(303);
    expect((await get()).status).toBe(403);
    const json = { ...person, 'content-type': 'application/json' };
    expect((await get('/account/api/resume', json, { method: 'POST', body: '{"agent":"a"}' })).ok).toBe(true);
    expect((await get()).status).toBe(429);
  });
});
