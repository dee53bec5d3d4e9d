import type { Browser, BrowserContextOptions } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { addAgents, FOUR_LIMITS, runLoop, spend } from './scenes.ts';
import { site } from './site.ts';
import { visit } from './visit.ts';

describe.skipIf(!hasChromium)('what the page shows in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  async function open(app: Awaited<ReturnType<typeof site>>, options: BrowserContextOptions) {
    const visitor = await visit(browser, app, options);
    const { page, poll, see } = visitor;
    const textOf = async (selector: string) => (await page.locator(selector).innerText()).replace(/\s+/g, ' ');
    return {
      ...visitor,
      textOf,
      names: () => page.locator('h3').allInnerTexts(),
      cardOf: (name: string) => textOf(`[data-agent]:has(h3 :text-is("${name}"))`),
      update: () => (options.javaScriptEnabled === false ? page.reload() : poll()),
      async turn(link: string, range: string) {
        await page.getByRole('link', { name: link }).click();
        await see(range);
      },
      /** Each name with a colour that it is shown in, from legends and cards. */
      colors: (): Promise<[string, string][]> =>
        page.evaluate(`[...document.querySelectorAll('.legend li, [data-agent]')].map((item) => [
          item.querySelector('bdi').textContent.replace(/[“”]/g, ''),
          getComputedStyle(item.querySelector('.swatch') ?? item).getPropertyValue('--hue'),
        ])`),
    };
  }

  describe.each([true, false])('(JavaScript: %s)', (javaScriptEnabled) => {
    test('among 60 agents, each limit names its spenders, who top the list and keep colours of their own', async () => {
      const app = await site({}, FOUR_LIMITS);
      await addAgents(app, 60);
      await spend(app, 'bot67', { tokens: 400_000 });
      await spend(app, 'bot68', { tokens: 250_000 });
      for (let i = 10; i < 20; i++) await spend(app, `bot${i}`, { tokens: 100 - i, microusd: 10_000 * i });
      const { colors, names, textOf, turn, update } = await open(app, { javaScriptEnabled });
      expect(await textOf('.lead')).toMatch(
        /this month.*“bot67” 400,000 “bot68” 250,000 “bot10” 90 “bot11” 89 8 others/,
      );
      expect(await textOf('.limit:has-text("used today")')).toContain('“bot19” $0.19 “bot18” $0.18');
      expect((await names()).slice(0, 2)).toEqual(['bot67', 'bot68']);

      const seen = await colors();
      await turn('Next', '21–40 of 60');
      await spend(app, 'bot35', { microusd: 4_000_000 });
      await update();
      expect(await textOf('#quota')).toContain('“bot35” $4');
      seen.push(...(await colors()));
      const pairs = [...new Set(seen.filter(([name]) => name.startsWith('bot')).map(String))].map((p) => p.split(','));
      const grey = new Map(pairs).get('bot25');
      const colored = pairs.filter(([, color]) => color !== grey);
      expect(colored.map(([name]) => name)).toEqual(expect.arrayContaining(['bot67', 'bot68']));
      expect(new Map(pairs).size).toBe(pairs.length);
      expect(new Set(colored.map(([, color]) => color)).size).toBe(colored.length);
    });

    test('when agents together have spent the day’s money, it says until when, and advises no higher share', async () => {
      const app = await site({}, FOUR_LIMITS);
      await spend(app, 'a', { microusd: 5_000_000 });
      for (const microusd of [2_000_000, 700_000]) await spend(app, 'b', { microusd });
      await spend(app, 'c', { microusd: 270_000 });
      const { cardOf, textOf, update } = await open(app, { javaScriptEnabled });
      // Agents leave headroom for each other, so only a true cost takes the last cents.
      await (await app.quotas.hold({ user: 'ada', agent: 'd' }, { cost: { microusd: 1 } })).settle({
        microusd: 30_000,
      });
      await update();
      expect(await textOf('.lead')).toMatch(
        /\$8 of \$10 used today.*\$2 left for you.*have run out. They can call again in 12 hours/,
      );
      expect(await cardOf('a')).toContain('Your agents together have reached their part of your $10 per day');
      expect(await textOf('main')).not.toMatch(/raise its share/i);
    });

    test('a limit at 95% leads', async () => {
      const app = await site({}, FOUR_LIMITS);
      await app.call('bot');
      const { textOf, update } = await open(app, { javaScriptEnabled });
      expect(await textOf('.lead')).toContain('1 of 100 calls per minute');
      await app.quotas.charge({ user: 'ada', person: true }, { cost: { tokens: 950_000 } });
      await update();
      expect(await textOf('.lead')).toMatch(/^950,000 of 1,000,000 tokens.*50,000 tokens left for you. Resets in 29/);
    });

    test('paging shows each agent once though one starts looping, and a notice links to that one', async () => {
      const app = await site();
      await addAgents(app, 60);
      const { announced, names, poll, textOf, turn } = await open(app, { javaScriptEnabled });
      const first = await names();
      await runLoop(app, 'bot65');
      if (javaScriptEnabled) {
        await poll();
        expect(await announced()).toBe('May be stuck in a loop: “bot65”');
        expect(await names()).toEqual(first);
      }
      await turn('Next', '21–40 of 60');
      const second = await names();
      expect(await textOf('#loops')).toBe('May be stuck in a loop: “bot65”');
      await app.quotas.revoke({ user: 'ada', agent: second[0] });
      await turn('Next', '40–59 of 59');
      expect([...first, ...second, ...(await names())].sort()).toEqual(
        Array.from({ length: 60 }, (_, i) => `bot${i + 10}`),
      );
      await turn('Previous', '21–40 of 59');
      await turn('“bot65”', 'Show all agents');
      expect(await names()).toEqual(['bot65']);
    });

    test('a polite agent that was paused beside a looping one is not marked', async () => {
      const app = await site();
      await app.call('polite', 45);
      await app.quotas.pause({ user: 'ada', agent: 'polite' });
      for (let second = 0; second < 12; second++) {
        app.clock.now += 1000;
        await app.call('polite');
        await app.call('loop', 20);
      }
      await app.quotas.resume({ user: 'ada', agent: 'polite' });
      const { cardOf, textOf, update } = await open(app, { javaScriptEnabled });
      expect(await cardOf('loop')).toContain('stuck in a loop');
      expect(await cardOf('polite')).not.toContain('loop');
      app.clock.now += 61_000;
      await update();
      expect(await textOf('main')).not.toContain('stuck');
    });

    test('a search ignores accents, and an agent with no share shows no allowance', async () => {
      const app = await site({ agents: { bot10: 'Résumé' } });
      await addAgents(app, 7);
      await app.call('bot10', 40);
      await app.quotas.setDefaultShare({ user: 'ada' }, '0%');
      await app.quotas.resetShare({ user: 'ada', agent: 'bot10' });
      const { cardOf, names, page, see } = await open(app, { javaScriptEnabled });
      await page.getByRole('searchbox').fill('resume');
      await page.keyboard.press('Enter');
      await see('Show all agents');
      expect(await names()).toEqual(['Résumé']);
      expect(await cardOf('Résumé')).toContain('40 calls used, and no share now');
    });
  });

  test.each(['light', 'dark'] as const)(
    'on a phone, controls are 44 px high and axe finds nothing: %s',
    async (colorScheme) => {
      const app = await site({ signOutUrl: '/out' }, FOUR_LIMITS);
      await addAgents(app, 22);
      await spend(app, 'bot10', { microusd: 5_000_000 });
      await runLoop(app, 'bot11');
      const { accessibilityFaults, page, turn } = await open(app, {
        colorScheme,
        viewport: { width: 320, height: 640 },
      });
      await turn('Next', '21–22 of 22');
      await page.getByRole('slider').first().waitFor();
      await page.evaluate(`for (const details of document.querySelectorAll('details')) details.open = true`);
      const heights = await page
        .locator(':is(a, button, input, summary):visible')
        .evaluateAll((all) => all.map((control) => control.getBoundingClientRect().height));
      expect(heights.length).toBeGreaterThan(20);
      expect(Math.min(...heights)).toBeGreaterThanOrEqual(44);
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(320);
      expect(await accessibilityFaults()).toEqual([]);
    },
  );
});
