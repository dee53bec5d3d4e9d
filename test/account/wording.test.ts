import { expect, test } from 'vitest';
import { FOUR_LIMITS, runLoop, spend, textOf } from './scenes.ts';
import { site } from './site.ts';

test('each kind of limit is told in its own words, and nobody who has used nothing is named', async () => {
  const app = await site({}, FOUR_LIMITS);
  await spend(app, 'bot', { tokens: 500, microusd: 2_000_000 });
  const text = await textOf(app.get());
  expect(text).toContain('$2 of $10 used today $8 left for you. Resets in 12 hours, at midnight UTC.');
  expect(text).toContain('1 of 100 calls per minute in use 99 calls left for you. Refills over the next minute.');
  expect(text).toContain('0 of 4 calls running now');
  expect(text).toContain('Used today $2 of $5 per day');
  expect(text).toContain('Up to 50 calls per minute, 500,000 tokens per month, $5 per day, 2 calls at once');
  expect(text).not.toMatch(/You \$?0/);
});

test('the page tells what the person keeps under every limit, unless the account is blocked', async () => {
  const app = await site({}, FOUR_LIMITS);
  expect(await textOf(app.get())).toContain(
    'you keep 20 calls per minute, 200,000 tokens per month, $2 per day, and 1 call at once',
  );
  await app.quotas.block({ user: 'ada' });
  expect(await textOf(app.get())).not.toContain('you keep');
});

test('the texts about budgets can be replaced', async () => {
  const texts = {
    usedBudget: 'von {amount} {period} verbraucht',
    useBudget: 'Verbraucht',
    today: 'heute',
    resetsDaily: 'Neu um Mitternacht, {zone}.',
    resetsMonthly: 'Neu am Monatsersten, {zone}.',
  };
  const app = await site({ texts }, FOUR_LIMITS);
  await spend(app, 'bot', { microusd: 2_000_000 });
  expect(await textOf(app.get())).toMatch(
    /\$2 von \$10 heute verbraucht.*Mitternacht, UTC.*Monatsersten, UTC.*Verbraucht \$2/,
  );
});

test('an agent whose share has just been raised is not said to have reached it', async () => {
  const app = await site();
  await runLoop(app, 'bot');
  expect(await textOf(app.get())).toContain('It has reached its share');
  await app.quotas.setShare({ user: 'ada', agent: 'bot' }, '75%');
  const text = await textOf(app.get());
  expect(text).toContain('50 of 75 calls');
  expect(text).not.toContain('has reached');
});
