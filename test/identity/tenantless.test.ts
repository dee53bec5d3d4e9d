import { describe, expect, onTestFinished, test } from 'vitest';
import { createReader } from '../../src/account/overview.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { memorySettings } from '../../src/index.ts';
import { databases, open, outcome, passing, quotasOn, shown } from '../settings/databases.ts';
import { startIssuer } from '../support/issuer.ts';

const { sqlite } = databases();

describe.each([
  ['memory', async (now) => quotasOn(memorySettings({ now }), now)],
  ['SQL', async (now) => open(await sqlite.create(), { now })],
])('with settings in %s', (_, create) => {
  test("a person whose token has Auth0's org_id sees and controls an agent whose token has none", async () => {
    const quotas = await create(Date.now);
    const issuer = await startIssuer();
    onTestFinished(issuer.close);
    const identify = createIdentifier({ ...issuer.auth, provider: 'auth0', quotas });
    async function callerOf(claims) {
      const authorization = `Bearer ${await issuer.sign({ sub: 'u', ...claims })}`;
      return (await identify(new Request('https://api.example.com', { headers: { authorization } }))).caller;
    }
    const [{ user, tenant }, agent] = [await callerOf({ azp: 'web-app', org_id: 'o' }), await callerOf({ azp: 'a' })];
    const grant = { user, tenant, agent: 'a' };

    await quotas.usage(grant);
    await passing(quotas, agent, 3);
    const page = await createReader({ quotas })({ user, tenant });
    expect(page.grants).toMatchObject([{ agent: 'a', limits: [{ used: 3 }], history: [{ allowed: 3 }] }]);
    await quotas.pause(grant);
    expect([await outcome(quotas, agent), (await shown(quotas, grant)).paused]).toEqual(['paused', true]);
    await quotas.resume(grant);
    await quotas.setShare(grant, '10%');
    expect(await passing(quotas, agent, 20)).toBe(7);
    await quotas.setDefaultShare(grant, '0%');
    expect(await outcome(quotas, { user, agent: 'new' })).toBe('pending');
  });

  test('a paused agent that comes back with no tenant is still paused, and is shown so', async () => {
    const quotas = await create(Date.now);
    const grant = { user: 'u', tenant: 'o', agent: 'a' };
    await quotas.charge(grant);
    await quotas.pause(grant);
    await quotas.charge({ user: 'u', agent: 'a' });
    const statusOf = async () => (await createReader({ quotas })({ user: 'u', tenant: 'o' })).grants[0].status;
    expect([await statusOf(), await outcome(quotas, { user: 'u', agent: 'a' })]).toEqual(['paused', 'paused']);
  });

  test('an agent that has moved into tenants is paused in one tenant alone', async () => {
    let ms = Date.now();
    const quotas = await create(() => ms);
    const grant = { user: 'u', agent: 'a' };
    await quotas.charge(grant);
    await quotas.usage(grant);
    ms += 2 * 86_400_000;
    await quotas.charge({ ...grant, tenant: 'one' });
    await quotas.pause({ ...grant, tenant: 'one' });
    expect(await outcome(quotas, { ...grant, tenant: 'other' })).toBe('allowed');
  });
});
