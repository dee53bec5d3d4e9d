import { expect, onTestFinished, test } from 'vitest';
import { adminConfig, SECRET, serve } from '../admin/serve.ts';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { configFile } from '../support/files.ts';
import { createDatabase, hasPostgres } from '../support/postgres.ts';
import { hasRedis } from '../support/redis.ts';
import { sharedPostgres, sharedRedis } from '../support/shared-servers.ts';
import { EVENTUALLY, newPrefix } from '../support/shared-stores.ts';
import { doing } from './site.ts';

const POLICY = {
  user: [{ limit: '$20', per: '24h' }],
  plans: { pro: { user: [{ limit: '$200', per: '24h' }] } },
};

test.skipIf(!hasChromium || !hasRedis || !hasPostgres)(
  'in Chromium, the consoles of two processes on Redis and PostgreSQL agree about a customer',
  async () => {
    const counters = JSON.stringify({ url: await sharedRedis(), prefix: newPrefix() });
    const stores = `counters: ${counters}\nsettings: ${await createDatabase(await sharedPostgres())}`;
    const browser = await launchBrowser();
    onTestFinished(() => browser.close());

    async function start(name: string) {
      const { text, url } = await adminConfig(stores);
      await serve(configFile(text.replace(/^policy:.*/m, () => `policy: ${JSON.stringify(POLICY)}`)));
      const page = await browser.newPage();
      const press = (name: string) => page.getByRole('button', { name, exact: true }).click();
      // Back must work after a wrong secret too.
      await page.goto(`${url}/console`);
      await page.getByLabel('Your name').fill(name);
      for (const secret of ['wrong', SECRET]) {
        await page.getByLabel('Admin secret').fill(secret);
        await press('Sign in');
      }
      await page.getByRole('searchbox').waitFor();
      await page.goBack();
      await page.getByText('not this gateway’s admin secret').waitFor();
      return {
        page,
        press,
        open: (address: object) => page.goto(`${url}/console?${new URLSearchParams({ ...address })}`),
        async charge(caller: object, microusd: number) {
          const body = JSON.stringify({ caller, cost: { microusd } });
          const headers = { authorization: `Bearer ${SECRET}` };
          return (await (await fetch(`${url}/v1/charge`, { method: 'POST', headers, body })).json()).allowed;
        },
      };
    }
    const sam = await start('Sam');
    const kim = await start('Kim');
    const ada = { user: 'ada' };
    const bot = { ...ada, agent: 'bot', plan: 'pro' };
    const kimReads = () => kim.open({ view: 'user', ...ada }).then(() => kim.page.locator('main').innerText());

    expect(await sam.charge({ ...ada, person: true, plan: 'pro' }, 1e6)).toBe(true);
    await expect.poll(kimReads, EVENTUALLY).toMatch(/Plan pro.*\$200 in any 24 hours/s);

    expect([await sam.charge(bot, 90e6), await sam.charge(bot, 20e6)]).toEqual([true, false]);
    await expect
      .poll(kimReads, EVENTUALLY)
      .toMatch(/Refused now.*Its own share of \$200 in any 24 hours.*\$20.*A share of 55%/s);

    for (const [{ open, page }, size] of [
      [sam, '300'],
      [kim, '400'],
    ]) {
      await open({ view: 'user', ...ada, ...doing('override', ada) });
      await page.getByLabel('Spend in any 24 hours').fill(size);
    }
    await kim.press('Override');
    await kim.page.getByRole('status').waitFor();
    await sam.press('Override');
    expect(await sam.page.getByRole('alert').innerText()).toContain('set after you opened this form');
    expect(await sam.page.locator('#change').innerText()).toMatch(/\$400 in any 24 hours.*Kim/s);
    await sam.press('Override');
    await sam.page.getByRole('status').waitFor();
    const text = await kimReads();
    expect(text).toContain('$300 in any 24 hours');
    expect(text).not.toContain('Refused now');
    expect(text).toMatch(/Refused earlier.*Its own share of spend in any 24 hours/s);
    expect(await kim.charge(bot, 20e6)).toBe(true);
  },
);
