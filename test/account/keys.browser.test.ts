import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { QuotaError } from '../../src/index.ts';
import { accessibilityFaults, hasChromium, launchBrowser } from '../support/browser.ts';
import { startAccountSite } from '../support/gateway.ts';
import { site } from './site.ts';
import { visit } from './visit.ts';

const PHONE = { viewport: { width: 360, height: 640 }, hasTouch: true, isMobile: true };

describe.skipIf(!hasChromium)('in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  test.for([
    ['on a desktop', {}],
    ['on a phone', { ...PHONE, colorScheme: 'dark' }],
  ] as const)('%s, a user makes a key, calls the gateway with it, sees its use and deletes it', async ([, screen]) => {
    const gateway = await startAccountSite();
    await gateway.reload({ auth: { ...gateway.oidc.auth, keys: true } });
    const page = await browser.newPage({ ...screen, permissions: ['clipboard-read'] });
    onTestFinished(() => page.close());
    await page.goto(gateway.page);
    await page.getByLabel('User').fill('ann');
    await page.getByRole('button', { name: 'Continue' }).click();
    await page.waitForURL(gateway.page);

    const connect = page.getByRole('region', { name: 'Connect an agent' });
    await connect.getByLabel('Name').fill('Writer');
    await connect.getByLabel('Share').fill('25');
    await connect.getByRole('button', { name: 'Make a key' }).click();
    await connect.getByText('It will not be shown again').waitFor();
    const copy = connect.getByRole('button', { name: 'Copy' });
    const { y, height } = await copy.boundingBox();
    expect(y + height).toBeLessThanOrEqual(page.viewportSize().height);
    await copy.click();
    const secret = await page.evaluate<string>('navigator.clipboard.readText()');
    expect(secret).toMatch(/^gqk_[\da-f]{64}$/);

    const call = async (url = gateway.origin) =>
      (await fetch(url, { headers: { authorization: `Bearer ${secret}` } })).status;
    expect([await call(), await call(), await call(gateway.page)]).toEqual([200, 200, 403]);
    const card = page.getByRole('listitem').filter({ has: page.getByRole('heading', { name: 'Writer' }) });
    await card.getByText('2 of 25 calls per hour').waitFor();
    expect(await page.locator('#secret').textContent()).toBe(secret);
    await card.getByText('Delete', { exact: true }).click();
    expect(await accessibilityFaults(page)).toEqual([]);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(page.viewportSize().width);

    await card.getByRole('button', { name: 'Delete this key' }).click();
    await card.getByText('The key was deleted.').waitFor();
    expect(await call()).toBe(401);
    expect(await page.locator('#secret').count()).toBe(0);
    expect(JSON.stringify([gateway.logs, page.url(), await page.context().cookies()])).not.toContain(secret);
  });

  test('two presses make one key, whose secret outlasts other changes and a failing store, until it is hidden', async () => {
    const app = await site({ keys: true });
    const { page, press, see, poll, posts, holdAnswer } = await visit(browser, app);
    const { answered, release } = await holdAnswer();
    await page.locator('#connect-name').fill('Writer');
    await press('Make a key');
    await answered;
    await press('Make a key');
    release();
    const secret = await page.locator('#secret').textContent();

    await press('Pause');
    await see('is paused');
    vi.spyOn(app.quotas, 'keys').mockRejectedValueOnce(new QuotaError('settings-unavailable', 'away'));
    await poll();
    expect(posts).toEqual(['create-key', 'pause']);
    expect(await page.locator('#secret').allTextContents()).toEqual([secret]);
    await page.getByRole('link', { name: 'Hide the key' }).click();
    await page.locator('#secret').waitFor({ state: 'detached' });
  });

  test('without JavaScript, a key is made and deleted, and a reload makes no other', async () => {
    const app = await site({ keys: true });
    const { page, press, see } = await visit(browser, app, { javaScriptEnabled: false });
    await page.locator('#connect-name').fill('Writer');
    await press('Make a key');
    const secret = await page.locator('#secret').textContent();
    await page.reload();
    await see('has just been made');
    expect(await app.quotas.keys({ user: 'ada' })).toHaveLength(1);
    await page.getByText('Delete', { exact: true }).click();
    await press('Delete this key');
    await see('The key was deleted.');
    expect(await app.quotas.callerOfKey(secret)).toBeUndefined();
  });
});
