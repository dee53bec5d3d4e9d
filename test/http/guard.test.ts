import { expect, test } from 'vitest';
import { createGuard } from '../../src/http/guard.ts';
import { routesSchema } from '../../src/http/routes.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

const ORIGIN = 'https://app.example.com';
const AGENT = { kind: 'caller', caller: { user: 'u', agent: 'a' } };
const INVALID = { kind: 'invalid', detail: 'It has expired.' };
const PREFLIGHT = { origin: ORIGIN, 'access-control-request-method': 'GET' };

function setUp({ user = [{ limit: 10, per: '1m' }], identity = AGENT, ...options } = {}) {
  const clock = { ms: 1_800_000_000_000 };
  const now = () => clock.ms;
  const routes = routesSchema.parse([
    { match: '/exempt', access: 'exempt' },
    { match: '/optional', access: 'optional' },
  ]);
  const quotas = createQuotas({ policy: { user }, now });
  const guard = createGuard({ quotas, routes, now, identify: () => identity, ...options });
  const send = async (target = '/', headers = {}, method = 'GET') => ({
    status: 200,
    ...(await guard({ method, target, header: (name) => headers[name] })),
  });
  const spend = async () => {
    for (let call = 0; call < 5; call++) expect((await send()).status).toBe(200);
  };
  return { clock, send, spend };
}

test('a wait of 200 ms is sent as one second, and is enough', async () => {
  const { clock, send, spend } = setUp();
  await spend();
  clock.ms += 59_800;
  expect((await send()).headers).toMatchObject({ 'retry-after': '1', 'retry-after-ms': '200' });
  clock.ms += 200;
  expect((await send()).status).toBe(200);
});

test("the wait is the minute's, and the day's once that is spent too", async () => {
  const user = [
    { limit: 10, per: '1m' },
    { limit: 20, per: '1d' },
  ];
  const { clock, send, spend } = setUp({ user });
  await spend();
  const minute = await send();
  expect(minute.headers['retry-after']).toBe('60');
  expect(minute.headers.ratelimit).toMatch(/^"grant_1m";r=0;t=60;/);
  clock.ms += 60_000;
  await spend();
  const day = await send();
  expect(Number(day.headers['retry-after'])).toBeGreaterThanOrEqual(86_340);
  expect(day.headers.ratelimit).toMatch(new RegExp(`^"grant_1d";r=0;t=${day.headers['retry-after']};`));
  expect(JSON.parse(day.body)['violated-policies']).toEqual(['grant_1d', 'grant_1m']);
});

test('preflights are free, and a script can read the refusal and its wait', async () => {
  const { send } = setUp({ cors: { origins: [ORIGIN] } });
  const answers = [];
  for (let pair = 0; pair < 6; pair++) {
    expect(await send('/', PREFLIGHT, 'OPTIONS')).toEqual({ kind: 'pass', status: 200, headers: {} });
    answers.push(await send('/', { origin: ORIGIN }));
  }
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200, 200, 429]);
  expect(answers[0].headers['access-control-expose-headers']).toContain('ratelimit-policy');
  expect(answers[5].headers['access-control-expose-headers'].split(', ')).toContain('retry-after');
  expect(answers[5].headers).toMatchObject({ 'access-control-allow-origin': ORIGIN, vary: 'Origin' });
});

test.each([
  { ...PREFLIGHT, 'content-length': '2' },
  { ...PREFLIGHT, 'transfer-encoding': 'chunked' },
  { ...PREFLIGHT, authorization: 'Bearer x' },
  { ...PREFLIGHT, cookie: 'sid=1' },
  { ...PREFLIGHT, 'x-http-method-override': 'POST' },
  { origin: ORIGIN },
  { 'access-control-request-method': 'GET' },
])('OPTIONS with %j is an ordinary call', async (headers) => {
  expect((await setUp({ identity: { kind: 'none' } }).send('/', headers, 'OPTIONS')).status).toBe(401);
});

test.each([
  [undefined, undefined],
  [{ origins: ['https://other.example.com'] }, undefined],
  [{ origins: ['*'] }, '*'],
])('with cors %j an unlisted origin is allowed %s, and no credentials', async (cors, allowed) => {
  const { headers } = await setUp({ cors, identity: INVALID }).send('/', { origin: ORIGIN });
  expect(headers['access-control-allow-origin']).toBe(allowed);
  expect(headers['access-control-allow-credentials']).toBeUndefined();
});

test.each([
  [{ kind: 'none' }, [401, 200, 200], 'Bearer'],
  [INVALID, [401, 200, 200], 'Bearer error="invalid_token", error_description="It has expired."'],
  [{ kind: 'unreachable' }, [503, 503, 200], undefined],
])('%j on a required, an optional and an exempt route gets %j', async (identity, statuses, challenge) => {
  const { send } = setUp({ identity });
  const answers = [await send(), await send('/optional'), await send('/exempt')];
  expect(answers.map(({ status }) => status)).toEqual(statuses);
  expect(answers[0].headers['www-authenticate']).toBe(challenge);
});

test('a known caller is charged on an optional route, but not on an exempt or ambiguous one', async () => {
  const { send } = setUp();
  expect((await send('/exempt')).caller).toBeUndefined();
  expect((await send('/exempt/../a')).status).toBe(400);
  expect((await send('/optional')).headers['x-ratelimit-remaining']).toBe('4');
});
