import { expect, test } from 'vitest';
import { textOf } from './scenes.ts';
import { site } from './site.ts';

async function textAfter(microusd, options = {}) {
  const app = await site(options, { user: [{ limit: '$2,000', resets: 'weekly' }] });
  await app.quotas.charge({ user: 'ada', agent: 'bot' }, { cost: { microusd } });
  return textOf(app.get());
}

test.each([
  [1, '$0.000001'],
  [4249, '$0.0042'],
  [99_600, '$0.10'],
  [500_000, '$0.50'],
  [3_141_592, '$3.14'],
  [20_000_000, '$20'],
])('%i millionths are shown as %s', async (microusd, shown) => {
  const text = await textAfter(microusd);
  expect(text).toContain(`${shown} of $2,000 used this week`);
  expect(text).toContain('left for you. Resets in 6 days, on Monday, June 8 (UTC).');
  expect(text).toContain(`Last 24 hours ${shown} `);
  expect(text).toContain(`“bot” ${shown}`);
  expect(text).toContain(`Used this week ${shown} of $1,000 per week`);
  expect(text).toContain('you keep $400 per week');
  expect(text).not.toContain('microusd');
});

test("money is written as in the page's language", async () => {
  expect(await textAfter(2_500_000, { brand: { locale: 'de' } })).toContain('2,50 $ of 2.000 $ used this week');
});

test.each([
  [undefined, 'used this month $20 left for you. Resets in 29 days, on July 1 (UTC).'],
  [15, 'used this billing month $20 left for you. Resets in 13 days, on June 15 (UTC).'],
  [31, 'used this billing month $20 left for you. Resets in 28 days, on June 30 (UTC).'],
])('a user whose billing day is %s reads "%s"', async (renewsOn, words) => {
  const app = await site({}, { user: [{ limit: '$20', resets: 'monthly' }] });
  const page = await app.get('', { 'x-user': JSON.stringify({ user: 'ada', renewsOn }) });
  expect(await textOf(page)).toContain(words);
});
