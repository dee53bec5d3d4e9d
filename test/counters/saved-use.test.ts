import { once } from 'node:events';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { callRedis, EVENTUALLY, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, burst, PATIENT, START, send } from '../support/stores.ts';

const A = agent('a');
const PERIODS = [{ per: '30d' }, { per: '1d' }, { resets: 'monthly' }];
const policyOf = (period) => ({ user: [{ limit: 100, ...period }] });

/** A SQLite file and a clock. `openSettings` gives a spy on saving, which fails while `disk.isFull`. */
function database() {
  const url = join(scratchFolder(), 'quotas.db');
  const [clock, disk] = [{ now: START }, { isFull: false }];
  const now = () => clock.now;
  async function openSettings() {
    const settings = await sqlSettings({ url, now });
    const { save } = settings.checkpoints;
    const spy = vi.spyOn(settings.checkpoints, 'save').mockImplementation((store, checkpoints) => {
      return disk.isFull ? Promise.reject(new Error('the disk is full')) : save(store, checkpoints);
    });
    /** Waits for a save from now on that is `fulfilled` or `rejected`. */
    async function nextSave(type = 'fulfilled') {
      const from = spy.mock.calls.length;
      await expect.poll(() => spy.mock.settledResults.slice(from).map(({ type }) => type), EVENTUALLY).toContain(type);
    }
    return { settings, nextSave };
  }
  return { clock, now, disk, openSettings };
}

async function redis() {
  const server = await startRedis();
  onTestFinished(server.stop);
  return server;
}

describe.skipIf(!hasRedis).each(PERIODS)('a share of 50 under %o', (period) => {
  test('lets 50 pass in all when Redis freezes, and Redis has them afterwards', async () => {
    const { url, pid } = await redis();
    const options = { url, now: () => START };
    const quotas = openProcess(policyOf(period), { ...options, timeoutMs: 200 });
    expect(await send(quotas, A, 30)).toBe(30);
    process.kill(pid, 'SIGSTOP');
    expect(await send(quotas, A, 50)).toBe(20);
    const recovered = once(quotas.events, 'recovery');
    process.kill(pid, 'SIGCONT');
    await recovered;
    const other = openProcess(policyOf(period), options);
    await expect.poll(() => usedBy(other), EVENTUALLY).toEqual([50]);
    expect(await send(quotas, A, 5)).toBe(0);
  });

  test('lets 50 pass in all when Redis is flushed, in this process and in the next', async () => {
    const { url } = await redis();
    const { clock, now, openSettings } = database();
    const { settings, nextSave } = await openSettings();
    const quotas = openProcess(policyOf(period), { url, now, settings });
    await quotas.charge(A, { cost: 30 });
    await nextSave();
    clock.now += 5000;
    await callRedis(url, 'FLUSHALL');
    expect(await send(quotas, A, 50)).toBe(20);
    await quotas.close();

    clock.now += 5000;
    await callRedis(url, 'FLUSHALL');
    const next = openProcess(policyOf(period), { url, now, settings: (await openSettings()).settings });
    expect(await burst(next, A, 20)).toBe(0);
    expect(await usedBy(next)).toEqual([50]);
  });
});

test.skipIf(!hasRedis)('use that comes back after a flush leaves a 30-day window when it would have', async () => {
  const DAY = 86_400_000;
  const { url } = await redis();
  const { clock, now, openSettings } = database();
  const start = async () =>
    openProcess(policyOf({ per: '30d' }), { url, now, settings: (await openSettings()).settings });
  const first = await start();
  await first.charge(A, { cost: 20 });
  clock.now += 10 * DAY;
  await first.charge(A, { cost: 30 });
  await first.close();
  clock.now += DAY;
  await callRedis(url, 'FLUSHALL');

  const quotas = await start();
  expect((await quotas.charge(A)).retryAfterMs).toBe(19 * DAY);
  clock.now += 19 * DAY;
  expect(await send(quotas, A, 30)).toBe(20);
});

test.skipIf(!hasRedis)(
  'after a flush, status, usage and a dry run count the copy, read it once a second and write nothing',
  async () => {
    const { url } = await redis();
    const { clock, now, openSettings } = database();
    const policy = {
      user: [
        { limit: 100, resets: 'monthly' },
        { limit: 200, per: '30d' },
      ],
    };
    const caller = { ...A, renewsOn: 20 };
    const start = (settings) => openProcess(policy, { url, now, settings, ...PATIENT });
    const first = start((await openSettings()).settings);
    await first.charge(caller, { cost: 30 });
    await first.charge({ ...caller, agent: 'b' }, { cost: 5 });
    clock.now += 5000;
    const before = await internalsOf(first).status(caller);
    await first.close();
    clock.now += 1000;
    await callRedis(url, 'FLUSHALL');

    const { settings } = await openSettings();
    const quotas = start(settings);
    const reads = vi.spyOn(settings.checkpoints, 'get');
    const limits = before.limits.map(({ spent, remaining, resetMs }) => ({
      spent,
      remaining,
      resetMs: resetMs - 1000,
    }));
    for (let poll = 0; poll < 3; poll++)
      expect((await internalsOf(quotas).status(caller)).limits).toMatchObject(limits);
    expect(await usedBy(quotas)).toEqual([35, 35]);
    expect(
      await internalsOf(quotas).dryRun({ user: 'u' }, [{ request: { cost: 65 } }, { request: { cost: 66 } }]),
    ).toMatchObject([{ allowed: true }, { allowed: false }]);
    expect(reads).toHaveBeenCalledOnce();
    expect(await callRedis(url, 'KEYS', '*user*')).toEqual([]);
    expect(await send(quotas, caller, 50)).toBe(20);
    expect((await internalsOf(quotas).status(caller)).limits).toMatchObject([{ spent: 50 }, { spent: 50 }]);
  },
);

test.skipIf(!hasRedis)('a budget comes back though another process replaces its copy before the look-up', async () => {
  const { url } = await redis();
  const { clock, now, openSettings } = database();
  const start = (settings) => openProcess(policyOf({ resets: 'monthly' }), { url, now, settings });
  const before = start((await openSettings()).settings);
  await before.charge(A, { cost: 40 });
  await before.close();
  clock.now += 5000;
  await callRedis(url, 'FLUSHALL');

  const { settings } = await openSettings();
  const { get } = settings.checkpoints;
  const spy = vi.spyOn(settings.checkpoints, 'get').mockRejectedValue(new Error('the database is away'));
  const first = start(settings);
  await first.charge(A);
  for (const cost of [2, 3]) {
    clock.now += 1000;
    const other = start((await openSettings()).settings);
    await other.charge(A, { cost });
    await other.close();
  }
  spy.mockImplementation(get);
  await expect.poll(() => usedBy(first), EVENTUALLY).toEqual([46]);
});

describe('a refund to zero while saves fail', () => {
  async function refundWhileFull(quotas, disk, nextSave) {
    const held = await quotas.hold(A, { cost: 40 });
    await nextSave();
    disk.isFull = true;
    await held.settle(0);
    await nextSave('rejected');
    // New users make the sweeper look at the user who now holds nothing.
    for (const user of ['v', 'w', 'x']) await quotas.charge(agent('a', user));
    disk.isFull = false;
    await quotas.close();
  }

  test.each([{ per: '1m' }, { resets: 'monthly' }])(
    'outlasts a restart of embedded counters, under %o',
    async (period) => {
      const { now, disk, openSettings } = database();
      async function start() {
        const { settings, nextSave } = await openSettings();
        const quotas = createQuotas({
          policy: policyOf(period),
          settings,
          counters: embeddedCounters({ settings, now }),
          now,
        });
        onTestFinished(() => quotas.close());
        return { quotas, nextSave };
      }
      const { quotas, nextSave } = await start();
      await refundWhileFull(quotas, disk, nextSave);
      expect(await usedBy((await start()).quotas)).toEqual([0]);
    },
  );

  test.skipIf(!hasRedis)('outlasts a flush of Redis', async () => {
    const { url } = await redis();
    const { clock, now, disk, openSettings } = database();
    const policy = policyOf({ per: '30d' });
    const { settings, nextSave } = await openSettings();
    await refundWhileFull(openProcess(policy, { url, now, settings }), disk, nextSave);
    clock.now += 5000;
    await callRedis(url, 'FLUSHALL');
    expect(await send(openProcess(policy, { url, now, settings: (await openSettings()).settings }), A, 60)).toBe(50);
  });
});

test('a restart keeps a user’s period, even one that is over, and what a detached hold has reserved', async () => {
  const { clock, now, openSettings } = database();
  async function restart(before) {
    await before?.close();
    return createQuotas({ policy: policyOf({ resets: 'monthly' }), settings: (await openSettings()).settings, now });
  }
  let quotas = await restart();
  await (await quotas.hold({ ...A, renewsOn: 20 }, { upTo: { requests: Infinity } })).detach(60_000);
  quotas = await restart(quotas);
  expect((await quotas.usage({ user: 'u' })).limits).toMatchObject([{ used: 1, resetsAt: Date.UTC(2027, 0, 20) }]);
  expect((await quotas.charge(A)).violations).toMatchObject([{ reserved: true }]);
  clock.now += 60_000;
  expect(await send(quotas, A, 50)).toBe(49);

  clock.now = Date.UTC(2027, 0, 21);
  quotas = await restart(quotas);
  await quotas.charge({ ...A, renewsOn: 22 });
  expect((await quotas.usage({ user: 'u' })).limits).toMatchObject([{ used: 1, resetsAt: Date.UTC(2027, 1, 22) }]);
  await quotas.close();
});

test.skipIf(!hasRedis)('a flush of Redis keeps a user’s period, and drops what was reserved', async () => {
  const { url } = await redis();
  const { clock, now, openSettings } = database();
  const { settings, nextSave } = await openSettings();
  const quotas = openProcess(policyOf({ resets: 'monthly' }), { url, now, settings });
  await quotas.hold({ ...A, renewsOn: 10 }, { cost: 30, upTo: { requests: Infinity } });
  await nextSave();
  clock.now += 1000;
  await callRedis(url, 'FLUSHALL');
  await quotas.hold({ ...A, renewsOn: 16 }, { upTo: { requests: 5 } });
  const { limits } = await quotas.usage({ user: 'u' });
  expect(limits).toMatchObject([{ used: 31, reserved: 4, resetsAt: Date.UTC(2027, 1, 10) }]);
});

test.skipIf(!hasRedis).for(['local', 'allow'])(
  'what a hold reserves in an outage under onOutage: %s is freed afterwards',
  async (onOutage) => {
    const { url, pid } = await redis();
    const quotas = openProcess(policyOf({ resets: 'monthly' }), { url, now: () => START, timeoutMs: 200, onOutage });
    const figures = async () =>
      (await quotas.usage({ user: 'u' })).limits.map(({ used, reserved }) => ({ used, reserved }));
    await quotas.ready();
    process.kill(pid, 'SIGSTOP');
    const held = await quotas.hold(A, { cost: 10, upTo: { requests: Infinity } });
    const recovered = once(quotas.events, 'recovery');
    process.kill(pid, 'SIGCONT');
    await recovered;
    await expect.poll(figures, EVENTUALLY).toEqual([{ used: 10, reserved: 40 }]);
    await held.settle(20);
    expect(await figures()).toEqual([{ used: 20 }]);
  },
);
