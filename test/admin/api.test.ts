import { expect, onTestFinished, test, vi } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { memorySettings } from '../../src/index.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { authorization, setUp } from './in-process.ts';

const looper = { user: 'ann', agent: 'looper' };
const BUDGET = { user: [{ limit: 1000, unit: 'tokens', resets: 'monthly' }, { concurrent: 2 }] };

test('a decision carries the response to send', async () => {
  const { post } = await setUp(undefined, { accountUrl: () => 'https://example.com/account' });
  const allowed = await post('charge', { caller: looper, cost: 5 });
  expect(allowed).toMatchObject({ allowed: true, remaining: 0, headers: { 'x-ratelimit-limit': '5' } });
  const refused = await post('charge', { caller: looper });
  expect(refused).toMatchObject({ allowed: false, reason: 'exhausted', scope: 'grant', status: 429 });
  expect(refused.headers['retry-after-ms']).toBe(`${refused.retryAfterMs}`);
  expect(JSON.parse(refused.body).detail).toContain('https://example.com/account');
  expect(await post('charge', { caller: looper, cost: 6 })).toMatchObject({ reason: 'too-costly' });
});

test('null stands for an absent value, and a caller under no limit has no remaining', async () => {
  const { post, used } = await setUp();
  await post('charge', { caller: { user: 'ann', person: true, agent: null, tenant: null }, cost: null });
  expect(await used()).toEqual([1]);
  expect(await post('charge', { caller: { address: '192.0.2.1' } })).toEqual({ allowed: true, headers: {} });
});

test('shadow mode allows, and names the refusal', async () => {
  const { post } = await setUp({ user: [{ limit: 2, per: '1h' }], shadow: true });
  await post('charge', { caller: looper });
  expect(await post('charge', { caller: looper })).toMatchObject({ allowed: true, shadow: { reason: 'exhausted' } });
});

test('settings apply to the next decision', async () => {
  const { post, used } = await setUp();
  const charge = (caller = looper) => post('charge', { caller });
  await post('share', { ...looper, share: '30%' });
  expect((await charge()).remaining).toBe(2);
  await post('pause', looper);
  expect(await charge()).toMatchObject({ reason: 'paused', status: 403 });
  await post('resume', looper);
  await post('share', { ...looper, share: null });
  expect((await charge()).remaining).toBe(3);
  await post('default-share', { user: 'ann', share: '0%' });
  expect((await charge({ user: 'ann', agent: 'new' })).reason).toBe('pending');
  await post('default-share', { user: 'ann', share: null });
  expect(await post('usage', { user: 'ann' })).toMatchObject({ defaultShare: '50%', defaultShareChosen: false });
  await post('forget', { user: 'ann' });
  expect(await used()).toEqual([0]);
});

test('an agent past the hundredth of a day is told how to get approved, unless its operator is denied', async () => {
  const policy = { user: [{ limit: 1000, per: '1h' }], operators: { bad: { clients: ['banned'], access: 'deny' } } };
  const { post } = await setUp(policy, { accountUrl: () => 'https://app.example/agents' });
  const charge = (agent) => post('charge', { caller: { user: 'ann', agent } });
  for (let i = 0; i < 100; i++) await charge(`id-${i}`);
  const { grants, tooManyNewAgents } = await post('usage', { user: 'ann' });
  expect([grants.length, tooManyNewAgents]).toEqual([100, true]);
  expect(grants.at(-1)).toMatchObject({ agent: 'id-99', surplus: true, limits: [{ used: 90, own: 1 }] });
  const refused = await charge('late');
  expect(refused).toMatchObject({ status: 403, reason: 'pending', scope: 'agents' });
  expect(JSON.parse(refused.body).detail).toMatch(
    /approves this one at https:\/\/app.example\/agents.*client ID: late$/,
  );
  expect((await charge('banned')).reason).toBe('denied');
  await post('share', { user: 'ann', agent: 'late', share: '10%' });
  expect((await charge('late')).allowed).toBe(true);
});

test('of many settlements one counts, and a bad one leaves the hold open', async () => {
  const { post, used } = await setUp(BUDGET);
  const { hold } = await post('hold', { caller: looper, cost: { tokens: 400 } });
  expect((await post('hold', { caller: looper })).status).toBe(429);
  expect((await post('settle', { hold, cost: { tokns: 1 } })).code).toBe('invalid-cost');
  expect(await used()).toEqual([400, 1]);
  const replies = await Promise.all([1, 2, 3].map(() => post('settle', { hold, cost: { tokens: 70 } })));
  expect(replies.filter(({ counted }) => counted)).toHaveLength(1);
  expect(await post('release', { hold })).toEqual({ counted: false });
  expect(await used()).toEqual([70, 0]);
});

test('a hold that outlives its lifetime frees its slot, and keeps its estimate until it is settled', async () => {
  const { post, used } = await setUp(BUDGET);
  const { hold } = await post('hold', { caller: looper, cost: { tokens: 400 }, lifetime: '20ms' });
  await vi.waitFor(async () => expect(await used()).toEqual([400, 0]), 5000);
  expect(await post('settle', { hold, cost: { tokens: 1 } })).toEqual({ counted: true });
  expect(await used()).toEqual([1, 0]);
});

test.each([
  ['charge', { caller: looper, cots: 2 }, /^cots: unknown key; did you mean cost/],
  ['charge', { caller: { user: 'ann' } }, /either an agent or person/],
  ['charge', { caller: { user: 7, agent: 'a' } }, /^caller.user: must be text/],
  ['charge', { caller: { ...looper, plan: 'gold' } }, /gold/],
  ['charge', { caller: looper, cost: -1 }, /^cost: must be a whole number/],
  ['charge', [], /^body: must be a mapping/],
  ['hold', { caller: looper, lifetime: '2d' }, /^lifetime: must be at most 1d/],
  ['release', { hold: 'x' }, /^hold: must be the id/],
  ['share', { ...looper, share: 25 }, /percent sign/],
  ['share', looper, /^share: /],
])('%s with %j is explained, and charges nothing', async (name, body, detail) => {
  const { post, used } = await setUp();
  expect(await post(name, body)).toMatchObject({ status: 400, detail: expect.stringMatching(detail) });
  expect(await used()).toEqual([0]);
});

test.each([
  [401, 'charge', { headers: {} }],
  [401, 'charge', { headers: { authorization: `${authorization}x` } }],
  [401, 'openapi.json', { method: 'GET', headers: {}, body: null }],
  [400, 'charge', { body: '{' }],
  [413, 'charge', { body: JSON.stringify({ caller: looper }).padEnd(40_000) }],
  [405, 'charge', { method: 'PUT' }],
  [404, 'chrage', {}],
])('a request that earns %i at %s gets a documented problem, and charges nothing', async (status, name, init) => {
  const { send, used, document } = await setUp();
  const response = await send(name, { body: JSON.stringify({ caller: looper }), ...init });
  expect([response.status, response.headers.get('content-type')]).toEqual([status, 'application/problem+json']);
  const { code } = await response.json();
  expect(document.components.responses.Problem.description).toMatch(new RegExp(`^- ${status}: .*\`${code}\``, 'm'));
  expect(await used()).toEqual([0]);
});

test.skipIf(!hasRedis)(
  'while Redis is away, even from the start, use is not reported and a pause is not forgotten',
  async () => {
    const { url, port, stop } = await startRedis();
    await stop();
    const { post, used } = await setUp(undefined, {}, { counters: redisCounters({ url }), settings: memorySettings() });
    await post('pause', looper);
    for (const name of ['usage', 'forget']) {
      expect(await post(name, { user: 'ann' })).toMatchObject({ status: 503, code: 'counters-unavailable' });
    }
    onTestFinished((await startRedis({ port })).stop);
    await vi.waitFor(async () => expect(await used()).toEqual([0]), 10_000);
    expect((await post('usage', { user: 'ann' })).grants).toMatchObject([{ agent: 'looper', barred: 'paused' }]);
  },
);
