import { describe, expect, test, vi } from 'vitest';
import { memoryCounters, memorySettings } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases, outcome } from '../settings/databases.ts';
import { doing, POLICY, site } from './site.ts';

const ADA = { user: 'ada', tenant: 'ours' };
const BOT = { ...ADA, agent: 'bot' };
const TENANTLESS = { user: 'ada', agent: 'bot' };
const STAFF = { by: 'Sam' };

describe.each([{ name: 'memory' }, ...databases().all])('with settings in $name', ({ create }) => {
  async function tenantSite() {
    const now = () => Date.UTC(2026, 5, 10, 12, 30);
    const settings = create ? await sqlSettings({ url: await create(), now }) : memorySettings({ now });
    const stores = { settings, counters: memoryCounters({ now }) };
    const { quotas, post, read } = site({ staff: () => ({ name: 'Jo', tenant: 'ours' }) }, POLICY, stores);
    await quotas.charge(BOT);
    const send = async (action, target) => (await post(doing(action, target))).status;

    /** Sends a change, and lets `rival` run between the console's check and its write. */
    function sendDuring(rival, action, target) {
      const method = 'agent' in target ? 'setPaused' : 'setBlocked';
      const write = internalsOf(quotas).administrator[method];
      vi.spyOn(internalsOf(quotas).administrator, method).mockImplementationOnce(async (...args) => {
        await rival();
        return write(...args);
      });
      return send(action, target);
    }
    return { quotas, read, send, sendDuring };
  }

  test('an administrator neither lifts nor takes over a block or a pause that staff make at the same moment', async () => {
    const { quotas, send, sendDuring } = await tenantSite();
    for (const [stop, lift, target, staffTarget, reason] of [
      ['block', 'unblock', ADA, ADA, 'denied'],
      ['pause', 'resume', BOT, TENANTLESS, 'paused'],
      ['pause', 'resume', BOT, BOT, 'paused'],
    ]) {
      for (const action of [stop, lift]) {
        expect([await send(stop, target), await send(lift, target)]).toEqual([303, 303]);
        expect(await quotas.charge(BOT)).toMatchObject({ allowed: true });
        if (action === lift) await send(stop, target);
        expect(await sendDuring(() => quotas[stop](staffTarget, STAFF), action, target)).toBe(403);
        expect(await outcome(quotas, BOT)).toBe(reason);
        expect(await quotas.auditLog({ limit: 1 })).toMatchObject([{ action: stop, ...STAFF }]);
        await quotas[lift](staffTarget, STAFF);
      }
    }
  });

  test('an administrator’s resume puts back the user’s own resume of an agent that is paused with no tenant', async () => {
    const { quotas, send } = await tenantSite();
    await quotas.pause(TENANTLESS);
    await quotas.resume(BOT);
    expect([await send('pause', BOT), await send('pause', BOT), await outcome(quotas, BOT)]).toEqual([
      303,
      303,
      'paused',
    ]);
    expect(await send('resume', BOT)).toBe(303);
    expect(await quotas.charge(BOT)).toMatchObject({ allowed: true });
  });

  test('an administrator pauses, resumes and revokes in their tenant alone an agent that also calls outside it', async () => {
    const { quotas, read, send } = await tenantSite();
    const outsiders = [TENANTLESS, { ...BOT, tenant: 'theirs' }];
    for (const outsider of outsiders) await quotas.charge(outsider);
    await quotas.setShare(TENANTLESS, '60%');
    const outside = () => Promise.all(outsiders.map(async (user) => (await quotas.usage(user)).grants));
    const before = await outside();
    const page = () => read({ view: 'user', user: 'ada' });

    expect([await send('pause', BOT), await outcome(quotas, BOT)]).toEqual([303, 'paused']);
    expect(await page()).toContain('Resume');
    expect(await outside()).toEqual(before);
    expect(await send('resume', BOT)).toBe(303);
    expect(await quotas.charge(BOT)).toMatchObject({ allowed: true });
    expect(await page()).toContain('Revoke');
    expect(await send('revoke', BOT)).toBe(303);
    expect(await page()).not.toMatch(/Revoke\b/);
    expect(await outside()).toEqual(before);
  });
});
