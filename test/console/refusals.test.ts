import { expect, test } from 'vitest';
import { HOUR, site } from './site.ts';

const ADA = { user: 'ada', tenant: 't1' };
const BOT = { ...ADA, agent: 'acme-bot' };
const PLACES = [
  { view: 'user', ...ADA },
  { view: 'user', user: 'ada' },
  { view: 'agent', agent: 'acme-bot' },
  { view: 'operator', operator: 'Acme' },
  { view: 'tenant', tenant: 't1' },
];
const daily = (limit) => [{ limit, resets: 'daily' }];
const policyWith = ({ operator = [], ...rest }) => ({
  user: daily(1000),
  operators: { Acme: { clients: ['acme-bot'], ...(operator.length > 0 && { limits: operator }) } },
  ...rest,
});
const spendAll = (app) => app.call({ user: 'bob', tenant: 't1', person: true }, 10);

test.each([
  [
    'an operator’s pool',
    { operator: daily(10) },
    async (app) => {
      for (let i = 0; i < 10; i++) await app.call({ user: `u${i}`, agent: 'acme-bot' });
    },
    /The pool for operator Acme of 10 calls per day .* in 11 hours Jun 11, 00:00 UTC .* A top-up/,
  ],
  [
    'a tenant’s pool',
    { tenant: { limits: daily(10) } },
    spendAll,
    /The pool for tenant t1 of 10 calls per day .* Jun 11, 00:00/,
  ],
  [
    'all agents together',
    { user: daily(10) },
    async (app) => {
      for (const agent of ['a', 'b', 'c']) await app.call({ ...ADA, agent }, 5);
    },
    /What all the user’s agents may use of 10 calls per day .* Jun 11, 00:00/,
  ],
  [
    'a burst',
    { user: [{ concurrent: 2 }] },
    (app) => app.quotas.hold(BOT),
    /Its own share of 2 calls at once .* When running calls end/,
  ],
  ['a call that never fits', { user: daily(10) }, () => {}, /asked for 11 calls .* Never.* A smaller call/, 11],
  [
    'a rolling day',
    { user: [{ limit: 10, per: '24h' }] },
    (app) => app.call(BOT, 5),
    /Its own share of 10 calls in any 24 hours .* Jun 11, 1\d:\d\d UTC .* A share of 60%/,
  ],
])('every page that concerns the agent says why it is refused: %s', async (_, limits, prepare, reason, cost = 1) => {
  const app = site({}, policyWith(limits));
  await prepare(app);
  expect(await app.quotas.hold(BOT, { cost })).toMatchObject({ allowed: false });
  // A slot is lost if its hold is not renewed.
  const isHeld = 'concurrent' in (limits.user?.[0] ?? {});
  if (!isHeld) app.clock.now += HOUR / 2;
  for (const place of PLACES) {
    const text = await app.read(place, 'refusals');
    expect(text).toMatch(reason);
    expect(text).toMatch(isHeld ? /acme-bot .* Since: just now/ : /acme-bot .* Since: 30 minutes ago/);
  }
});

test('no reason is shown once the call would pass, or on the page of another agent', async () => {
  const app = site({}, policyWith({ user: daily(10) }));
  await app.call(BOT, 6);
  await app.call({ ...ADA, agent: 'other' });
  expect(await app.read(PLACES[0], 'grants')).toContain('acme-bot Refused');
  expect(await app.read({ view: 'agent', agent: 'other' }, 'refusals')).toBe('');
  await app.quotas.topUp(ADA, { requests: 10 });
  for (const place of PLACES) expect(await app.read(place, 'refusals')).toBe('');
});

test('for a day after a burst, every page that concerns the agent names the limit, though its calls pass again', async () => {
  const app = site({}, policyWith({ user: [...daily(1000), { limit: 10, per: '10s' }] }));
  for (let i = 0; i < 3; i++) {
    await app.call(BOT, 7);
    app.clock.now += 50_000;
  }
  await app.call(BOT, 1);
  app.clock.now += 10 * 60_000;
  for (const place of PLACES) {
    expect(await app.read(place, 'refusals')).toBe('');
    expect(await app.read(place, 'earlier')).toMatch(
      /acme-bot .*Its own share of calls per 10 seconds From: 12 minutes ago .* To: 10 minutes ago/,
    );
  }
  await app.call(BOT, 7);
  expect(await app.read(PLACES[0], 'earlier')).toBe('');
  app.clock.now += HOUR;
  expect(await app.read(PLACES[0], 'earlier')).toMatch(/From: 1 hour ago .* To: 1 hour ago/);
  app.clock.now += 23 * HOUR;
  expect(await app.read(PLACES[0], 'earlier')).toBe('');
});

test('a tenant’s administrator sees the reason, but not the size of the service’s pool', async () => {
  const app = site(
    { staff: () => ({ name: 'Jo', tenant: 't1' }) },
    policyWith({ user: daily(50_000), service: daily(7777) }),
  );
  await app.call(BOT, 1, { requests: 9000 });
  const text = await app.read(PLACES[0], 'refusals');
  expect(text).toContain('The service’s pool');
  expect(text).not.toMatch(/7,?777|NaN/);
});
