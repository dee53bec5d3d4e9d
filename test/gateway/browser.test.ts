import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { accessibilityFaults, hasChromium, launchBrowser } from '../support/browser.ts';
import { startAccountSite } from '../support/gateway.ts';

describe.skipIf(!hasChromium)('in Chromium, through a real login', () => {
  let browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  /** Signs in as a user whose agent has spent its half of 20 calls, by the link in that agent's refusal. */
  async function arrive(javaScriptEnabled) {
    const site = await startAccountSite({ config: { policy: { user: [{ limit: 20, per: '1h' }] } } });
    const looper = await site.caller('looper', 'ann');
    let answer = await looper();
    while (answer.ok) answer = await looper();
    const [link] = /http\S+account/.exec((await answer.json()).detail);

    const context = await browser.newContext({ javaScriptEnabled });
    onTestFinished(() => context.close());
    const page = await context.newPage();
    await page.goto(link);
    await page.getByLabel('User').fill('ann');
    await page.getByRole('button', { name: 'Continue' }).click();
    await page.waitForURL(site.page);
    return { site, page, looper };
  }

  test.for([
    ['with', true],
    ['without', false],
  ])("%s JavaScript, a lower share, a pause and a resume each show in the agent's next call", async ([, scripted]) => {
    const { page, looper } = await arrive(scripted);
    const next = async () => {
      const { status, headers } = await looper();
      return [status, headers.get('x-ratelimit-limit')];
    };
    // By keyboard, since a live update may move a button from under the pointer.
    const press = async (button, result) => {
      await page.getByRole('button', { name: new RegExp(`^${button}, .*looper`) }).press('Enter');
      await page.locator('main').getByText(result).waitFor();
      await page.waitForLoadState();
    };
    const share = page.getByLabel(/^Share in percent, .*looper/);

    expect(await next()).toEqual([429, '10']);
    await share.fill('25');
    await press('Save', 'has a share of 25%');
    expect(await next()).toEqual([429, '5']);
    await press('Pause', 'is paused.');
    expect(await next()).toEqual([403, null]);
    await press('Resume', 'is no longer paused.');
    expect(await next()).toEqual([429, '5']);
    await share.fill('75');
    await press('Save', 'has a share of 75%');
    expect(await next()).toEqual([200, '15']);
  });

  test('axe finds nothing before or after signing out, and the next visitor meets the login form', async () => {
    const { site, page } = await arrive(true);
    expect(await page.evaluate('document.cookie')).toBe('');
    expect(await accessibilityFaults(page)).toEqual([]);
    await page.getByRole('button', { name: 'Sign out' }).click();
    await page.getByRole('heading', { name: 'You have signed out' }).waitFor();
    expect(await accessibilityFaults(page)).toEqual([]);
    await page.goto(site.page);
    expect(page.url()).toContain(`${site.oidc.url}/interaction/`);
  });
});
