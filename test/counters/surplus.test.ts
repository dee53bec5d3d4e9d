import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { loadSnapshot } from '../../src/model/snapshot.ts';
import { userKey } from '../../src/policy/caller.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { snapshotOfFormat1 } from '../../src/upgrade/journal.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { callRedis, openProcess } from '../support/shared-stores.ts';
import { agent, burst, onMemoryAndRedis, START, send } from '../support/stores.ts';

const [HEAVY, LIGHT, IDLE] = [agent('heavy'), agent('light'), agent('idle')];
const HOURLY = { user: [{ limit: 1000, per: '1h' }] };
const MONTHLY = { user: [{ limit: 1000, resets: 'monthly' }] };

/** After this, the user's new agents are surplus. Nothing is spent. */
async function useUpOwnAllowances(quotas) {
  for (let i = 0; i < 10; i++) await quotas.charge(agent(`early-${i}`), { cost: 0 });
}

/** Of a shared allowance of 500, `HEAVY` has used 470 and `LIGHT` 30. */
async function spendSharedAllowance(quotas) {
  await useUpOwnAllowances(quotas);
  expect(await send(quotas, HEAVY, 47, { cost: 10 })).toBe(47);
  expect(await send(quotas, LIGHT, 4, { cost: 10 })).toBe(3);
  expect(await send(quotas, IDLE, 1)).toBe(0);
}

async function expectNoFreshQuota(quotas) {
  for (const grant of [HEAVY, LIGHT, IDLE]) await quotas.setShare(grant, '10%');
  expect((await quotas.usage(HEAVY)).limits).toMatchObject([{ used: 500, agents: 500 }]);
  const passed = [];
  for (const caller of [HEAVY, LIGHT, IDLE, agent('next')]) passed.push(await burst(quotas, caller, 12, { cost: 10 }));
  expect(passed).toEqual([0, 7, 10, 0]);
  expect((await quotas.usage(HEAVY)).limits).toMatchObject([{ used: 670, agents: 670 }]);
}

const limitsOf = async (quotas, grant) =>
  (await quotas.usage(grant)).grants.find(({ agent }) => agent === grant.agent).limits;

onMemoryAndRedis((open) => {
  test.each([HOURLY, MONTHLY])(
    'a surplus agent brings its own use, and no other, to its share (%j)',
    async (policy) => {
      const { quotas, join } = open(policy);
      await spendSharedAllowance(quotas);
      expect(await limitsOf(join(), LIGHT)).toMatchObject([{ limit: 500, used: 500, own: 30 }]);
      await expectNoFreshQuota(join());
      expect(await limitsOf(quotas, HEAVY)).toMatchObject([{ limit: 100, used: 470 }]);
    },
  );

  test('setting and resetting a share, however often, hands out nothing', async () => {
    const { quotas } = open(HOURLY);
    await spendSharedAllowance(quotas);
    let passed = 0;
    for (let round = 0; round < 3; round++) {
      await quotas.resetShare(HEAVY);
      passed += await send(quotas, HEAVY, 5, { cost: 10 });
      await quotas.setShare(HEAVY, '48%');
      passed += await send(quotas, HEAVY, 5, { cost: 10 });
    }
    expect(passed).toBe(3);
  });

  test('the remainder and the wait count use from both sides of the move', async () => {
    const { quotas, clock } = open(HOURLY);
    await useUpOwnAllowances(quotas);
    await quotas.charge(LIGHT, { cost: 60 });
    await quotas.setShare(LIGHT, '10%');
    clock.now += 600_000;
    expect((await quotas.charge(LIGHT, { cost: 0 })).limits).toMatchObject([{ held: 60, resetMs: 3_000_000 }]);
    expect(await quotas.charge(LIGHT, { cost: 30 })).toMatchObject({ allowed: true, remaining: 10 });
    expect(await quotas.charge(LIGHT, { cost: 71 })).toMatchObject({ scope: 'grant', retryAfterMs: 3_600_000 });
    expect(await quotas.charge(LIGHT, { cost: 70 })).toMatchObject({ scope: 'grant', retryAfterMs: 3_000_000 });
    clock.now += 3_000_000;
    expect(await quotas.charge(LIGHT, { cost: 70 })).toMatchObject({ allowed: true, remaining: 0 });
  });

  test.each([
    [20, 80],
    [95, 5],
  ])('a hold that is open during the move keeps its slot, and settles at %i to leave %i', async (cost, left) => {
    const { quotas, join } = open({ user: [{ limit: 1000, unit: 'tokens', resets: 'monthly' }, { concurrent: 10 }] });
    await useUpOwnAllowances(quotas);
    await quotas.charge(HEAVY, { cost: { tokens: 300 } });
    const id = await (await quotas.hold(LIGHT, { cost: { tokens: 50 } })).detach(60_000);
    await quotas.setShare(LIGHT, '10%');
    const other = join();
    expect(await other.hold(LIGHT, { cost: { tokens: 1 } })).toMatchObject({ reason: 'exhausted', scope: 'grant' });
    await other.settle(id, { tokens: cost });
    expect((await other.usage(LIGHT)).limits).toMatchObject([{ used: 300 + cost }, { used: 0 }]);
    expect((await other.hold(LIGHT, { cost: { tokens: left + 1 } })).allowed).toBe(false);
    expect((await other.hold(LIGHT, { cost: { tokens: left } })).allowed).toBe(true);
  });

  test('an agent that turns surplus after it has spent a share of its own gets nothing more', async () => {
    const settings = memorySettings();
    const { quotas, join } = open(HOURLY, { settings });
    await quotas.charge(HEAVY, { cost: 480 });
    // The database does the same when several processes have each admitted their own first ten.
    await settings.flush();
    await settings.store.change({ user: HEAVY.user, agents: ['heavy'] }, ({ grants }) => ({
      ...grants[0],
      surplus: true,
    }));
    await settings.read(HEAVY);
    expect(await send(join(), HEAVY, 5, { cost: 10 })).toBe(2);
    expect(await limitsOf(quotas, HEAVY)).toMatchObject([{ used: 500, own: 500 }]);
    expect((await quotas.usage(HEAVY)).limits).toMatchObject([{ used: 500 }]);
  });

  test('fair shares take all surplus agents for one, however many ids they have', async () => {
    const passedBeside = async (ids) => {
      const { quotas } = open(HOURLY);
      await useUpOwnAllowances(quotas);
      for (let i = 0; i < 40; i++) await quotas.charge(agent(`made-up-${i % ids}`), { cost: 10 });
      await quotas.charge(agent('early-0'), { cost: 10 });
      expect(await quotas.charge(agent('early-1'), { cost: 450 })).toMatchObject({ scope: 'agents' });
      return send(quotas, agent('early-0'), 40, { cost: 10 });
    };
    const besideOne = await passedBeside(1);
    expect(besideOne).toBeGreaterThan(10);
    expect(await passedBeside(40)).toBe(besideOne);
  });

  test("ids that look like the counters' own names are agents like any other", async () => {
    const { quotas } = open(HOURLY);
    await spendSharedAllowance(quotas);
    for (const id of ['*', '*/heavy', '*=heavy', '/heavy']) {
      await quotas.setShare(agent(id), '0.2%');
      expect(await send(quotas, agent(id), 3), id).toBe(2);
    }
    expect(await limitsOf(quotas, HEAVY)).toMatchObject([{ used: 500, own: 470 }]);
  });
});

describe('a move still hands out nothing', () => {
  test('after a restart with embedded counters', async () => {
    const url = join(scratchFolder(), 'quotas.db');
    const now = () => START;
    async function start() {
      const settings = await sqlSettings({ url, now });
      const quotas = createQuotas({ policy: MONTHLY, settings, counters: embeddedCounters({ settings, now }), now });
      onTestFinished(() => quotas.close());
      return quotas;
    }
    const first = await start();
    await spendSharedAllowance(first);
    await first.close();
    await expectNoFreshQuota(await start());
  });

  test.skipIf(!hasRedis)('after Redis has lost its data', async () => {
    const { url, stop } = await startRedis();
    onTestFinished(stop);
    const file = join(scratchFolder(), 'quotas.db');
    const start = async (now) => openProcess(MONTHLY, { url, now, settings: await sqlSettings({ url: file, now }) });
    const first = await start(() => START);
    await spendSharedAllowance(first);
    await first.close();
    await callRedis(url, 'FLUSHALL');
    const next = await start(() => START + 5000);
    expect(await send(next, LIGHT, 1)).toBe(0);
    await expectNoFreshQuota(next);
  });
});

test('shared use that version 0.1 stored, with no portions, counts against the shared allowance and the user', async () => {
  const now = () => START;
  const counters = new MemoryCounters(now);
  const quotas = createQuotas({ policy: HOURLY, counters, now });
  onTestFinished(() => quotas.close());
  const { key } = quotas.policy.defaultPlan.limits[0];
  const stored = snapshotOfFormat1(['', START, [key, ['', 0, 60_000, 480], ['*', 0, 60_000, 480]]]);
  loadSnapshot(counters.tables.user.open(userKey(LIGHT)), stored);
  await useUpOwnAllowances(quotas);
  expect(await send(quotas, LIGHT, 5, { cost: 10 })).toBe(2);
  expect(await limitsOf(quotas, LIGHT)).toMatchObject([{ used: 500, own: 20 }]);
  expect((await quotas.usage(LIGHT)).limits).toMatchObject([{ used: 500 }]);
});
