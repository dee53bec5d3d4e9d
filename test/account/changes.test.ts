import { describe, expect, test } from 'vitest';
import { site } from './site.ts';

const BOT = { user: 'ada', agent: 'bot' };

describe('removing an agent', () => {
  test('gives it no fresh quota, and can be sent twice', async () => {
    const { api, call, grant } = await site();
    await call('bot', 50);
    for (let i = 0; i < 2; i++) expect((await api('remove', { agent: 'bot' })).status).toBe(204);
    expect(await grant('bot')).toBeUndefined();
    expect(await call('bot')).toMatchObject({ reason: 'exhausted' });
  });

  test.each([
    ['pause', {}, { paused: true }],
    ['share', { share: '0%' }, { barred: 'paused' }],
    ['share', { share: '5%' }, { share: '5%' }],
    ['share', { share: '80%' }, { share: '50%' }],
  ])('after %s %j leaves it, once it is back, with %j', async (control, body, state) => {
    const { api, call, grant } = await site();
    await call('bot');
    await api(control, { agent: 'bot', ...body });
    await api('remove', { agent: 'bot' });
    await call('bot');
    await expect.poll(() => grant('bot')).toMatchObject(state);
  });

  test('is reported only while the agent is off the list', async () => {
    const { call, get, submit } = await site();
    await call('bot');
    const [address] = (await submit({ control: 'remove', agent: 'bot' })).headers.get('location').split('#');
    const page = async () => (await get(address)).text();
    expect(await page()).toContain('was removed');
    await call('bot');
    await expect.poll(page).not.toContain('was removed');
  });

  test('makes no room for more approvals of ids that never call', async () => {
    const { api, call, clock } = await site();
    for (let i = 0; i < 100; i++) await call(`bot${i}`);
    await api('share', { agent: 'invented', share: '5%' });
    expect(await (await api('remove', { agent: 'invented' })).json()).toMatchObject({ status: 409, code: 'too-new' });
    clock.now += 25 * 3_600_000;
    expect((await api('remove', { agent: 'invented' })).status).toBe(204);
  });
});

test.each(['\u200b', '\u3164 \u2800', '\u202e\u0301', '\u{e0041}'])('the nickname %j is refused', async (nickname) => {
  const { api, call } = await site();
  await call('bot');
  const problem = await (await api('nickname', { agent: 'bot', nickname })).json();
  expect(problem).toMatchObject({ code: 'invalid-nickname', detail: expect.stringContaining('can be seen') });
});

test.each(['👩‍💻', 'می‌خواهم', 'n'.repeat(60), '🙂'.repeat(60)])('the nickname %j is kept whole', async (nickname) => {
  const { grant, quotas } = await site();
  await quotas.setNickname(BOT, nickname);
  expect(await grant('bot')).toMatchObject({ nickname });
});

test('a problem has `error.message`, like all of the product’s', async () => {
  const detail = 'That agent is not in your list, so nothing was changed.';
  const response = await (await site()).api('pause', { agent: 'bot' });
  expect(response.headers.get('content-type')).toBe('application/problem+json');
  expect(await response.json()).toMatchObject({ code: 'unknown-agent', detail, error: { message: detail } });
});
