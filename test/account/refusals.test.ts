import fc from 'fast-check';
import { expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { onMemoryAndRedis, send } from '../support/stores.ts';
import { FOUR_LIMITS, runLoop, spend, textOf } from './scenes.ts';
import { POLICY, site } from './site.ts';

const DAILY = [{ limit: 100, resets: 'daily' }];
const POOL = [{ limit: 5, resets: 'daily' }];

test('a dry run says what the call itself is then told, and counts nothing', async () => {
  const step = fc.record({
    agent: fc.constantFrom('a', 'b', 'c', undefined),
    user: fc.constantFrom('ada', 'ada', 'bob'),
    tokens: fc.integer({ min: 1, max: 40 }),
    afterMs: fc.integer({ min: 0, max: 9000 }),
  });
  const outcomes = new Set();
  const property = fc.asyncProperty(fc.array(step, { minLength: 40 }), async (steps) => {
    let time = Date.UTC(2026, 5, 1);
    const user = [
      { limit: 12, per: '1m' },
      { limit: 150, unit: 'tokens', per: '1m' },
    ];
    const policy = { user, unverified: { limits: [{ limit: 22, resets: 'daily' }] } };
    const quotas = createQuotas({ policy, now: () => time });
    for (const { user, agent, tokens, afterMs } of steps) {
      time += afterMs;
      const grant = agent && { agent, operator: undefined, surplus: false, share: 5000 };
      const [trial] = await internalsOf(quotas).dryRun({ user }, [{ grant, request: { cost: { tokens } } }]);
      const real = await quotas.charge(agent ? { user, agent } : { user, person: true }, { cost: { tokens } });
      expect([trial.allowed, trial.scope]).toEqual([real.allowed, real.scope]);
      outcomes.add(real.scope);
    }
    await quotas.close();
  });
  await fc.assert(property, { seed: 17, numRuns: 30 });
  expect(outcomes).toEqual(new Set([undefined, 'grant', 'agents', 'user', 'operator']));
});

onMemoryAndRedis((open) => {
  test('a dry run in a process that has had no calls sees the use of the others', async () => {
    const { quotas, join } = open({ user: DAILY, operators: { acme: { clients: ['pooled'], limits: POOL } } });
    await quotas.charge({ user: 'ada', agent: 'busy' }, { cost: 50 });
    await quotas.charge({ user: 'bob', agent: 'pooled' }, { cost: 5 });
    const trials = [['busy'], ['pooled', 'acme'], ['idle']].map(([agent, operator]) => ({
      grant: { agent, operator, surplus: false, share: 5000 },
      request: { cost: 1 },
    }));
    const decisions = await internalsOf(join()).dryRun({ user: 'ada' }, trials);
    expect(decisions.map(({ scope }) => scope)).toEqual(['grant', 'operator', undefined]);
  });

  test('a dry run does not take a pool’s leased units for spent', async () => {
    const { quotas } = open({
      user: [{ limit: 10_000, resets: 'daily' }],
      unverified: { limits: [{ limit: 1000, resets: 'daily' }] },
    });
    await send(quotas, { user: 'ada', agent: 'bot' }, 20);
    const grant = { agent: 'bot', operator: undefined, surplus: false, share: 5000 };
    const decisions = await internalsOf(quotas).dryRun(
      { user: 'ada' },
      [980, 981].map((cost) => ({ grant, request: { cost } })),
    );
    expect(decisions.map(({ scope }) => scope)).toEqual([undefined, 'operator']);
  });
});

test('an agent at its own share is told to get a higher one, and passes once it has', async () => {
  const { api, call, get } = await site({}, { user: DAILY });
  await call('bot', 50);
  expect(await textOf(get())).toContain(
    'It has reached its share of your 100 calls per day. It can call again in 12 hours. Raise its share',
  );
  await api('share', { agent: 'bot', share: '60%' });
  expect(await textOf(get())).not.toContain('Out of quota');
  expect(await call('bot')).toMatchObject({ allowed: true });
});

test.each([
  ['its operator’s cap', { user: DAILY, unverified: { maxShare: '30%' } }, 'reached its share'],
  ['the agents’ ceiling', { user: DAILY, agentShare: '100%' }, 'reached its share'],
  ['the unverified pool', { user: DAILY, unverified: { limits: POOL } }, 'all unverified agents share'],
  ['its operator’s pool', { user: DAILY, operators: { Acme: { clients: ['bot'], limits: POOL } } }, 'from Acme share'],
  ['the tenant’s pool', { user: DAILY, tenant: { limits: POOL } }, 'your whole organisation shares'],
  ['the service’s pool', { user: DAILY, service: POOL }, 'all users of this service share'],
])('an agent that is held back by %s is not told to get a higher share', async (_, policy, reason) => {
  const { call, get } = await site({ user: () => ({ user: 'ada', tenant: 't' }) }, policy);
  expect(await call('bot', 81, { tenant: 't' })).toMatchObject({ allowed: false });
  const text = await textOf(get());
  expect(text).toContain(reason);
  expect(text).not.toMatch(/raise its share/i);
});

test('when the person has spent the rest, the reason is the whole limit', async () => {
  const { call, get, quotas } = await site({}, { user: DAILY });
  await call('bot', 10);
  await quotas.charge({ user: 'ada', person: true }, { cost: 90 });
  expect(await textOf(get())).toMatch(/0 calls left for you.*You and your agents together have reached your 100 calls/);
});

test('an agent whose usual call no longer fits is shown as refused, though a little is left', async () => {
  const app = await site({}, FOUR_LIMITS);
  await spend(app, 'bot', { microusd: 3_000_000 });
  expect(await textOf(app.get())).not.toContain('Out of quota');
  await spend(app, 'bot', { microusd: 3_000_000 });
  expect(await textOf(app.get())).toMatch(/its share of your \$10 per day.*\$3 of \$5 per day.*hours \$3 1 refused/);
});

test('an agent whose one call overran its share is told when it gets more, and that a higher share helps', async () => {
  const app = await site({}, FOUR_LIMITS);
  const hold = await app.quotas.hold({ user: 'ada', agent: 'bot' }, { cost: { microusd: 1000 } });
  await hold.settle({ microusd: 6_000_000 });
  const { retryAfterMs } = await spend(app, 'bot', { microusd: 1000 });
  const { grants } = await (await app.get('/api/usage')).json();
  expect(grants[0].refusal).toMatchObject({ until: app.clock.now + retryAfterMs, higherShareHelps: true });
  await app.api('share', { agent: 'bot', share: '70%' });
  expect(await spend(app, 'bot', { microusd: 1000 })).toMatchObject({ allowed: true });
});

test('the override of a tenant’s plan is shown without the tenant’s own limits', async () => {
  const policy = { user: DAILY, plans: { pro: { user: DAILY } } };
  const { get, quotas } = await site({ user: () => ({ user: 'ada', tenant: 't' }) }, policy);
  await quotas.override({ tenant: 't' }, { plan: 'pro', limits: POOL });
  const { override } = await (await get('/api/usage')).json();
  expect([override.plan, override.limits]).toEqual(['pro', undefined]);
});

test('a spent budget is no news to an agent that does not draw on it', async () => {
  const app = await site({}, { ...FOUR_LIMITS, agentShare: '100%' });
  await spend(app, 'costly', { microusd: 8_000_000 });
  await app.call('free');
  const { grants, limits } = await (await app.get('/api/usage')).json();
  expect(grants.map(({ refusal }) => refusal?.limit)).toEqual([limits[2].name, undefined]);
  expect(limits[2]).toMatchObject({ left: 2_000_000, agentsOutUntil: Date.UTC(2026, 5, 2) });
});

test('units that running calls have reserved are shown, and named as the reason', async () => {
  const { get, quotas } = await site({}, FOUR_LIMITS);
  const hold = () => quotas.hold({ user: 'ada', agent: 'bot' }, { cost: { tokens: 10 }, upTo: { tokens: 500_000 } });
  await hold();
  expect(await hold()).toMatchObject({ allowed: false });
  expect(await textOf(get())).toMatch(/Reserved by running calls 499,990.*Running calls have reserved what it could/);
});

test('a loop is marked while it lasts, also for an agent that shares an allowance, and only in its tenant', async () => {
  const app = await site();
  for (let i = 0; i < 10; i++) await app.call(`bot${i}`);
  await runLoop(app, 'late');
  await runLoop(app, 'bot0', { tenant: 'other' });
  const looping = async () => (await (await app.get('/api/usage')).json()).grants.filter(({ looping }) => looping);
  expect(await looping()).toMatchObject([{ agent: 'late', status: 'surplus' }]);
  app.clock.now += 11_000;
  expect(await looping()).toEqual([]);
});

test('an agent that calls with no tenant has its reason, but is no spender of the tenant’s limit', async () => {
  const app = await site({ user: () => ({ user: 'ada', tenant: 't' }) });
  await runLoop(app, 'bot');
  expect(await textOf(app.get())).toMatch(/Free 80.*It has reached its share.*50 of 50 calls/);
});

test('an agent that retried all through a long pause is not marked once it is resumed', async () => {
  const app = await site();
  await app.quotas.pause({ user: 'ada', agent: 'bot' });
  await runLoop(app, 'bot');
  await app.quotas.resume({ user: 'ada', agent: 'bot' });
  expect(await app.quotas.loops()).toHaveLength(1);
  expect(await textOf(app.get())).not.toContain('loop');
});

test('a top-up, an override and a block are shown, but not who made them', async () => {
  const { call, get, quotas } = await site({}, { user: [...POLICY.user, { limit: '$10', resets: 'daily' }] });
  const [ada, by] = [{ user: 'ada' }, 'sam@staff.example'];
  await call('bot');
  await quotas.topUp(ada, '$5', { id: 'p1', by });
  await quotas.override(ada, { limits: [{ limit: 200, per: '1m' }], until: Date.UTC(2026, 5, 3) }, { by });
  expect(await textOf(get())).toMatch(
    /200 calls.*\$15 left for you.*\$5 of unspent credit.*adjusted your limits.*until June 3, 2026/,
  );
  await quotas.block(ada, { by });
  const text = await textOf(get());
  expect(text).toMatch(/Account blocked.*Not allowed This service refuses all calls for your account/);
  expect(text).not.toContain('left for you');
  expect(await (await get('/api/usage')).text()).not.toContain(by);
});

test('in live updates, a rate that fills and empties takes the lead once', async () => {
  const app = await site({}, FOUR_LIMITS);
  await spend(app, 'bot', { tokens: 300_000 });
  let address = '';
  async function update() {
    const body = await (await app.get(address)).text();
    address = /data-address="(.*?)"/.exec(body)[1].replaceAll('&amp;', '&');
    return /class="figure">.*?(minute|day|month)/.exec(body)[1];
  }
  const leads = [await update()];
  for (let i = 0; i < 2; i++) {
    await app.quotas.charge({ user: 'ada', person: true }, { cost: 90 });
    leads.push(await update());
    app.clock.now += 61_000;
    leads.push(await update());
  }
  await app.quotas.charge({ user: 'ada', person: true }, { cost: { microusd: 9_000_000 } });
  expect([...leads, await update()]).toEqual(['month', 'minute', 'minute', 'minute', 'minute', 'day']);
});

test('a loop that has room for a moment is still told what refused it last', async () => {
  const app = await site();
  for (let i = 0; i < 9; i++) await runLoop(app, 'bot');
  while (!(await app.call('bot')).allowed) app.clock.now += 100;
  const expected = { scope: 'grant', limit: { name: '1m' }, intermittent: true, remedy: { kind: 'share' } };
  expect((await app.grant('bot')).refusal).toMatchObject(expected);
  expect(await textOf(app.get())).toMatch(/Keeps hitting its limit.{1,40}its share of your 100 calls per minute/);
});

test('an agent that was never refused is told of a pool that it drew on, and that another user then spent', async () => {
  const limits = [{ limit: '$7.77', resets: 'daily' }];
  const app = await site({ user: () => ({ user: 'ada', tenant: 't' }) }, { user: DAILY, tenant: { limits } });
  await spend(app, 'bot', { microusd: 1_000_000 }, { tenant: 't' });
  await app.call('free', 1, { tenant: 't' });
  await app.quotas.charge({ user: 'bob', tenant: 't', person: true }, { cost: { microusd: 6_770_000 } });
  const [bot, free] = (await app.quotas.usage({ user: 'ada', tenant: 't' })).grants;
  expect([bot.refusal?.since, free.refusal]).toEqual([undefined, undefined]);
  expect(bot.refusal).toMatchObject({ scope: 'tenant', owner: 't', until: Date.UTC(2026, 5, 2) });
  expect(await (await app.get('/api/usage')).text()).not.toContain('7770000');
});

test('an agent whose slots are taken waits for running calls', async () => {
  const app = await site({}, { user: [{ concurrent: 4 }], agentShare: '100%' });
  const holds = await Promise.all([1, 2, 3, 4].map(() => app.quotas.hold({ user: 'ada', agent: 'bot' })));
  expect(await textOf(app.get())).toContain('of your 4 calls at once. It can call again when running calls end');
  await holds[0].release();
  expect((await app.grant('bot')).refusal).toBeUndefined();
});
