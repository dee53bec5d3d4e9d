import { Agent, fetch } from 'undici';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { hasChromium, launchBrowser } from '../support/browser.ts';
import { startAccountSite } from '../support/gateway.ts';
import { createDatabase, hasPostgres, startPostgres } from '../support/postgres.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { EVENTUALLY, newPrefix } from '../support/shared-stores.ts';
import { makeCertificates } from '../support/tls.ts';
import { startTlsProxy } from '../support/tls-proxy.ts';

const SESSION = '__Host-grantquota-session';

describe.skipIf(!hasChromium || !hasPostgres || !hasRedis)('two gateways on PostgreSQL and Redis, behind https', () => {
  let [browser, postgres, redis, certificates] = [];
  beforeAll(async () => {
    certificates = makeCertificates();
    [browser, postgres, redis] = await Promise.all([launchBrowser(), startPostgres(), startRedis()]);
  });
  afterAll(() => Promise.all([browser?.close(), postgres?.stop(), redis?.stop(), certificates.remove()]));

  /** The browser goes to the first of `origins`. The issuer is on another site, as 127.0.0.1 is to localhost. */
  async function startFleet() {
    const proxies = [await startTlsProxy(certificates), await startTlsProxy(certificates)];
    const origins = proxies.map(({ origin }) => origin);
    const site = await startAccountSite({
      config: {
        publicUrl: origins[0],
        settings: await createDatabase(postgres.url),
        counters: { url: redis.url, prefix: newPrefix(), timeout: '20s' },
        policy: { user: [{ limit: 100_000, per: '1h' }] },
      },
    });
    proxies[0].target = site.gateway.url;
    proxies[1].target = (await site.startAnother()).url;
    const dispatcher = new Agent({ connect: { ca: certificates.pem.ca } });
    onTestFinished(() => dispatcher.destroy());
    async function send(url, init) {
      const response = await fetch(url, { ...init, dispatcher });
      await response.arrayBuffer();
      return response;
    }
    return { site, origins, send };
  }

  test.for([
    ['with', true],
    ['without', false],
  ])('%s JavaScript, changes and a sign-out at one gateway hold at the other', async ([, scripted]) => {
    const { site, origins, send } = await startFleet();
    const authorization = `Bearer ${(await site.oidc.authorize('looper', 'ann')).access_token}`;
    async function agentCall() {
      const { status, headers } = await send(origins[1], { headers: { authorization } });
      return [status, headers.get('x-ratelimit-limit')];
    }
    // Gateways learn of each other's agents and changes in the background.
    await expect.poll(agentCall, EVENTUALLY).toEqual([200, '50000']);
    await expect
      .poll(async () => (await site.gateway.quotas.usage({ user: 'ann' })).grants, EVENTUALLY)
      .toHaveLength(1);

    // Chromium does not know the test's own authority.
    const context = await browser.newContext({ javaScriptEnabled: scripted, ignoreHTTPSErrors: true });
    onTestFinished(() => context.close());
    const cookies = async () => (await context.cookies()).filter(({ name }) => name.includes('grantquota'));
    const hostOnly = (name) =>
      expect.objectContaining({ name, domain: 'localhost', path: '/', secure: true, httpOnly: true, sameSite: 'Lax' });
    const page = await context.newPage();
    await page.goto(site.page);
    expect(await cookies()).toEqual([hostOnly('__Host-grantquota-login')]);
    await page.getByLabel('User').fill('ann');
    await page.getByRole('button', { name: 'Continue' }).click();
    await page.waitForURL(site.page);
    const kept = await cookies();
    expect(kept).toEqual([hostOnly(SESSION)]);

    /** Gives the status of the post that the button makes, once any page that it leads to has loaded. */
    async function press(name) {
      const [response] = await Promise.all([
        page.waitForResponse((response) => response.request().method() === 'POST'),
        !scripted && page.waitForEvent('load'),
        // By keyboard, since a live update may move the button from under the pointer.
        page.getByRole('button', { name }).press('Enter'),
      ]);
      return response.status();
    }
    await page.getByLabel('Share in percent, “looper”').fill('25');
    await press('Save, “looper”');
    await expect.poll(agentCall, EVENTUALLY).toEqual([200, '25000']);
    await page.goto(site.page);
    await press('Pause, “looper”');
    await expect.poll(agentCall, EVENTUALLY).toEqual([403, null]);

    const headers = { cookie: `${SESSION}=${kept[0].value}`, 'content-type': 'application/json' };
    const atBoth = (path, init) =>
      Promise.all(origins.map(async (at) => (await send(`${at}/_quota/account${path}`, { headers, ...init })).status));
    const change = (control) =>
      atBoth(`/api/${control}`, { method: 'POST', body: JSON.stringify({ agent: 'looper' }) });
    expect([await atBoth('/api/usage'), await change('pause')]).toEqual([
      [200, 200],
      [204, 204],
    ]);

    await page.goto(site.page);
    const otherTab = await context.newPage();
    await otherTab.goto(site.page);
    await otherTab.getByRole('button', { name: 'Sign out' }).click();
    await otherTab.getByRole('heading', { name: 'You have signed out' }).waitFor();
    expect(await cookies()).toEqual([hostOnly('__Host-grantquota-signed-out')]);
    expect([await atBoth('/api/usage'), await change('resume')]).toEqual([
      [401, 401],
      [401, 401],
    ]);

    await context.addCookies(kept);
    // With its script, the first tab may already have noticed that the session has ended.
    if (!scripted) expect(await press('Resume, “looper”')).toBe(401);
    expect(await agentCall()).toEqual([403, null]);
    await page.goto(site.page);
    expect(page.url()).toContain(`${site.oidc.url}/interaction/`);
  });
});
