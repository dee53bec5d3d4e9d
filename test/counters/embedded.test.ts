import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { agent, person, START, send } from '../support/stores.ts';

const policy = {
  user: [{ limit: 10, per: '1m' }],
  operators: { acme: { clients: ['a'], limits: [{ limit: 7, per: '1h' }] } },
};

async function open(url, at) {
  const clock = { now: at };
  const now = () => clock.now;
  const settings = await sqlSettings({ url, now });
  const quotas = createQuotas({ policy, settings, counters: embeddedCounters({ settings, now }), now });
  onTestFinished(() => quotas.close());
  return { quotas, settings, clock };
}

test('a restart keeps every counter, with its expiries', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const before = await open(url, START);
  await send(before.quotas, agent('a'), 2);
  before.clock.now += 20_000;
  await send(before.quotas, agent('a'), 3);
  await send(before.quotas, person(), 1);
  await before.quotas.close();

  const { quotas, clock } = await open(url, START + 30_000);
  expect((await quotas.charge(agent('a'))).retryAfterMs).toBe(30_000);
  expect(await send(quotas, agent('a', 'another'), 5)).toBe(2);
  clock.now += 30_000;
  expect((await quotas.usage({ user: 'u' })).limits[0]).toMatchObject({ person: 1, agents: 3 });
});

test('a forgotten user’s counters are gone from the database at once, even just after a start', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const before = await open(url, START);
  await send(before.quotas, agent('a'), 2);
  await before.quotas.close();

  const { quotas, settings } = await open(url, START);
  expect(await settings.checkpoints.get(['user u'], START)).toHaveLength(1);
  await quotas.forget({ user: 'u' });
  expect(await settings.checkpoints.get(['user u'], START)).toEqual([]);
  expect((await quotas.usage({ user: 'u' })).grants).toEqual([]);
});

test('a nonce cannot be used again after a restart, until its life is over', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const before = await open(url, START);
  expect(await before.quotas.claimNonce('acme', 'n', 60_000)).toBe(true);
  await before.quotas.close();

  const { quotas, clock } = await open(url, START + 30_000);
  expect(await quotas.claimNonce('acme', 'n', 60_000)).toBe(false);
  expect(await quotas.claimNonce('other', 'n', 60_000)).toBe(true);
  clock.now += 30_000;
  expect(await quotas.claimNonce('acme', 'n', 60_000)).toBe(true);
});

test('a checkpoint of format 1 is read', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const settings = await sqlSettings({ url, now: () => START });
  const [soon, later] = [START + 1000, START + 9000];
  const data = `[["requests/1m",[[null,0,[${later},1]],["",0,[${soon},2,${later},3]],["a",0,[${soon},2,${later},3]]]]]`;
  await settings.checkpoints.save([{ owner: 'user u', data, expiresAt: later }]);
  await settings.close();
  const { quotas } = await open(url, START);
  expect(await quotas.charge(agent('a'))).toMatchObject({ retryAfterMs: 1000, limits: [{ held: 5, used: 6 }] });
});
