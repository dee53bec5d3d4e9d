import type { Browser, BrowserContextOptions } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { runLoop } from './scenes.ts';
import { POLICY, site } from './site.ts';
import { visit } from './visit.ts';

describe.skipIf(!hasChromium)('in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  const open = (app, options?: BrowserContextOptions) => visit(browser, app, options);

  test.each([true, false])('a user reins in an agent (JavaScript: %s)', async (javaScriptEnabled) => {
    const app = await site();
    await app.call('bot', 10);
    const { field, press, see } = await open(app, { javaScriptEnabled });
    await field.fill('abc');
    await press('Save, “bot”');
    await see('Enter a number from 0 to 100');
    expect(await field.inputValue()).toBe('abc');
    await field.fill('10 %');
    await press('Save, “bot”');
    await see('has a share of 10%');
    expect(await app.call('bot')).toMatchObject({ reason: 'exhausted' });

    await press('Reset to default (50%)');
    await see('has a share of 50%');
    expect(await field.inputValue()).toBe('50');
    await press('Pause');
    await see('“bot” is paused.');
    expect(await app.call('bot')).toMatchObject({ reason: 'paused' });
    await press('Make new agents wait');
    await see('New agents wait for your approval.');
    expect(await app.call('new')).toMatchObject({ reason: 'pending' });
    await press('Resume');
    await see('no longer paused');
    expect(await app.call('bot')).toMatchObject({ allowed: true });
    await press('Approve, “new”');
    await see('“new” has a share of 50%');
    expect(await app.call('new')).toMatchObject({ allowed: true });
  });

  test.each([true, false])(
    'a user approves an unlisted agent by its id (JavaScript: %s)',
    async (javaScriptEnabled) => {
      const app = await site();
      for (let i = 0; i < 100; i++) await app.call(`bot${i}`);
      expect(await app.call('wanted')).toMatchObject({ reason: 'pending' });
      const { accessibilityFaults, page, poll, see } = await open(app, { javaScriptEnabled });
      const card = page.getByRole('region', { name: 'Too many new agents' });
      await card.getByRole('textbox', { name: 'Client ID' }).fill(' wanted ');
      if (javaScriptEnabled) await poll();
      expect(await card.getByRole('textbox', { name: 'Client ID' }).inputValue()).toBe(' wanted ');
      await card.getByRole('button', { name: 'Approve' }).click();
      await see('“wanted” has a share of 50%');
      expect(await app.call('wanted')).toMatchObject({ allowed: true });
      if (javaScriptEnabled) expect(await accessibilityFaults()).toEqual([]);
    },
  );

  test('the keyboard alone works, focus stays, and each result is announced', async () => {
    const app = await site();
    await app.call('bot');
    const { page } = await open(app);
    const keys = async (...all: string[]) => {
      for (const key of all) await page.keyboard.press(key);
    };
    const announced = (text: string) => page.getByRole('status').getByText(text).waitFor({ state: 'attached' });
    await keys('Tab', 'Tab', 'Enter');
    await announced('is paused');
    await keys('Enter');
    await announced('no longer paused');
    await keys('Tab', 'ArrowLeft');
    expect(await page.locator('.meaning').first().textContent()).toBe('Up to 49 calls per minute');
    await keys('Tab', 'Enter');
    await announced('share of 49%');
    await keys('Tab', 'Tab', 'Tab', 'Enter', 'Tab', 'R', 'Enter');
    await announced('shown as R');
    expect(await app.grant('bot')).toMatchObject({ share: '49%', nickname: 'R', paused: false });
  });

  test('live updates leave typing, focus and order alone, and say when they fail', async () => {
    const app = await site();
    await app.call('bot');
    const { announced, field, page, poll } = await open(app);
    await field.fill('12,');
    await runLoop(app, 'loop');
    await poll();
    expect(await page.locator('h3').allInnerTexts()).toEqual(['bot', 'loop']);
    await page.keyboard.type('5');
    expect(await field.inputValue()).toBe('12,5');
    expect(await announced()).toContain('“loop”');

    await page.context().setOffline(true);
    await poll();
    await page.getByRole('alert').getByText('no longer updating').waitFor();
    await page.keyboard.press('Enter');
    await page.getByRole('alert').getByText('could not save').waitFor();
    expect(await field.inputValue()).toBe('12,5');
  });

  test('while a share is typed, what it comes to stops at the operator’s cap', async () => {
    const app = await site({}, { ...POLICY, unverified: { maxShare: '60%' } });
    await app.call('bot');
    const { field, page } = await open(app);
    const shown = () => page.locator('.agent :is(.meaning span, .cap)').allTextContents();
    await field.fill('75');
    expect(await shown()).toEqual(['60 calls per minute', 'This service gives it at most 60%.']);
    await field.fill('60');
    expect(await shown()).toEqual(['60 calls per minute', '']);
  });

  test('among 200 agents, one can be found and changed without JavaScript', async () => {
    const app = await site();
    for (let i = 100; i < 300; i++) await app.quotas.setShare({ user: 'ada', agent: `bot${i}` }, '1%');
    const { page, press, see } = await open(app, { javaScriptEnabled: false });
    await page.getByRole('link', { name: 'Next' }).click();
    await see('21–40 of 200');
    await press('Pause, “bot125”');
    await see('“bot125” is paused.');
    await page.getByRole('searchbox').fill('BOT277');
    await press('Search');
    await see('Show all agents');
    expect(await page.locator('h3').allInnerTexts()).toEqual(['bot277']);
  });

  test.each([
    ['light', 1200],
    ['dark', 320],
  ] as const)('axe finds nothing and nothing overflows: %s, %i pixels wide', async (colorScheme, width) => {
    const app = await site({ brand: { name: 'Example' }, signOutUrl: '/sign-out' });
    const { accessibilityFaults, field, page, press, see } = await open(app, {
      colorScheme,
      viewport: { width, height: 800 },
    });
    await see('No agents yet');
    expect(await accessibilityFaults()).toEqual([]);

    await app.call('acme-bot', 90);
    for (const agent of 'abcd') await app.call(agent);
    await app.call('bot');
    await app.quotas.setDefaultShare({ user: 'ada' }, '0%');
    await app.call('W'.repeat(500), 1, { agentName: 'W'.repeat(200) });
    await page.reload();
    await field.fill('150%');
    await field.press('Enter');
    await see('Enter a number');
    await press('Pause, “WWW');
    await see('is paused.');
    for (const text of ['Rename or remove', 'Remove this agent']) await page.getByText(text).nth(1).click();
    expect(await accessibilityFaults()).toEqual([]);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(width);
  });
});
