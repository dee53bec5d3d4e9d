import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { HOUR_MS } from '../../src/model/period.ts';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { addAgents, FOUR_LIMITS, runLoop, spend } from './scenes.ts';
import { site } from './site.ts';
import { visit } from './visit.ts';

const MONTHLY = {
  user: [
    { limit: 100, per: '1m' },
    { limit: '$20', resets: 'monthly' },
  ],
} as const;
const PHONE = { width: 375, height: 667 };
const dollars = (amount: number) => ({ microusd: Math.round(amount * 1e6) });

describe.skipIf(!hasChromium)('in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  async function open(app, options = {}) {
    const visitor = await visit(browser, app, options);
    const textOf = async (selector: string) => (await visitor.page.locator(selector).innerText()).replace(/\s+/g, ' ');
    return {
      ...visitor,
      textOf,
      cardOf: (name: string) => textOf(`[data-agent]:has(h3 :text-is("${name}"))`),
      async isInView(selector: string) {
        const { y, height } = await visitor.page.locator(selector).boundingBox();
        return y >= 0 && y + height <= visitor.page.viewportSize().height;
      },
    };
  }

  test('a refused agent is shown the limit, the wait and what to do, also hours later', async () => {
    const app = await site(
      {},
      {
        user: [
          { limit: 1000, per: '1m' },
          { limit: '$100', resets: 'monthly' },
        ],
        agentShare: '10%',
      },
    );
    await spend(app, 'large', dollars(12));
    for (let i = 0; i < 34; i++) await spend(app, 'steady', dollars(0.3));
    for (let i = 0; i < 30; i++) await spend(app, 'growing', dollars(0.3));
    await spend(app, 'growing', dollars(1.5));
    app.clock.now += 5 * HOUR_MS;
    const { cardOf } = await open(app);
    expect(await cardOf('large')).toMatch(
      /larger than its whole share of your \$100 per month. Waiting will not help. Raise its share to at least 12%/,
    );
    expect(await cardOf('steady')).toMatch(
      /its share of your \$100 per month. It can call again in 29 days. .* 11% .* \$0.30. It was first refused 5 hours ago/,
    );
    expect(await cardOf('growing')).toMatch(/its share of your \$100 per month. It can call again in 29 days.*\$1.50/);
  });

  test('a spent budget is not held against agents that spend no money, and were refused for other reasons', async () => {
    const app = await site({}, MONTHLY);
    await app.quotas.charge({ user: 'ada', person: true }, { cost: dollars(20) });
    await app.call('hasty', 51);
    await app.quotas.pause({ user: 'ada', agent: 'resting' });
    await app.call('resting');
    await app.quotas.resume({ user: 'ada', agent: 'resting' });
    app.clock.now += 120_000;
    const { cardOf } = await open(app);
    for (const agent of ['hasty', 'resting']) {
      expect(await cardOf(agent)).not.toMatch(/Out of quota|call again/);
      expect(await app.call(agent)).toMatchObject({ allowed: true });
    }
  });

  test('beside what is free, an agent that must leave it is told that it is kept for quieter ones', async () => {
    const app = await site({}, MONTHLY);
    await spend(app, 'quiet', dollars(7));
    await spend(app, 'busy', dollars(8));
    expect(await spend(app, 'busy', dollars(0.5))).toMatchObject({ scope: 'agents' });
    const { cardOf, textOf } = await open(app);
    expect(await textOf('.lead')).toMatch(/Free \$1 .* What is still free is kept for quieter agents.$/);
    expect(await cardOf('busy')).toContain('What is still free of your $20 per month is kept for quieter agents');
    expect(await textOf('main')).not.toMatch(/have reached|Too little|Raise its share/);
  });

  test('a rolling day is not called a day', async () => {
    const app = await site({}, { user: [{ limit: '$20', per: '24h' }] });
    await spend(app, 'bot', dollars(10));
    const { cardOf, textOf } = await open(app);
    expect(await cardOf('bot')).toMatch(/its share of your \$20 in any 24 hours. It can call again in/);
    expect(await textOf('main')).not.toContain('per day');
  });

  describe.each([true, false])('(JavaScript: %s)', (javaScriptEnabled) => {
    test('on a phone with four limits, a loop, a search’s result and a removal are each in view', async () => {
      const app = await site({}, FOUR_LIMITS);
      await addAgents(app, 12);
      await runLoop(app, 'bot11');
      const { isInView, page, see } = await open(app, { javaScriptEnabled, viewport: PHONE });
      expect(await isInView('#loops a')).toBe(true);
      await page.locator('#loops a').click();
      expect(await isInView('.limited .pause')).toBe(true);

      const cards = page.locator('[data-agent]');
      const next = await cards.nth(8).getAttribute('id');
      for (const text of ['Rename or remove', 'Remove this agent', 'Remove from the list'])
        await cards.nth(7).getByText(text).click();
      await see('The agent was removed');
      expect([await isInView('#page-result'), await isInView(`#${next} h3`)]).toEqual([true, true]);

      await page.getByRole('searchbox').fill('bot20');
      await page.keyboard.press('Enter');
      await see('Show all agents');
      expect(await isInView('[data-agent] h3')).toBe(true);
    });

    test('before a share below what is spent is saved, it says for how long the agent would stop', async () => {
      const app = await site({}, MONTHLY);
      await spend(app, 'bot', dollars(6));
      const warning = 'It has used $6 already. With no more than that, it stops, and can call again in 29 days.';
      const { cardOf, field, poll, posts } = await open(app, { javaScriptEnabled });
      expect((await cardOf('bot')).includes(warning)).toBe(!javaScriptEnabled);
      await field.fill('30');
      if (javaScriptEnabled) await poll();
      expect(await cardOf('bot')).toContain(warning);
      await field.fill('31');
      expect((await cardOf('bot')).includes(warning)).toBe(!javaScriptEnabled);
      expect(posts).toEqual([]);
    });
  });

  test('a reset to less than is spent has the same warning', async () => {
    const app = await site({}, MONTHLY);
    await app.quotas.setShare({ user: 'ada', agent: 'bot' }, '80%');
    await spend(app, 'bot', dollars(12));
    expect(await (await open(app)).cardOf('bot')).toContain('Reset to default (50%) It has used $12 already.');
  });
});
