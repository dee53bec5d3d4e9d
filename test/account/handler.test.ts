import express from 'express';
import { describe, expect, test } from 'vitest';
import { accountPage, nodeHandler, nodeRequest, pageSchema } from '../../src/account/index.ts';
import { createQuotas } from '../../src/index.ts';
import { runLoop, textOf } from './scenes.ts';
import { formOf, listen, ORIGIN, PAGE, POLICY, site } from './site.ts';

const as = (user) => ({ 'x-user': JSON.stringify(user) });
const PAUSE = { control: 'pause', agent: 'bot' };

describe('the API', () => {
  test('each control takes effect', async () => {
    const { api, call, get } = await site();
    await call('bot', 3);
    expect((await api('share', { agent: 'bot', share: '3%' })).status).toBe(204);
    expect(await call('bot')).toMatchObject({ reason: 'exhausted' });
    await api('reset', { agent: 'bot' });
    await api('pause', { agent: 'bot' });
    expect(await call('bot')).toMatchObject({ reason: 'paused' });
    await api('resume', { agent: 'bot' });
    expect(await call('bot')).toMatchObject({ allowed: true });
    await api('nickname', { agent: 'bot', nickname: 'Robbie' });
    await api('default-share', { share: '0%' });
    await call('new');
    expect((await (await get('/api/usage')).json()).grants).toMatchObject([
      { agent: 'bot', displayName: 'Robbie', share: '50%', history: [{ allowed: 4, refused: 2 }] },
      { agent: 'new', status: 'pending' },
    ]);
    await api('default-share', { share: null });
    expect(await call('newer')).toMatchObject({ allowed: true });
  });

  test('a bad request is answered with its cause, and changes nothing', async () => {
    const { api, call, get, grant, post } = await site();
    await call('bot');
    const answers = [
      [api('share', { agent: 'bot', share: 25 }), 400, /share: must be text/],
      [api('share', { agent: 'bot', share: '25' }), 422, /percent sign/],
      [api('pause', { agent: 'bot', user: 'bob' }), 400, /user: unknown key/],
      [api('pause', null), 400, /agent: must be text/],
      [api('nickname', { agent: 'bot', nickname: 'a\nb' }), 422, /one line/],
      [api('nickname', { agent: 'bot', nickname: 'a'.repeat(9000) }), 413, /too large/],
      [post('/api/pause', '{', { 'content-type': 'application/json' }), 400, /JSON/],
      [post('/api/pause', '{"agent":"bot"}'), 415, /application\/json/],
      [get('/api/pause?agent=bot'), 405, /not understood/],
    ];
    for (const [answer, status, detail] of answers) {
      expect(await (await answer).json()).toMatchObject({ status, detail: expect.stringMatching(detail) });
    }
    expect(await grant('bot')).toMatchObject({ share: '50%', paused: false, nickname: undefined });
  });
});

describe('who may ask', () => {
  test.each([{ user: 'ada', agent: 'bot' }, { user: 'ada', machine: true }, { address: '192.0.2.1' }])(
    '%j can neither read nor change anything',
    async (caller) => {
      const { api, call, get, grant, submit } = await site({ basePath: '/settings/agents' });
      await call('bot');
      const bot = { ...as(caller), origin: ORIGIN };
      const answers = [
        get('', bot),
        get('/api/usage', bot),
        get('/x', bot),
        api('pause', PAUSE, bot),
        submit(PAUSE, bot),
      ];
      for (const answer of answers) expect((await answer).status).toBe(403);
      expect((await grant('bot')).paused).toBe(false);
    },
  );

  test('only a request for the page is sent to sign in', async () => {
    const { get, submit } = await site({ signIn: () => new URL('/login', ORIGIN) });
    expect((await get('', as(null))).headers.get('location')).toBe(`${ORIGIN}/login`);
    for (const answer of [get('/api/usage', as(null)), submit(PAUSE, as(null)), (await site()).get('', as(null))]) {
      expect((await answer).status).toBe(401);
    }
  });

  test.each([{ user: 'bob' }, { user: 'ada', tenant: 'other' }])('%j cannot reach another’s agent', async (other) => {
    const { api, call, get, quotas } = await site();
    await call('secret-bot', 1, { tenant: 'own' });
    expect(await (await get('', as(other))).text()).not.toContain('secret-bot');
    expect((await api('pause', { agent: 'secret-bot' }, as(other))).status).toBe(404);
    expect((await quotas.usage(other)).grants).toEqual([]);
    expect(await call('secret-bot', 1, { tenant: 'own' })).toMatchObject({ allowed: true });
  });

  test.each([
    [{ 'sec-fetch-site': 'same-origin', origin: 'https://public.example' }, undefined, 303],
    [{ origin: 'https://public.example' }, 'https://public.example/', 303],
    [{ origin: 'http://app.example' }, ORIGIN, 403],
    [{ 'sec-fetch-site': 'same-site', origin: 'https://blog.app.example' }, undefined, 403],
    [{ 'sec-fetch-site': 'cross-site', origin: 'http://app.example' }, undefined, 403],
    [{ origin: 'https://other.example' }, undefined, 403],
    [{ origin: 'null' }, undefined, 403],
    [{}, undefined, 403],
  ])('a form with %j, where the origin option is %s, gets %i', async (headers, origin, status) => {
    const { call, grant, submit } = await site({ origin });
    await call('bot');
    expect((await submit(PAUSE, headers)).status).toBe(status);
    expect((await grant('bot')).paused).toBe(status === 303);
  });

  test('the API refuses other sites too', async () => {
    expect(
      (await (await site()).api('default-share', { share: '0%' }, { origin: 'https://other.example' })).status,
    ).toBe(403);
  });

  test('the page cannot be framed or cached, and allows only its own style and script', async () => {
    const { headers } = await (await site()).get();
    expect(headers.get('cache-control')).toBe('no-store');
    expect(headers.get('content-security-policy')).toMatch(/^default-src 'none';.*frame-ancestors 'none'/);
    expect(headers.get('content-security-policy')).not.toContain('unsafe');
  });
});

describe('the share field', () => {
  test.each([
    ['25', '25%'],
    [' 25 % ', '25%'],
    ['12,5', '12.5%'],
    ['.5', '0.5%'],
    ['２５％', '25%'],
  ])('%j is %s', async (share, stored) => {
    const { call, grant, submit } = await site();
    await call('two\nlines');
    await submit({ control: 'share', agent: 'two\nlines', share });
    expect((await grant('two\nlines')).share).toBe(stored);
  });

  test.each(['150%', '-1', 'abc', '', '1,000', '"><img>'])('%j gets a message and changes nothing', async (share) => {
    const { call, grant, submit } = await site();
    await call('bot');
    const response = await submit({ control: 'share', agent: 'bot', share });
    expect(response.status).toBe(422);
    const body = await response.text();
    expect(body).toMatch(/-fault"[^>]*>Enter a number from 0 to 100/);
    expect(body).not.toContain('<img');
    expect((await grant('bot')).shareChosen).toBe(false);
  });
});

describe('what is shown', () => {
  test('a name is the nickname, else the application’s, else the agent’s own, else its id', async () => {
    const describeAgent = ({ agent }) => (agent === 'e' ? Promise.reject(new Error()) : agent < 'd' ? 'Hook' : null);
    const { call, get, quotas } = await site({ agents: { a: 'Listed', b: 'Listed' }, describeAgent });
    for (const agent of 'abcde') await call(agent, 1, { agentName: 'Own' });
    await call('toString');
    await quotas.setNickname({ user: 'ada', agent: 'a' }, 'Nick');
    const { grants } = await (await get('/api/usage')).json();
    expect(grants.map(({ displayName }) => displayName)).toEqual(['Nick', 'Listed', 'Hook', 'Own', 'Own', 'toString']);
  });

  test.each([
    ['✓✔️☑✅√🗸 Acme', 'Acme'],
    ['\u202eAc\u200bme\u2066\n bot', 'Acme bot'],
    [`e${'\u0301'.repeat(90)}`, 'e\u0301\u0301\u0301'],
    ['\u3164\u2800', 'bot'],
    ['x'.repeat(200), `${'x'.repeat(59)}…`],
    ['सहायक 助手', 'सहायक 助手'],
  ])('the self-reported name %j is shown as %j', async (agentName, displayName) => {
    const { call, get } = await site();
    await call('bot', 1, { agentName });
    expect((await (await get('/api/usage')).json()).grants).toMatchObject([{ displayName }]);
  });

  test('names, ids and searches stay text, and only a verified operator gets a badge', async () => {
    const { call, get, quotas } = await site();
    const markup = '"><img class="badge">';
    await call(markup, 1, { agentName: markup });
    await call('acme-bot');
    await quotas.setNickname({ user: 'ada', agent: 'acme-bot' }, markup);
    const body = await (await get()).text();
    expect(body + (await (await get(`?q=${markup}`)).text())).not.toContain('<img');
    expect(body.match(/class="badge"/g)).toHaveLength(1);
    expect(body).toContain('Self-reported name');
  });

  test('the bar adds up to the quota, counting surplus agents once', async () => {
    const { call, get, quotas } = await site();
    for (let i = 0; i < 13; i++) await call(`bot${i}`, 2);
    await quotas.charge({ user: 'ada', person: true }, { cost: 5 });
    const text = await textOf(get());
    expect(text).toContain('31 of 100 calls per minute in use');
    expect(text).toMatch(/You 5(“bot\d” 2){4}9 others 18Free 54Still kept for you 15/);
    expect(text.match(/Sharing an allowance/g)).toHaveLength(3);
  });

  test('a surplus agent shows its own use, and keeps it when it is approved', async () => {
    const { api, call, get, grant } = await site();
    for (let i = 0; i < 21; i++) await call(`bot${i}`);
    await call('late', 7);
    expect(await textOf(get())).toContain('minute. “late” 7');
    expect(await textOf(get('?q=late'))).toMatch(/by all that share 18 of 50 calls per minute 7 by this agent/);
    await api('share', { agent: 'late', share: '10%' });
    expect(await grant('late')).toMatchObject({ surplus: false, limits: [{ used: 7, limit: 10 }] });
    expect(await textOf(get())).toContain('28 of 100 calls per minute in use');
  });

  test('only after too many new agents may an unlisted id be approved, and only so many that never call', async () => {
    const { api, call, get } = await site();
    const approve = async (agent) => (await api('share', { agent, share: '5%' })).status;
    for (let i = 0; i < 99; i++) await call(`bot${i}`);
    expect(await textOf(get())).not.toContain('Too many new agents');
    expect(await approve('late')).toBe(404);
    await call('bot99');
    expect(await textOf(get())).toContain('Too many new agents');
    expect((await api('pause', { agent: 'late' })).status).toBe(404);
    const statuses = [];
    for (let i = 0; i <= 100; i++) statuses.push(await approve(`invented${i}`));
    expect(statuses).toEqual([...Array(100).fill(204), 404]);
  });

  test('an agent is limited while it loops, but not for one burst of refusals', async () => {
    const app = await site();
    await app.call('burst', 90);
    await runLoop(app, 'loop');
    expect((await (await app.get('/api/usage')).json()).grants).toMatchObject([
      { status: 'active' },
      { status: 'limited' },
    ]);
  });

  test('what a removed agent has used stays in the bar, under no agent’s name', async () => {
    const { call, get, quotas } = await site();
    await call('gone', 7);
    await quotas.revoke({ user: 'ada', agent: 'gone' });
    expect(await textOf(get())).toContain('minute. Removed agents 7Free 73');
  });

  test.each([
    [{ limit: 100, per: '90s' }, /Up to 50 calls per 90 seconds/],
    [
      { limit: 100, resets: 'monthly', unit: 'input_tokens' },
      /in 29 days, on July 1 \(UTC\)\..*Up to 50 input tokens per month/,
    ],
    [
      { limit: 100, resets: 'daily', timeZone: 'America/New_York' },
      /in 16 hours, at midnight Eastern Time\..*Up to 50 calls per day/,
    ],
    [{ concurrent: 4 }, /Up to 2 calls at once/],
  ])('the limit %j reads %s', async (limit, words) => {
    expect(await textOf((await site({}, { user: [limit] })).get())).toMatch(words);
  });

  test('an operator’s cap is named where it binds, and bounds what a share comes to', async () => {
    const acme = { clients: ['bot'], displayName: 'Acme Inc.', maxShare: '30%' };
    const app = await site({}, { ...POLICY, operators: { acme }, unverified: { maxShare: '10%' } });
    const { api, call, get } = app;
    await call('bot');
    expect(await textOf(get())).toMatch(
      /Verified: Acme Inc\..*Up to 30 calls per minute This service gives it at most 30%.*New agents.*Up to 30 calls per minute Some agents can have at most 10%/,
    );
    await api('share', { agent: 'bot', share: '30%' });
    expect(await textOf(get())).not.toContain('gives it at most');
    await runLoop(app, 'bot');
    expect(await textOf(get())).toMatch(/Keeps hitting its limit.*A higher share would give it no more/);
  });

  test('an operator that is denied or dropped later is not shown as welcome or verified', async () => {
    const { call, get, quotas } = await site();
    await call('acme-bot');
    quotas.setPolicy({ user: POLICY.user, unverified: { access: 'deny' } });
    const text = await textOf(get());
    expect(text).toContain('Not allowed');
    expect(text).not.toContain('Verified');
  });

  test('a shadow limit is not shown, and marks no agent', async () => {
    const { call, get } = await site({}, { user: [{ limit: 10, per: '1h', shadow: true }, ...POLICY.user] });
    await call('bot', 30);
    expect(await (await get('/api/usage')).json()).toMatchObject({
      limits: [{ name: '1m' }],
      grants: [{ status: 'active', limits: [{ used: 30, limit: 50 }], history: [{ allowed: 30, refused: 0 }] }],
    });
    expect(await textOf(get())).not.toContain('per hour');
  });

  test('in shadow mode the page offers only what holds, which is pausing', async () => {
    const { call, get, submit } = await site({}, { ...POLICY, agentShare: '0%', shadow: true });
    expect(await call('bot')).toMatchObject({ allowed: true });
    const text = await textOf(get());
    expect(text).toMatch(/No limit applies.*Pause/);
    expect(text).not.toMatch(/per minute|approv|Share|refused/);
    await submit(PAUSE);
    expect(await call('bot')).toMatchObject({ reason: 'paused' });
  });

  test('in shadow mode a share that the user had set to 0% still holds, and can be reset', async () => {
    const { call, get, quotas } = await site({}, { ...POLICY, shadow: true });
    await quotas.setShare({ user: 'ada', agent: 'bot' }, '0%');
    expect(await call('bot')).toMatchObject({ allowed: false });
    expect(await textOf(get())).toMatch(/No share.*Reset to default/);
  });

  test('the product’s name, colours, language and texts can be replaced', async () => {
    const brand = { name: 'Beispiel', locale: 'de', light: { accent: '#ffcc00' } };
    const texts = { title: 'Agenten', calls: 'Aufrufe', rolling: '{amount} pro {period}' };
    const body = await (await (await site(pageSchema.parse({ brand, texts }))).get()).text();
    for (const part of ['Agenten · Beispiel', '100 Aufrufe pro Minute', '--accent: #ffcc00'])
      expect(body).toContain(part);
  });
});

test('while the database is away, the page says what it could not do, and no more', async () => {
  const { api, breakDatabase, call, get, submit } = await site();
  await call('bot');
  await breakDatabase();
  expect(await textOf(get())).toMatch(/1 of 50 calls per minute.*Not available right now/);
  for (const user of ['ada', 'not-in-memory']) {
    const headers = { ...as({ user }), origin: ORIGIN };
    for (const answer of [await submit(PAUSE, headers), await api('pause', { agent: 'bot' }, headers)]) {
      expect(answer.status).toBe(503);
      const body = await answer.text();
      expect(body.replace(/<body[^>]*>/, '')).toContain('could not save');
      expect(body).not.toContain('grantquota_');
    }
  }
  expect((await get('', as({ user: 'not-in-memory' }))).status).toBe(503);
});

describe('setting up', () => {
  test('settings that a restart would lose must be meant', async () => {
    const options = { quotas: createQuotas({ policy: { user: [{ limit: 1, per: '1m' }] } }), user: () => null };
    expect(() => accountPage(options)).toThrow(/allowVolatileSettings/);
    expect((await accountPage({ ...options, allowVolatileSettings: true })(new Request(PAGE))).status).toBe(401);
  });

  test.each([
    [{ brand: { light: { accent: 'red}' } } }, /brand.light.accent: must be a colour/],
    [{ brand: { locale: 'en_US' } }, /language tag/],
    [{ texts: { titel: 'x' } }, /did you mean title/],
    [{ texts: { verified: '{name}' } }, /\{operator\}/],
    [{ basePath: 'agents' }, /starts with a slash/],
    [{ origin: 'app.example' }, /origin: must be an http/],
  ])('%j is refused', async (options, message) => {
    await expect(site(options)).rejects.toThrow(message);
  });

  test.each([undefined, '/settings/agents', '/settings/agents/'])('basePath %s works', async (basePath) => {
    const { get } = await site({ basePath });
    for (const path of ['', '/', '/api/usage']) expect((await get(path)).status).toBe(200);
    expect((await get('/other')).status).toBe(basePath ? 404 : 200);
  });

  test.each([true, false])('it mounts in Express (body parsers: %s), and leaves globals alone', async (parses) => {
    const globals = [Request, Response];
    const { call, grant, page } = await site({ basePath: '/my/agents', user: (request) => nodeRequest(request).who() });
    await call('bot');
    const app = express();
    if (parses) app.use(express.json(), express.urlencoded());
    app.use((req, _res, next) => {
      req.who = () => (req.query.broken ? Promise.reject(new Error('no session')) : { user: 'ada' });
      next();
    });
    app.use('/my/agents', nodeHandler(page));
    app.use((error, _req, res, _next) => res.status(500).send(error.message));
    const origin = await listen(app);
    const post = (path, body, headers) => fetch(`${origin}/my/agents${path}`, { method: 'POST', body, headers });

    expect(await textOf(post('', formOf(PAUSE), { origin }))).toContain('“bot” is paused.');
    const json = { 'content-type': 'application/json' };
    await post('/api/share', '{"agent":"bot","share":"5%"}', json);
    expect((await grant('bot')).share).toBe('5%');
    expect((await post('/api/pause', JSON.stringify({ agent: 'x'.repeat(20_000) }), json)).status).toBe(413);
    expect(await textOf(fetch(`${origin}/my/agents?broken=1`))).toBe('no session');
    expect([Request, Response]).toEqual(globals);
  });
});
