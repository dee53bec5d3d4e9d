import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { keyOf } from '../../src/sql/tables.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { query } from '../settings/databases.ts';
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
  for (let start = 0; start < 3; start++) {
    const { quotas } = await open(url, START);
    for (const user of ['ann', 'bob', 'anna']) await quotas.charge(agent('b', user));
    await quotas.close();
  }
  const saved = async () => JSON.stringify(await query(url, 'select * from grantquota_snapshots'));

  const { quotas } = await open(url, START);
  expect(await saved()).toContain('user bob');
  await quotas.charge(agent('b', 'bob'));
  await Promise.all([quotas.forget({ user: 'ann' }), quotas.forget({ user: 'bob' })]);
  expect((await quotas.usage({ user: 'bob' })).grants).toEqual([]);
  expect(await saved()).not.toMatch(/user (ann|bob)\b/);
  await quotas.close();
  expect(await saved()).not.toMatch(/user (ann|bob)\b/);
  expect((await (await open(url, START)).quotas.usage({ user: 'anna' })).limits[0].used).toBe(3);
});

test('another process can forget a user whose use has expired, and whom the owner no longer has in memory', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const { quotas, clock } = await open(url, START);
  const saved = async () => JSON.stringify(await query(url, 'select owner from grantquota_snapshots'));
  await quotas.charge(person('ann'));
  await expect.poll(saved, { timeout: 10_000 }).toContain('user ann');
  for (let i = 0; i < 300; i++) {
    clock.now += 1000;
    await quotas.charge(person(`other-${i}`));
  }
  const now = () => clock.now;
  const other = createQuotas({ policy, settings: await sqlSettings({ url, now }), now });
  onTestFinished(() => other.close());
  await other.forget({ user: 'ann' });
  expect(await saved()).not.toContain('user ann');
});

test('a user who is forgotten just as the quotas close stays forgotten', async () => {
  for (let run = 0; run < 5; run++) {
    const url = join(await scratchFolder(), 'quotas.db');
    const { quotas } = await open(url, START);
    await send(quotas, person(), 7);
    await Promise.all([quotas.forget({ user: 'u' }), quotas.close()]);
    expect((await (await open(url, START)).quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
  }
});

test('a user who is forgotten while a save has them in hand stays forgotten', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const { quotas, settings } = await open(url, START);
  const { save } = settings.checkpoints;
  const forgotten = new Promise((resolve) => {
    vi.spyOn(settings.checkpoints, 'save').mockImplementationOnce(async (store, rows) => {
      resolve(quotas.forget({ user: 'u' }));
      // An erasure that did not wait for this save would be over after these trips to the same database.
      for (let trip = 0; trip < 20; trip++) {
        await settings.checkpoints.get('embedded', [{ table: 'user', owner: 'nobody' }]);
        await settings.checkpoints.erase({ user: 'nobody' });
      }
      return save(store, rows);
    });
  });
  await send(quotas, person(), 7);
  await forgotten;
  await quotas.close();
  expect((await (await open(url, START)).quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
});

test('a refund outlasts a restart, though what it undid would have expired later', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const { quotas } = await open(url, START);
  const held = await quotas.hold(agent('b'), { cost: 5 });
  await vi.waitFor(async () => expect(await query(url, 'select * from grantquota_snapshots')).not.toEqual([]), 5000);
  await held.settle(0);
  await quotas.close();
  expect(await send((await open(url, START + 1000)).quotas, agent('b'), 9)).toBe(5);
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

test('journals of format 1 are read', async () => {
  const url = join(await scratchFolder(), 'quotas.db');
  const settings = await sqlSettings({ url, now: () => START });
  const user = (at, entries) => `["user u",${at},["requests/1m",[null,0,9000,1],["",0,${entries}],["a",0,${entries}]]]`;
  const rows = {
    pools: '8',
    'pools 6': `[${user(START - 500, '1500,2')}]`,
    'pools 7': `[${user(START, '1000,2,9000,3')}]`,
    nonces: '1',
    'nonces 0': `[["Gxax31OLoS3D-X7buFyqcA acme","acme","Gxax31OLoS3D-X7buFyqcA",${START + 9000}]]`,
  };
  for (const [owner, data] of Object.entries(rows))
    await query(
      url,
      `insert into grantquota_checkpoints values ('${keyOf(owner)}', '${owner}', '${data}', ${START + 9000})`,
    );
  const reader = createQuotas({ policy, settings, now: () => START });
  expect((await reader.usage({ user: 'u' })).limits[0].used).toBe(6);
  await reader.close();
  const { quotas } = await open(url, START);
  expect(await quotas.charge(agent('a'))).toMatchObject({ retryAfterMs: 1000, limits: [{ held: 5, used: 6 }] });
  expect(await quotas.claimNonce('acme', 'n', 1000)).toBe(false);
  expect(await query(url, 'select * from grantquota_checkpoints')).toEqual([]);
});
