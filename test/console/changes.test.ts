import { expect, test } from 'vitest';
import { after, doing, HOUR, ORIGIN, site, textOf } from './site.ts';

const ADA = { user: 'ada' };
const HER_PAGE = { view: 'user', ...ADA };
const sizesOf = async ({ quotas }) => (await quotas.usage(ADA)).limits.map(({ limit }) => limit);
const idIn = (html: string) => /name="id" value="([^"]+)"/.exec(html)[1];

/** The fields of a change's form as a browser would send them, with some filled in by their label. */
function filled(html: string, typed: Record<string, string>) {
  const inputs = html.matchAll(/<span>([^<]*)<\/span>\s*<input name="([^"]*)" value="([^"]*)"/g);
  return Object.fromEntries(
    [...inputs].map(([, label, name, value]) => [name.replaceAll('&quot;', '"'), typed[label] ?? value]),
  );
}

test('one form tops up once, however often it is sent, and a new form tops up again', async () => {
  const app = site();
  const address = { ...HER_PAGE, ...doing('topUp', ADA) };
  const form = { id: idIn(await app.html(address)), 'amount:tokens': ' 5,000 ', 'amount:microusd': '2.50' };
  const answers = await Promise.all([app.post(address, form), app.post(address, form)]);
  expect(answers.map(({ headers }) => headers.get('location'))).toEqual(Array(2).fill(after(HER_PAGE, 'topUp', ADA)));
  expect(await sizesOf(app)).toEqual([100, 15_000, 22_500_000, 7]);

  const changed = await app.post(address, { ...form, 'amount:microusd': '' });
  expect(changed.status).toBe(409);
  await app.post(address, { id: idIn(await changed.text()), 'amount:tokens': '1' });
  expect(await sizesOf(app)).toEqual([100, 15_001, 22_500_000, 7]);
  expect(await app.read({ view: 'audit' })).toContain('Sam Topped up 5,000 tokens and $2.50 User ada');
});

test.each([
  ['amount:tokens', '1.500', 'Enter a whole number'],
  ['amount:tokens', '-5', 'Enter a whole number'],
  ['amount:microusd', '1.500', 'Enter dollars'],
  ['amount:microusd', '0', 'Enter dollars'],
  ['amount:tokens', '', 'Enter an amount'],
])('a top-up with %s of "%s" is refused, and the form keeps it', async (field, typed, advice) => {
  const app = site();
  const response = await app.post(doing('topUp', ADA), { id: 'same', [field]: typed });
  const html = await response.text();
  expect([response.status, idIn(html), textOf(html)]).toEqual([422, 'same', expect.stringContaining(advice)]);
  expect(html).toContain(`name="${field}" value="${typed}"`);
  expect(await app.quotas.adjustments()).toEqual([]);
});

test('an override is set, edited without losing its other terms, and cleared', async () => {
  const app = site();
  const address = { ...HER_PAGE, ...doing('override', ADA) };
  const send = async (typed, more = {}) => app.post(address, { ...filled(await app.html(address), typed), ...more });
  await send({ 'Spend per month': '35.5', 'Tokens per day': 'Unlimited', 'Ends (UTC)': '2026-06-12T08:00' });
  expect(await sizesOf(app)).toEqual([100, 35_500_000, 7]);

  await send({ 'Requests per minute': '500', Size: '9' }, { unit: 'requests', period: 'per second' });
  expect(await sizesOf(app)).toEqual([500, 35_500_000, 7, 9]);
  expect(await app.read({ view: 'in-force' })).toContain(
    'unlimited tokens per day, $35.50 per month, 500 calls per minute, 9 calls per second Until Jun 12, 08:00 UTC Sam',
  );

  const past = await send({ 'Requests per minute': '600', 'Ends (UTC)': '2026-06-01T08:00' });
  expect([past.status, await past.text()]).toEqual([422, expect.stringMatching(/value="600".*still to come/s)]);

  await app.post(doing('clearOverride', ADA));
  expect(await sizesOf(app)).toEqual([100, 10_000, 20_000_000, 7]);
  await app.post(address, { plan: 'pro' });
  expect((await app.quotas.usage(ADA)).plan).toBe('pro');
});

test('a rolling day is not called a day, and its own field raises it', async () => {
  const app = site({}, { user: [{ limit: 10, per: '24h' }] });
  const address = { ...HER_PAGE, ...doing('override', ADA) };
  expect(await app.read(HER_PAGE, 'limits')).toContain('10 calls in any 24 hours');
  await app.post(address, filled(await app.html(address), { 'Requests in any 24 hours': '30' }));
  await app.post(address, filled(await app.html(address), { 'Requests in any 24 hours': '40' }));
  expect(await sizesOf(app)).toEqual([40]);
  expect(await app.read({ view: 'in-force' })).toContain('40 calls in any 24 hours');
});

test('an id that has never called gets a warning, on its page and on each form that would act in vain', async () => {
  const app = site();
  await app.quotas.importUse([{ user: 'ada', tenant: 'acme', agent: 'bot', at: '2025-12-01', allowed: 1 }]);
  const warns = async (address) => (await app.read(address)).includes('has never called');
  for (const [target, isUnknown] of [
    [{ user: 'adda' }, true],
    [{ user: 'Ada', tenant: 'acme' }, true],
    [{ user: 'ada', tenant: 'acne' }, true],
    [{ tenant: 'acm' }, true],
    [{ user: 'ada', tenant: 'acme' }, false],
    [{ tenant: 'ACME' }, false],
  ]) {
    const addresses = ['topUp', 'override', 'block'].map((action) => doing(action, target));
    const found = await Promise.all([...addresses, { view: Object.keys(target)[0], ...target }].map(warns));
    expect([target, found]).toEqual([target, Array(4).fill(isUnknown)]);
  }
});

test('the override form has the plan of a person’s own calls, or says that no plan is known', async () => {
  const plans = { pro: { user: [{ limit: '$200', resets: 'monthly' }] } };
  const app = site({}, { user: [{ limit: '$20', resets: 'monthly' }], plans });
  await app.call({ ...ADA, person: true, plan: 'pro' });
  expect(await app.read(doing('override', ADA), 'change')).toMatch(/Override ada Enter a size.* Now \$200 /);
  app.clock.now += 31 * 24 * HOUR;
  expect(await app.read(doing('override', ADA), 'change')).toContain('No call of the last 30 days tells');
});

test('a notice shows only for a change that was made, is the latest and is recent', async () => {
  const app = site();
  const notice = async () => /Blocked ada \./.test(await app.read({ done: doing('block', ADA).do }));
  expect(await notice()).toBe(false);
  await app.post(doing('block', ADA));
  await app.quotas.block({ user: 'bob' });
  expect(await notice()).toBe(true);
  await app.quotas.unblock(ADA);
  expect(await notice()).toBe(false);
  await app.post(doing('block', ADA));
  app.clock.now += HOUR;
  expect(await notice()).toBe(false);
});

test('a tenant and an operator have their own pools overridden and topped up', async () => {
  const app = site();
  const address = { view: 'operator', operator: 'Acme', ...doing('override', { operator: 'Acme' }) };
  await app.post(address, filled(await app.html(address), { 'Requests per minute': '9000' }));
  await app.post(doing('topUp', { tenant: 't1' }), { id: 'a', 'amount:tokens': '5' });
  expect(await app.read({ view: 'operator', operator: 'Acme' }, 'limits')).toContain('9,000 calls per minute');
  expect(await app.read({ view: 'tenant', tenant: 't1' }, 'limits')).toContain(
    '0 of 50,005 tokens today · 5 tokens of credit left',
  );
});

test('blocking a client first says whom it will stop, and only its form’s POST does it', async () => {
  const app = site();
  for (const user of ['ada', 'bob']) await app.call({ user, agent: 'bot' });
  const isAllowed = async () => (await app.quotas.charge({ user: 'cy', agent: 'bot' })).allowed;
  const block = doing('block', { agent: 'bot' });
  expect(await app.read(block, 'change')).toMatch(/Block bot for all users .*every user in every tenant.* 2 users/);
  expect(await isAllowed()).toBe(true);
  await app.post(block);
  expect(await isAllowed()).toBe(false);
  await app.post(doing('unblock', { agent: 'bot' }));
  expect(await isAllowed()).toBe(true);
});

test('a revoked grant leaves the user’s page', async () => {
  const app = site();
  await app.call({ ...ADA, agent: 'bot' });
  expect(await app.read(HER_PAGE, 'grants')).toContain('bot 1 of 50 calls per minute');
  await app.post(doing('revoke', { ...ADA, agent: 'bot' }));
  expect(await app.read(HER_PAGE, 'grants')).toContain('No agents');
});

test.each([
  [403, doing('block', ADA), {}, { origin: 'https://other.example' }],
  [403, doing('block', ADA), {}, { origin: 'https://app.example:8080', 'sec-fetch-site': 'same-site' }],
  [403, doing('block', ADA), {}, {}],
  [400, doing('block', ADA), {}, { origin: ORIGIN, 'content-type': 'text/plain' }],
  [413, doing('block', ADA), { padding: 'x'.repeat(9000) }, undefined],
  [400, doing('forget', ADA), {}, undefined],
  [400, doing('block', { ...ADA, agent: 'bot' }), {}, undefined],
  [400, { do: '{' }, {}, undefined],
  [400, {}, {}, undefined],
  [400, doing('topUp', ADA), { 'amount:tokens': '5' }, undefined],
  [422, doing('override', ADA), { 'limit:{"unit":"requests","per":{}}': '5' }, undefined],
])('a bad request gets %i and changes nothing: %j', async (status, address, fields, headers) => {
  const app = site();
  expect((await app.post(address, fields, headers)).status).toBe(status);
  expect(await app.quotas.auditLog()).toEqual([]);
});

test('a tenant’s form moves its pool to a plan and a billing day', async () => {
  const plans = { team: { user: 'unlimited', tenant: [{ limit: '$1000', resets: 'monthly' }] } };
  const app = site({}, { user: [{ limit: '$20', resets: 'monthly' }], plans });
  const page = { view: 'tenant', tenant: 'acme' };
  const address = { ...page, ...doing('override', { tenant: 'acme' }) };
  const send = async (typed) => app.post(address, { ...filled(await app.html(address), typed), plan: 'team' });
  expect(textOf(await (await send({ 'Billing day': '32' })).text())).toContain('from 1 to 31.');
  await send({ 'Billing day': '15' });
  await app.call({ ...ADA, tenant: 'acme', person: true }, 1, { microusd: 3_000_000 });
  expect(await app.read(page, 'limits')).toMatch(/\$3(\.00)? of \$1,000.* resets in 4 days/);
  expect(await app.read({ view: 'in-force' })).toContain('Plan team, billing day 15');
  expect(await app.html(address)).toContain('name="renewsOn" value="15"');
  expect(await app.html({ ...HER_PAGE, ...doing('override', ADA) })).not.toContain('renewsOn');
});
