import type { Browser, BrowserContextOptions, Locator } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';
import { type AccountPage, nodeHandler } from '../../src/account/index.ts';
import { accessibilityFaults } from '../support/browser.ts';
import { listen } from './site.ts';

const POLL_MS = 2000;

/** Opens the account page with the browser's clock stopped, so that a live update happens only when a test asks. */
export async function visit(browser: Browser, site: { page: AccountPage }, options: BrowserContextOptions = {}) {
  const page = await browser.newPage(options);
  const faults: string[] = [];
  const posts: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => /Content.Security/.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => {
    if (request.method() === 'POST') posts.push(new URLSearchParams(request.postData()).get('control'));
  });
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });

  const devtools = await page.context().newCDPSession(page);
  await devtools.send('Animation.enable');
  const setAnimationSpeed = (playbackRate: number) => devtools.send('Animation.setPlaybackRate', { playbackRate });
  await setAnimationSpeed(1000);
  if (options.javaScriptEnabled !== false) await page.clock.pauseAt(Date.now() + 3_600_000);
  await page.goto(`${await listen(nodeHandler(site.page))}/settings/agents`);
  const main = page.getByRole('main');

  return {
    page,
    /** The control of each form that the browser has sent. */
    posts,
    setAnimationSpeed,
    /** A page shows text before it has all arrived, and then moves the focus to its address's fragment. */
    async see(text: string) {
      await main.getByText(text).first().waitFor();
      await page.waitForLoadState();
    },
    press: (name: string | RegExp) => main.getByRole('button', { name }).click(),
    button: (name: string | RegExp) => main.getByRole('button', { name }),
    field: page.getByRole('textbox', { name: 'Share in percent, “bot”' }),
    messages: () => page.locator('[data-outcome]').allTextContents(),
    announced: () => page.locator('#announcer').textContent(),

    /** Runs one live update. It is over when the script sets the timer for the next. */
    async poll() {
      await page.evaluate(`{
        const set = setTimeout;
        window.polled = new Promise((resolve) => {
          window.setTimeout = (...given) => (resolve(), (window.setTimeout = set)(...given));
        });
        0;
      }`);
      await page.clock.runFor(POLL_MS);
      await page.evaluate('window.polled');
    },

    /** Lets the next request reach the server, and holds its answer back until `release` is called. */
    async holdAnswer() {
      const [answered, released] = [signal(), signal()];
      let isTaken = false;
      await page.route('**/*', async (route) => {
        if (isTaken) return route.fallback();
        isTaken = true;
        const response = await route.fetch();
        answered.give();
        await released.given;
        await route.fulfill({ response });
      });
      return { answered: answered.given, release: released.give };
    },

    /** The first or second click of a double-click, on whatever is at the middle of `target`. */
    async click(target: Locator, clickCount: 1 | 2) {
      const { x, y, width, height } = await target.boundingBox();
      await page.mouse.move(x + width / 2, y + height / 2);
      await page.mouse.down({ clickCount });
      await page.mouse.up({ clickCount });
    },

    /** It starts the browser's clock, which axe needs. */
    async accessibilityFaults() {
      await page.clock.resume();
      return accessibilityFaults(page);
    },
  };
}

function signal() {
  let give: () => void;
  const given = new Promise<void>((resolve) => {
    give = resolve;
  });
  return { give, given };
}
