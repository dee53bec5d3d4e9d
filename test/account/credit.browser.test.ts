import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { DAY_MS } from '../../src/model/period.ts';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { spend, textOf } from './scenes.ts';
import { site } from './site.ts';
import { visit } from './visit.ts';

const ADA = { user: 'ada' };
const PREPAID = { user: [{ limit: '$0', resets: 'monthly' }] } as const;
const UNTRUE_OF_PREPAID = /NaN|Infinity|∞|Resets|per month|smaller|call again|Waiting/;
const dollars = (amount: number) => ({ microusd: amount * 1e6 });

test('a budget tells what credit is left, and when some of it expires', async () => {
  const app = await site({}, { user: [{ limit: '$20', resets: 'monthly' }] });
  await app.quotas.topUp(ADA, '$10');
  await app.quotas.topUp(ADA, '$5', { until: app.clock.now + DAY_MS });
  await app.quotas.charge({ ...ADA, person: true }, { cost: dollars(22) });
  expect(await textOf(app.get())).toMatch(
    /Includes \$13 of unspent credit. \$3 of it expires on June 2, 2026 at 12:30\sPM UTC/,
  );
  await app.quotas.charge({ ...ADA, person: true }, { cost: dollars(13) });
  expect(await textOf(app.get())).not.toContain('credit');
});

test('an agent that has spent most of its share of the credit is offered a higher share', async () => {
  const app = await site({}, PREPAID);
  await app.quotas.topUp(ADA, '$20');
  for (const amount of [6, 8]) await spend(app, 'bot', dollars(amount));
  expect(await textOf(app.get())).toMatch(/Too little is left of its share of your credit. .* at least 70%/);
});

test("an agent that its tenant's credit stops is told so", async () => {
  const app = await site({}, { user: [{ limit: 100, per: '1m' }], tenant: { limits: PREPAID.user } });
  await app.quotas.charge({ ...ADA, tenant: 'acme', agent: 'bot' }, { cost: dollars(1) });
  const text = await textOf(app.get('', { 'x-user': JSON.stringify({ ...ADA, tenant: 'acme' }) }));
  expect(text).toMatch(/Needs credit .* whole organisation shares. It can go on once the shared credit is topped up/);
});

describe.skipIf(!hasChromium)('in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  test('a prepaid account reads as a balance, from empty to topped up to spent', async () => {
    const app = await site({}, PREPAID);
    await spend(app, 'bot', dollars(1));
    const { page, field } = await visit(browser, app);
    async function read() {
      await page.reload();
      const text = (await page.getByRole('main').innerText()).replace(/\s+/g, ' ');
      expect(text).not.toMatch(UNTRUE_OF_PREPAID);
      expect(await page.getByRole('main').innerHTML()).not.toMatch(/NaN|Infinity/);
      return text;
    }
    async function previewOf(share: string) {
      await field.fill(share);
      return page.locator('[data-agent] .meaning').innerText();
    }

    expect(await read()).toMatch(/\$0 of credit left .* Needs credit .* Top up to go on. Its last call asked for \$1/);
    expect(await previewOf('30')).toBe('Up to $0 in credit');

    await app.quotas.topUp(ADA, '$10');
    await spend(app, 'bot', dollars(2.5));
    const text = await read();
    expect(text).toContain('$7.50 of credit left $2.50 used this month.');
    expect(text).not.toMatch(/Top up|Needs credit/);
    expect(await previewOf('30')).toBe('Up to $3 in credit');

    await app.quotas.charge({ ...ADA, person: true }, { cost: dollars(7.5) });
    expect(await read()).toMatch(/\$0 of credit left \$10 used this month. .* Needs credit .* Top up to go on/);
  });
});
