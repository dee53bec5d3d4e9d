import { expect, test, vi } from 'vitest';
import { TEXTS } from '../../src/account/index.ts';
import { QuotaError } from '../../src/index.ts';
import { MAX_KEYS } from '../../src/quotas/keys.ts';
import { textOf } from './scenes.ts';
import { ORIGIN, site } from './site.ts';

const ADA = { user: 'ada' };
const SECRET = /gqk_[\da-f]{64}/;
const MAKE = { control: 'create-key', name: 'Writer', share: '25', keyCount: '0' };
const as = (visitor) => ({ origin: ORIGIN, 'x-user': JSON.stringify(visitor) });
const away = () => new QuotaError('settings-unavailable', 'db.internal is away');

test('the secret is in the body of one answer, which is not stored, and a reload makes no second key', async () => {
  const { submit, get, quotas, grant } = await site({ keys: true });
  const answer = await submit(MAKE);
  const [secret] = SECRET.exec(await answer.text());
  expect([answer.status, answer.headers.get('cache-control')]).toEqual([200, 'no-store']);
  expect(JSON.stringify([...answer.headers])).not.toMatch(SECRET);
  expect(await quotas.callerOfKey(secret)).toMatchObject({ user: 'ada', agent: 'key:Writer' });
  expect(await grant('key:Writer')).toMatchObject({ nickname: 'Writer', share: '25%' });

  const again = await submit(MAKE);
  expect(again.status).toBe(409);
  for (const later of [again, await get(), await get('/api/usage')]) expect(await later.text()).not.toMatch(SECRET);
  expect(await quotas.keys(ADA)).toHaveLength(1);
});

test('the same name gives the same agent another key, and keeps its share and nickname', async () => {
  const { submit, quotas, grant } = await site({ keys: true });
  await submit(MAKE);
  await quotas.setNickname({ ...ADA, agent: 'key:Writer' }, 'Scribe');
  await submit({ ...MAKE, name: ' Writer ', share: '', keyCount: '1' });
  expect(await quotas.keys(ADA)).toMatchObject([{ agent: 'key:Writer' }, { agent: 'key:Writer' }]);
  expect(await grant('key:Writer')).toMatchObject({ nickname: 'Scribe', share: '25%' });
});

test("the API makes, lists and deletes a key, which cannot have a trusted client's id", async () => {
  const { api, get, quotas } = await site({ keys: true });
  expect((await api('create-key', { name: 'x', agent: 'acme-bot' })).status).toBe(400);
  const { secret, ...key } = await (await api('create-key', { name: 'acme-bot', share: '10%' })).json();
  expect(await quotas.callerOfKey(secret)).toMatchObject({ agent: 'key:acme-bot' });
  expect((await (await get('/api/usage')).json()).keys).toEqual([key]);
  expect((await api('delete-key', { agent: key.agent, key: key.id })).status).toBe(204);
  expect(await quotas.callerOfKey(secret)).toBeUndefined();
});

test('only the person, on the page itself, makes or deletes a key, and only a key of their own', async () => {
  const { submit, api, quotas } = await site({ keys: true });
  const { id } = await quotas.createKey({ ...ADA, tenant: 'acme', agent: 'bot' });
  const remove = { control: 'delete-key', agent: 'bot', key: id };
  for (const headers of [as({ ...ADA, agent: 'bot' }), { origin: 'https://other.example' }]) {
    for (const { control, ...fields } of [MAKE, remove]) {
      expect((await submit({ control, ...fields }, headers)).status).toBe(403);
      expect((await api(control, fields, headers)).status).toBe(403);
    }
  }
  expect((await submit(MAKE, as(null))).status).toBe(401);
  for (const other of [{ user: 'bob' }, { ...ADA, tenant: 'globex' }])
    expect((await submit(remove, as(other))).status).toBe(404);
  expect(await quotas.keys(ADA)).toMatchObject([{ id }]);
});

test('without the option no key can be made, and those that staff made are shown and can be deleted', async () => {
  const { submit, api, get, quotas } = await site();
  const { id } = await quotas.createKey({ ...ADA, agent: 'bot' }, { until: '2026-07-01T00:00:00Z' });
  const text = await textOf(get());
  expect(text).not.toContain(TEXTS.connect);
  expect(text).toMatch(new RegExp(`${id} Made just now. It ends on July 1, 2026`));
  expect([(await submit(MAKE)).status, (await api('create-key', { name: 'x' })).status]).toEqual([404, 404]);
  expect((await submit({ control: 'delete-key', agent: 'bot', key: id })).status).toBe(303);
  expect(await quotas.keys(ADA)).toEqual([]);
});

test('removing an agent that has keys is said to delete them, and does', async () => {
  const { submit, get, quotas } = await site({ keys: true });
  await submit(MAKE);
  const text = await textOf(get());
  expect(text).toContain('Removing deletes its keys');
  expect(text).not.toContain('does not take away its access');
  await submit({ control: 'remove', agent: 'key:Writer' });
  expect(await quotas.keys(ADA)).toEqual([]);
});

test('a key is shown even if its agent is not listed', async () => {
  const { get, quotas, call, clock, grant } = await site();
  await call('bot');
  const { id } = await quotas.createKey({ ...ADA, agent: 'bot' });
  await quotas.history(ADA);
  clock.now += 500 * 86_400_000;
  expect(await grant('bot')).toBeUndefined();
  expect(await textOf(get())).toMatch(new RegExp(`${TEXTS.otherKeys} ?${id}`));
});

test('a refused form says why, keeps what was typed as text, and makes nothing', async () => {
  const { submit, quotas, grant } = await site({ keys: true });
  async function expectRefusal(fields, status, sentence) {
    const answer = await submit({ ...MAKE, name: '<i>"', keyCount: String(MAX_KEYS), ...fields });
    const page = await answer.text();
    expect(answer.status).toBe(status);
    expect(page).toContain(sentence);
    expect(page).toContain(`name="name" value="${fields.name ?? '&lt;i&gt;&quot;'}"`);
    expect(page).toContain(`id="connect-share" name="share" value="${fields.share ?? '25'}"`);
    expect(page).not.toMatch(/<i>|db\.internal/);
  }
  for (const name of [' ', '\u200b', 'a'.repeat(61)]) await expectRefusal({ name }, 422, TEXTS.badName);
  await expectRefusal({ share: '101' }, 422, TEXTS.badShare);
  vi.spyOn(quotas, 'createKey').mockRejectedValueOnce(away());
  await expectRefusal({}, 503, TEXTS.notSaved);
  for (let i = 0; i < MAX_KEYS; i++) await quotas.createKey({ ...ADA, agent: 'bot' });
  await expectRefusal({}, 409, TEXTS.tooManyKeys);
  expect(await grant('key:<i>"')).toBeUndefined();
});

test('the secret is shown even if the nickname cannot be saved', async () => {
  const { submit, quotas } = await site({ keys: true });
  vi.spyOn(quotas, 'setNickname').mockRejectedValueOnce(away());
  expect(await textOf(submit(MAKE))).toMatch(SECRET);
});

test('a key is no way out of a plan that is smaller than the default', async () => {
  const limits = (limit) => [{ limit, per: '1h' }];
  const plans = { free: { user: limits(2) }, pro: { user: limits(200) }, daily: { user: [{ limit: 200, per: '1d' }] } };
  const { api, quotas } = await site({ keys: true });
  quotas.setPolicy({ user: limits(20), plans });
  const statusOn = async (plan) => (await api('create-key', { name: 'Writer' }, as({ ...ADA, plan }))).status;
  expect([await statusOn('free'), await statusOn('daily'), await statusOn('pro')]).toEqual([409, 409, 200]);
  await quotas.override(ADA, { plan: 'free' });
  expect(await statusOn('free')).toBe(200);
});
