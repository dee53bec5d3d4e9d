import { expect, test } from 'vitest';
import { doing, site, textOf } from './site.ts';

const ADA = { user: 'ada', tenant: 'acme' };
const PLACE = { view: 'user', ...ADA };
const MAKING = { ...PLACE, ...doing('createKey', ADA) };
const SECRET = /gqk_[\da-f]{64}/;
const deleting = ({ id, user, tenant, agent }, target = { user, tenant, agent }) => ({
  ...PLACE,
  do: JSON.stringify({ action: 'deleteKey', target, id }),
});

test('staff make a key, see its secret once, and delete it', async () => {
  const { post, read, html, quotas } = site();
  const fields = { agent: '<b>bot', share: '25', until: '2026-07-01T09:00', keyCount: '0' };
  expect(await html(MAKING)).toContain('name="keyCount" value="0"');
  const answer = await post(MAKING, fields);
  const page = await answer.text();
  const [secret] = SECRET.exec(page);
  expect([answer.status, answer.headers.get('cache-control')]).toEqual([200, 'no-store']);
  expect(page).not.toContain('<b>bot');
  expect(await quotas.callerOfKey(secret)).toMatchObject({ ...ADA, agent: '<b>bot' });
  expect((await quotas.usage(ADA)).grants).toMatchObject([{ share: '25%' }]);

  expect((await post(MAKING, fields)).status).toBe(409);
  const [key, ...others] = await quotas.keys(ADA);
  expect(others).toEqual([]);
  expect(await read(PLACE, 'keys')).toContain(`${key.id} Made just now Ends Jul 1, 09:00 UTC Delete key`);
  expect(await html(PLACE)).not.toMatch(SECRET);

  const deleted = await post(deleting(key));
  expect(await read(new URLSearchParams(deleted.headers.get('location')))).toContain('Deleted a key of');
  expect(await quotas.callerOfKey(secret)).toBeUndefined();
  expect(await read(deleting(key), 'change')).toContain('Nothing to delete');
  expect(await quotas.auditLog({ limit: 1 })).toMatchObject([{ action: 'deleteKey', by: 'Sam' }]);
});

test.for([
  ['agent', ' ', 'The agent’s id must be'],
  ['share', '101', 'from 0 to 100'],
  ['until', '2020-01-01T00:00', 'still to come'],
])('a bad %s is named and kept, and no key is made', async ([field, value, sentence]) => {
  const { post, quotas } = site();
  const answer = await post(MAKING, { agent: 'bot', [field]: value });
  const page = await answer.text();
  expect(answer.status).toBe(422);
  expect(page).toMatch(new RegExp(`name="${field}" value="${value}"[^>]*aria-invalid`));
  expect(textOf(page)).toContain(sentence);
  expect(await quotas.keys(ADA)).toEqual([]);
});

test('another site, or a visitor who is not staff, makes no key', async () => {
  const [open, closed] = [site(), site({ staff: () => undefined })];
  expect((await open.post(MAKING, { agent: 'bot' }, { origin: 'https://other.example' })).status).toBe(403);
  expect((await closed.post(MAKING, { agent: 'bot' })).status).toBe(403);
  expect([await open.quotas.keys(ADA), await closed.quotas.keys(ADA)]).toEqual([[], []]);
});

test("a tenant's administrator makes no key, and sees and deletes only that tenant's", async () => {
  const { post, get, html, call, quotas } = site({ staff: () => ({ name: 'Tess', tenant: 'acme' }) });
  const grant = { ...ADA, agent: 'bot' };
  await call(grant);
  const own = await quotas.createKey(grant);
  const others = [
    await quotas.createKey({ ...grant, tenant: undefined }),
    await quotas.createKey({ ...grant, tenant: 'globex' }),
  ];

  const page = await html(PLACE);
  expect(page).toContain(own.id);
  expect(page).not.toContain('Make a key');
  expect((await get(MAKING)).status).toBe(403);
  for (const target of [ADA, grant]) {
    const { status } = await post(doing('createKey', target), { agent: 'bot' });
    expect(status).toBe(target === ADA ? 403 : 400);
  }
  for (const key of others) {
    expect(page).not.toContain(key.id);
    expect([(await post(deleting(key))).status, (await post(deleting(key, grant))).status]).toEqual([403, 403]);
  }
  expect((await post(deleting(own))).status).toBe(303);
  expect((await quotas.keys({ user: 'ada' })).map(({ id }) => id).sort()).toEqual(others.map(({ id }) => id).sort());
});
