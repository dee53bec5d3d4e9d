import { join } from 'node:path';
import { json } from 'node:stream/consumers';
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
      await page.getByText('Blocked runaway for all users.').waitFor();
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
      await page.getByText('Topped up bob.').waitFor();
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

  /** A console, and a page that can open any of its addresses. */
  async function visit(options = {}) {
    const app = site();
    const origin = await listen(nodeHandler(app.page));
    const page = await newPage(options);
    const open = (address: object) => page.goto(`${origin}?${new URLSearchParams({ ...address })}`);
    const press = (name: string) => page.getByRole('button', { name, exact: true }).click();
    return { ...app, page, open, press, status: page.getByRole('status'), alert: page.getByRole('alert') };
  }

  test('staff make an account prepaid, top it up until a date, and take back what is unspent', async () => {
    const { clock, call, page, open, press, status } = await visit();
    const ada = { user: 'ada' };
    const read = async (name: string) => (await page.getByRole('region', { name }).innerText()).replace(/\s+/g, ' ');
    await call({ ...ada, person: true }, 100);
    await open({ view: 'user', ...ada, ...doing('override', ada) });
    await page.getByLabel('Spend per month').fill('0');
    await press('Override');
    await page.getByRole('link', { name: 'Top up' }).click();
    await page.getByLabel('Dollars to add').fill('10');
    await page.getByLabel('Ends (UTC)').fill('2026-08-01T09:00');
    await press('Top up');
    expect(await status.innerText()).toContain('Calls are still refused by 100 calls per minute.');

    clock.now += 2 * 60_000;
    await call({ ...ada, person: true }, 1, { microusd: 4e6 });
    await page.reload();
    expect(await read('Limits now')).toContain('Prepaid credit $6 left $4 used this month');
    expect(await read('In force')).toContain('$6 left of $10 Until Aug 1, 09:00 UTC');

    await page.getByRole('link', { name: 'Cancel top-up' }).click();
    expect(await read('Cancel a top-up of ada')).toContain('This takes back $6');
    expect(await accessibilityFaults(page)).toEqual([]);
    const question = page.url();
    await press('Cancel top-up');
    expect(await status.innerText()).toContain('Cancelled a top-up of ada. That took back $6.');
    expect(await read('Recent changes')).toMatch(
      /Sam Cancelled a top-up Took back \$6 .* \$10, until Aug 1, 09:00 UTC/,
    );
    await page.goto(question);
    expect(await read('Cancel a top-up of ada')).toContain('Nothing to take back');
  });

  test('a double click makes one change, which the notice names', async () => {
    const { quotas, call, page, open, status } = await visit();
    for (const name of ['a', 'b', 'c', 'd', 'e']) {
      await quotas.block({ user: `user-${name}` });
      await call({ user: 'ada', agent: `bot-${name}` });
    }
    for (const [address, row, button, notice] of [
      [{ view: 'in-force' }, /user-c/, 'Unblock', 'Unblocked user-c.'],
      [{ view: 'user', user: 'ada' }, /bot-c/, 'Pause', 'Paused bot-c for ada.'],
    ]) {
      const before = (await quotas.auditLog()).length;
      await open(address);
      await page.getByRole('row', { name: row }).getByRole('button', { name: button }).click();
      // The page's animations restart and stop at 200 ms, however slow this machine is. No click may act by then.
      await status.waitFor();
      await page.evaluate(`{
        const main = document.querySelector('main');
        for (const name of ['', main.className]) (main.className = name), getComputedStyle(main, '::after').content;
        for (const animation of document.getAnimations()) animation.pause(), (animation.currentTime = 200);
      }`);
      for (const other of await page.getByRole('button', { name: button }).all()) {
        const { x, y } = await other.boundingBox();
        await page.mouse.click(x + 5, y + 5);
      }
      expect(await status.innerText()).toContain(notice);
      expect(await quotas.auditLog()).toHaveLength(before + 1);
    }
  });

  test('Back shows neither a notice that is no longer true nor a browser’s error', async () => {
    const { page, open, press, status, alert } = await visit();
    await open({ view: 'user', user: 'ada', ...doing('block', { user: 'ada' }) });
    await press('Block');
    await status.getByText('Blocked ada.').waitFor();
    await press('Unblock');
    await status.getByText('Unblocked ada.').waitFor();
    await page.goBack();
    expect(await status.count()).toBe(0);

    await open({ view: 'user', user: 'ada', ...doing('topUp', { user: 'ada' }) });
    await page.getByText('This user has never called').waitFor();
    await page.getByLabel('Dollars to add').fill('five');
    await press('Top up');
    await alert.waitFor();
    await page.getByLabel('Dollars to add').fill('5');
    await press('Top up');
    await status.waitFor();
    await page.goBack();
    expect(await alert.innerText()).toContain('Enter dollars');
  });

  test('an override keeps the terms of others, or first shows what it would lose', async () => {
    const { quotas, page, open, press, status, alert } = await visit();
    const [ada, inAcme] = [{ user: 'ada' }, { user: 'ada', tenant: 'acme' }];
    const form = page.locator('#change');
    await quotas.override(ada, { plan: 'pro', limits: [{ limit: 500, per: '1m' }] }, { by: 'Kim' });

    await open(doing('override', inAcme));
    expect(await form.innerText()).toMatch(/In this tenant, this hides the override of ada.*Plan pro.*Kim/s);
    await page.getByLabel('Requests per minute').fill('600');
    await press('Override');
    await status.waitFor();
    expect(await quotas.usage(inAcme)).toMatchObject({ plan: 'pro', limits: [{ limit: 600 }] });

    await open(doing('override', ada));
    expect(await form.innerText()).toMatch(/does not apply beside the override of ada in acme/);
    await page.getByLabel('Ends (UTC)').fill('2026-06-12T17:00');
    await press('Override');
    expect(await alert.innerText()).toMatch(/has no end.*on Jun 12, 17:00 UTC all of it would end/);
    expect((await quotas.usage(ada)).override.until).toBeUndefined();
    await press('Override');
    await status.waitFor();
    expect((await quotas.usage(ada)).override).toMatchObject({ plan: 'pro', until: Date.UTC(2026, 5, 12, 17) });

    await open(doing('clearOverride', ada));
    await quotas.override(ada, { limits: [{ limit: 700, per: '1m' }] }, { by: 'Lee' });
    await press('Clear override');
    expect(await alert.innerText()).toContain('set after you opened this form');
    expect(await form.innerText()).toMatch(/700 calls per minute.*Lee/s);
    expect((await quotas.usage(ada)).override.by).toBe('Lee');
  });

  test('staff follow an override of `Acme` to its calls, its blocked agent and last month’s file', async () => {
    const { quotas, call, page, open } = await visit();
    const follow = (name: string) => page.getByRole('link', { name, exact: true }).first().click();
    await quotas.importUse([
      { user: 'ada', tenant: 'acme', agent: 'acme-bot', at: '2026-05-20', allowed: 4, units: { tokens: 90 } },
      { user: 'ada', tenant: 'acme', agent: 'frugal', at: '2026-05-20', allowed: 2 },
      { user: 'ada', tenant: 'acme', at: '2026-05-21', allowed: 1, units: { tokens: 10 } },
    ]);
    await call({ user: 'ada', tenant: 'acme', agent: 'acme-bot' }, 1, { tokens: 5 });
    await quotas.override({ tenant: 'Acme' }, { limits: [{ limit: 60, per: '1m' }] });
    await quotas.block({ operator: 'Acme' });

    await open({ view: 'in-force', sort: 'tokens' });
    await page
      .getByRole('row', { name: /Override/ })
      .getByRole('link', { name: 'Acme' })
      .click();
    await page.getByRole('row', { name: /acme-bot Operator blocked/ }).waitFor();
    await follow('Last month');
    await page.getByText('Use from May 1 through May 31, 2026').waitFor();
    await follow('All agents');
    const [download] = await Promise.all([page.waitForEvent('download'), follow('JSON')]);
    expect(await json(await download.createReadStream())).toMatchObject([
      { agent: 'acme-bot', allowed: 4, units: { tokens: 90 } },
      { agent: 'frugal', allowed: 2 },
      { agent: '(none)', allowed: 1, units: { tokens: 10 } },
    ]);
  });

  test('long ids show whole on a phone', async () => {
    const { call, page, open } = await visit({ viewport: { width: 360, height: 800 } });
    const ids = ['one', 'two'].map((it) => `https://agents.example.com/oauth/clients/${it}/client-metadata.json`);
    for (const agent of ids) await call({ user: 'ada', agent });
    for (const address of [
      { view: 'list', by: 'agent' },
      { view: 'user', user: 'ada' },
    ]) {
      await open(address);
      const whole = await page
        .locator('main .untrusted')
        .evaluateAll((all) => all.filter((it) => it.scrollWidth <= it.clientWidth).map((it) => it.textContent));
      expect(whole).toEqual(expect.arrayContaining(ids));
    }
  });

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
      { done: doing('block', { agent: long }).do },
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
