import { join } from 'node:path';
import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { nodeHandler } from '../../src/console/index.ts';
import { listen } from '../account/site.ts';
import { accessibilityFaults, hasChromium, launchBrowser } from '../support/browser.ts';
import { scratchFolder } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';
import { doing, site } from './site.ts';

describe.skipIf(!hasChromium)('in Chromium', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  async function newPage(options = {}) {
    const page = await browser.newPage(options);
    const faults: string[] = [];
    page.on('console', (message) => /Content.Security/.test(message.text()) && faults.push(message.text()));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    return page;
  }

  test.skipIf(!hasRedis)(
    'staff find the runaway, block it and top a user up, and another gateway follows',
    async () => {
      const realNow = Date.now;
      let aheadMs = 0;
      const clock = vi.spyOn(Date, 'now').mockImplementation(() => realNow() + aheadMs);
      onTestFinished(() => clock.mockRestore());
      const redis = await startRedis();
      onTestFinished(redis.stop);
      const secret = 'an-admin-secret-of-32-characters';
      const config = {
        admin: { listen: '127.0.0.1:0', secret },
        counters: redis.url,
        settings: join(scratchFolder(), 'settings.db'),
        policy: { user: [{ limit: 10, resets: 'monthly' }] },
      };
      const one = await startSite(config);
      const two = await startSite(config);
      const statusOf = async (agent, user) =>
        (await two.call('/', { headers: { authorization: await two.bearer(agent, user) } })).status;

      for (let i = 0; i < 6; i++) await statusOf('helper', 'bob');
      expect([await statusOf('helper', 'bob'), await statusOf('runaway', 'cy')]).toEqual([429, 200]);
      await expect
        .poll(async () => {
          aheadMs += 500;
          for (let i = 0; i < 5; i++) await statusOf('runaway', 'ada');
          return one.gateway.quotas.loops();
        }, EVENTUALLY)
        .toHaveLength(1);

      // It goes on looping, however long the browser takes.
      const looping = setInterval(() => statusOf('runaway', 'ada').catch(() => {}), 100);
      onTestFinished(() => clearInterval(looping));

      const page = await newPage();
      await page.goto(`${one.gateway.adminUrl}/console`);
      expect(await accessibilityFaults(page)).toEqual([]);
      await page.getByLabel('Your name').fill('Sam');
      await page.getByLabel('Admin secret').fill(secret);
      await page.getByRole('button', { name: 'Sign in' }).click();

      const loop = page.getByRole('region', { name: 'Looping now' }).getByRole('row', { name: /runaway ada/ });
      await loop.getByRole('link', { name: 'Block for all users' }).click();
      await page.getByRole('button', { name: 'Block for all users' }).click();
      await page.getByText('The block is in force.').waitFor();
      // Cy has quota left, so this is the block.
      await expect.poll(() => statusOf('runaway', 'cy'), EVENTUALLY).toBe(403);

      await page.getByRole('searchbox').fill('bob');
      await page.keyboard.press('Enter');
      await page.getByRole('link', { name: 'Open as user' }).click();
      await page.getByRole('link', { name: 'Top up' }).click();
      await expect.poll(() => page.evaluate('document.activeElement.id'), EVENTUALLY).toBe('change');
      await page.keyboard.press('Tab');
      await page.keyboard.type('10');
      await page.getByRole('button', { name: 'Top up' }).dblclick();
      await page.getByText('The top-up was added.').waitFor();
      await page.reload();
      await expect.poll(() => statusOf('helper', 'bob'), EVENTUALLY).toBe(200);
      expect(await two.gateway.quotas.auditLog()).toMatchObject([
        { action: 'topUp', by: 'Sam', target: { user: 'bob' }, amounts: { requests: 10 } },
        { action: 'block', by: 'Sam', target: { agent: 'runaway' } },
      ]);

      await page.goto(`${two.gateway.adminUrl}/console`);
      await page.getByRole('button', { name: 'Sign out' }).click();
      await page.getByLabel('Admin secret').waitFor();
    },
  );

  test('axe finds nothing on any view, light or dark, and none is wider than a phone', async () => {
    const app = site({ madeUp: true, signOutUrl: '/out' });
    const ada = { user: 'ada', tenant: 't1' };
    const long = `\u202e${'w'.repeat(500)}`;
    await app.loop({ ...ada, agent: 'acme-bot' });
    await app.call({ ...ada, agent: long, agentName: long }, 1, { tokens: 4500, microusd: 1500 });
    await app.quotas.pause({ ...ada, agent: long });
    await app.quotas.topUp(ada, '$5', { by: 'Sam' });
    await app.quotas.override(ada, { limits: [{ limit: 90, per: '1m' }] });
    await app.quotas.block({ agent: long });
    const origin = await listen(nodeHandler(app.page));
    const page = await newPage();

    for (const address of [
      { done: 'block' },
      { view: 'user', ...ada, ...doing('override', ada) },
      { view: 'agent', agent: long, ...doing('block', { agent: long }) },
      { view: 'operator', operator: 'Idle' },
      { view: 'tenant', tenant: 't1', ...doing('topUp', { tenant: 't1' }) },
      { view: 'list', by: 'agent' },
      { view: 'search', q: 'a' },
      { view: 'in-force' },
      { view: 'audit' },
      { view: 'shadow', limit: 'limit--1h', size: '20' },
      { view: 'export', format: 'csv', from: 'May' },
    ]) {
      await page.setViewportSize({ width: 1280, height: 800 });
      await page.emulateMedia({ colorScheme: 'light' });
      await page.goto(`${origin}?${new URLSearchParams(address)}`);
      const light = await accessibilityFaults(page);
      await page.setViewportSize({ width: 360, height: 800 });
      await page.emulateMedia({ colorScheme: 'dark' });
      const overflow = await page.evaluate('document.documentElement.scrollWidth - innerWidth');
      expect([address, overflow, light, await accessibilityFaults(page)]).toEqual([address, 0, [], []]);
    }
  });
});
