import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { site } from './site.ts';
import { visit } from './visit.ts';

const ADA = { user: 'ada' };
const BOT = { user: 'ada', agent: 'bot' };

describe.skipIf(!hasChromium)('the controls, in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  /** The page of a user who has one agent, "bot". */
  async function open(options = {}, app?: Awaited<ReturnType<typeof site>>) {
    app ??= await site();
    await app.call('bot');
    return { app, ...(await visit(browser, app, { viewport: { width: 1100, height: 1400 }, ...options })) };
  }

  test.each([true, false])(
    'a double-click toggles once, even if the answer comes between the clicks (JavaScript: %s)',
    async (javaScriptEnabled) => {
      const { app, button, click, field, posts, see, setAnimationSpeed } = await open({ javaScriptEnabled });
      await setAnimationSpeed(0);
      await click(button('Pause, “bot”'), 1);
      await see('“bot” is paused.');
      await click(button('Resume, “bot”'), 2);
      // This change is sent after any that the second click made.
      await field.fill('20');
      await field.press('Enter');
      await see('has a share of 20%');
      expect(await app.grant('bot')).toMatchObject({ paused: true });

      await setAnimationSpeed(1000);
      await button('Resume, “bot”').hover();
      await setAnimationSpeed(0);
      await click(button('Resume, “bot”'), 1);
      await see('no longer paused');
      await click(button('Pause, “bot”'), 2);
      await field.press('Enter');
      await see('has a share of 20%');
      expect(posts).toEqual(['pause', 'share', 'resume', 'share']);
    },
  );

  test('a double-click turns live updates off, and opens the details', async () => {
    const { app, button, page, poll } = await open();
    await button('Live updates').dblclick();
    await app.quotas.pause(BOT);
    await poll();
    expect(await button('Pause, “bot”').count()).toBe(1);
    await page.getByText('Rename or remove').dblclick();
    expect(await page.getByLabel('Nickname').isVisible()).toBe(true);
  });

  test('typing stays through a pause and a slow save, which shows, and only a reset overrules it', async () => {
    const { announced, app, button, field, holdAnswer, page, poll, press, see } = await open();
    await field.fill('20');
    await press('Pause, “bot”');
    await see('“bot” is paused.');
    await poll();
    expect(await field.inputValue()).toBe('20');

    const save = await holdAnswer();
    // Playwright puts the caret at the start of a field that it has to focus.
    await field.press('End');
    await field.press('Enter');
    await save.answered;
    const spinner = () => button('Save, “bot”').evaluate((save) => getComputedStyle(save, '::after').content);
    expect([await spinner(), await announced()]).toEqual(['""', 'Saving…']);
    await page.keyboard.type('.');
    save.release();
    await see('has a share of 20%');
    await poll();
    await page.keyboard.type('5');
    expect([await spinner(), await field.inputValue()]).toEqual(['none', '20.5']);
    expect(await app.grant('bot')).toMatchObject({ share: '20%' });

    await press('Reset to default (50%)');
    await see('has a share of 50%');
    expect(await field.inputValue()).toBe('50');
  });

  test('a live update that crosses with a change does not undo it on the page', async () => {
    const { button, holdAnswer, poll, press, see } = await open();
    const update = await holdAnswer();
    const polled = poll();
    await update.answered;
    await press('Pause, “bot”');
    await see('“bot” is paused.');
    update.release();
    await polled;
    expect(await button('Resume, “bot”').count()).toBe(1);
  });

  test('"is paused" goes when the agent is resumed elsewhere', async () => {
    const { announced, app, messages, poll, press, see } = await open();
    await press('Pause, “bot”');
    await see('“bot” is paused.');
    await poll();
    expect(await messages()).toEqual([expect.stringContaining('“bot” is paused.')]);
    await app.quotas.resume(BOT);
    await poll();
    expect([await messages(), await announced()]).toEqual([[], '']);
  });

  test('without JavaScript, "is paused" goes on a reload after the agent is resumed elsewhere', async () => {
    const { app, messages, page, press, see } = await open({ javaScriptEnabled: false });
    await press('Pause, “bot”');
    await see('“bot” is paused.');
    await app.quotas.resume(BOT);
    await page.reload();
    expect([page.url(), await messages()]).toEqual([expect.stringContaining('done=pause'), []]);
  });

  test.each([true, false])('an expired session gives a link to sign in (JavaScript: %s)', async (javaScriptEnabled) => {
    let user = ADA;
    const app = await site({ user: () => user, signIn: () => new Response('The sign-in form') });
    const { page, poll, press } = await open({ javaScriptEnabled }, app);
    const link = page.getByRole('link', { name: 'Sign in' });
    if (javaScriptEnabled) {
      user = undefined;
      await poll();
      expect(await link.count()).toBe(1);
      user = ADA;
      await poll();
      expect(await page.getByRole('alert').textContent()).toBe('');
    }
    user = undefined;
    await press('Pause, “bot”');
    await link.click();
    await page.getByText('The sign-in form').waitFor();
    expect(await app.grant('bot')).toMatchObject({ paused: false });
  });

  test.each([true, false])(
    'a nickname that is too long or invisible is refused, and stays in its field (JavaScript: %s)',
    async (javaScriptEnabled) => {
      const { app, page, see } = await open({ javaScriptEnabled });
      await page.getByText('Rename or remove').click();
      await see('At most 60 characters.');
      const nickname = page.getByLabel('Nickname');
      for (const name of ['n'.repeat(92), '\u200b']) {
        await nickname.clear();
        await page.keyboard.insertText(name);
        await nickname.press('Enter');
        await page.locator(`[name=nickname][value="${name}"][aria-invalid=true]`).waitFor();
        await see('Enter one line of at most 60 characters');
        expect(await nickname.inputValue()).toBe(name);
      }
      expect(await app.grant('bot')).toMatchObject({ nickname: undefined });
    },
  );

  test.each([true, false])(
    'when new agents get no share, the page shows what holds (JavaScript: %s)',
    async (scripted) => {
      const app = await site();
      await app.call('bot', 30);
      await app.quotas.setDefaultShare(ADA, '0%');
      const { field, page, press, see } = await open({ javaScriptEnabled: scripted }, app);
      await press('Reset to default (0%, needs approval), “bot”');
      await see('“bot” is refused until you approve it.');
      await see('Share, if you approve it');
      expect(await page.locator('[data-agent]').innerText()).not.toContain('of 0 calls');
      await press('Pause, “bot”');
      await see('“bot” is paused.');
      expect(await field.inputValue()).toBe('0');

      await field.fill('150');
      await field.press('Enter');
      await see('Enter a number from 0 to 100');
      expect(await page.locator('[data-agent] .meaning').isVisible()).toBe(false);
    },
  );

  test('the preview covers every limit, and is empty while the text is not a share', async () => {
    const user = [
      { limit: 100, per: '1m' },
      { limit: 2_000_000, unit: 'tokens', resets: 'monthly' },
      { limit: '$25', resets: 'daily' },
      { concurrent: 4 },
    ];
    const { field, page } = await open({}, await site({}, { user }));
    const preview = () => page.locator('[data-agent] .meaning span').allTextContents();
    await field.clear();
    await page.keyboard.type('15');
    expect(await preview()).toEqual([
      '15 calls per minute',
      '300,000 tokens per month',
      '$3.75 per day',
      '1 call at once',
    ]);
    await page.keyboard.press('End');
    await page.keyboard.type('0');
    expect(await preview()).toEqual(['', '', '', '']);
    expect(await page.getByRole('slider', { name: '“bot”' }).inputValue()).toBe('50');
    await field.fill(',01');
    expect(await preview()).toContain('$0.0025 per day');
  });

  test.each([true, false])('an agent is removed after a confirmation (JavaScript: %s)', async (javaScriptEnabled) => {
    const { accessibilityFaults, app, button, page, press, see } = await open({ javaScriptEnabled });
    await page.getByText('Rename or remove').click();
    expect(await button('Remove from the list').count()).toBe(0);
    await page.getByText('Remove this agent').click();
    await see('does not take away its access');
    if (javaScriptEnabled) expect(await accessibilityFaults()).toEqual([]);
    await press('Remove from the list, “bot”');
    await see('The agent was removed');
    await see('No agents yet');
    expect(await app.grant('bot')).toBeUndefined();
    if (javaScriptEnabled) expect(await page.locator(':focus').textContent()).toContain('The agent was removed');
  });

  test('a notice is read out once when it appears, and again when it changes', async () => {
    const app = await site();
    let notice = '';
    const withNotice = async (request: Request) => {
      const response = await app.page(request);
      return new Response((await response.text()).replace('</main>', `${notice}</main>`), response);
    };
    const { announced, page, poll } = await open({}, { ...app, page: withNotice });
    for (const text of ['One agent is looping.', 'Two agents are looping.']) {
      notice = `<p data-announce>${text}</p>`;
      await poll();
      expect(await announced()).toBe(text);
      await page.locator('#announcer').evaluate((announcer) => announcer.replaceChildren());
      await poll();
      expect(await announced()).toBe('');
    }
  });

  test('on a phone, an agent’s controls are at least 44 pixels high, the reset is by the share, and details fill the card', async () => {
    const app = await site();
    await app.quotas.setShare(BOT, '20%');
    const { page } = await open({ viewport: { width: 360, height: 740 } }, app);
    await page.getByText('Rename or remove').click();
    await page.getByText('Remove this agent').click();
    const heights = await page
      .locator('[data-agent] :is(button, summary, input:not([type=hidden]))')
      .evaluateAll((controls) => controls.map((control) => control.getBoundingClientRect().height));
    expect(heights.length).toBeGreaterThan(8);
    expect(Math.min(...heights)).toBeGreaterThanOrEqual(44);
    const [field, reset] = await Promise.all(
      ['.percent', '[data-resets]'].map((part) => page.locator(`[data-agent] ${part}`).boundingBox()),
    );
    expect(reset.y - field.y).toBeLessThan(90);
    expect((await page.locator('.removal').boundingBox()).width).toBeGreaterThan(280);
  });
});
