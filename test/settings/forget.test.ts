import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import {
  callRedis,
  countersAt,
  EVENTUALLY,
  newPrefix,
  onRedisAndPostgres,
  openProcess,
} from '../support/shared-stores.ts';
import { onEveryStore } from '../support/stores.ts';
import { databases, query } from './databases.ts';

const { sqlite, all } = databases();
const policy = { user: [{ limit: 1000, per: '1d' }, { concurrent: 10 }] };
const user = 'ann-"[*]{%}\\é-secret';
const accounts = [{ user }, { user, tenant: 'acme' }, { user, tenant: '"beta' }];
const agent = 'secret-agent';
const neighbour = { user: 'bob', tenant: 'other' };

async function open(url, counters?) {
  const quotas = createQuotas({ policy, settings: await sqlSettings({ url }), counters });
  onTestFinished(() => quotas.close());
  return quotas;
}

const used = (quotas, some) => Promise.all(some.map(async (one) => (await quotas.usage(one)).limits[0].used));

/** The files of a SQLite database that have any of the user's ids or nicknames. */
const filesWithSecrets = (url) =>
  readdirSync(dirname(url)).filter(
    (file) => !/(lock|shm)$/.test(file) && readFileSync(join(dirname(url), file)).includes('secret'),
  );

/** Leaves use, a nickname and an open hold in each of the user's accounts, and gives the holds. */
async function spend(quotas) {
  await quotas.charge({ ...neighbour, agent: 'a' }, { cost: 5 });
  const holds = [];
  for (const account of accounts) {
    holds.push(await quotas.hold({ ...account, agent }, { cost: 200 }));
    await quotas.setNickname({ ...account, agent }, 'secret nickname');
  }
  return holds;
}

onEveryStore((open) => {
  test('forget with no tenant erases use in every tenant, and with one erases only that', async () => {
    const { quotas } = open(policy);
    const others = [neighbour, { user: `x${user}`, tenant: 'acme' }, { user: 'bob', tenant: user }];
    for (const account of [...accounts, ...others]) await quotas.charge({ ...account, person: true });
    await quotas.forget(accounts[1]);
    expect(await used(quotas, accounts)).toEqual([1, 0, 1]);
    await quotas.forget({ user });
    expect(await used(quotas, [...accounts, ...others])).toEqual([0, 0, 0, 1, 1, 1]);
  });

  test('forget erases an email address in any case, and spares a machine with that id', async () => {
    const { quotas } = open(policy);
    const erased = [{ user: 'Kim@Example.com' }, { user: 'KIM@example.com', tenant: 'acme' }];
    const spared = [{ user: 'akim@example.com' }, { user: 'bob', tenant: 'kim@example.com' }];
    const machine = { user: 'kim@example.com', tenant: 'acme', machine: true };
    for (const account of [...erased, ...spared]) await quotas.charge({ ...account, person: true });
    await quotas.charge(machine);
    await quotas.forget({ user: 'kim@EXAMPLE.com' });
    expect(await used(quotas, [...erased, ...spared, machine])).toEqual([0, 0, 1, 1, 1]);
    await quotas.forget({ user: 'Kim@example.com', machine: true });
    expect(await used(quotas, [machine])).toEqual([0]);
  });

  test("a hold's id that is garbled is not found, and breaks no later forget", async () => {
    const { quotas } = open(policy);
    expect(await quotas.settle(`id.${Buffer.from('["cut of').toString('base64url')}`, 1)).toBe(false);
    await quotas.forget({ user });
  });

  test('holds that were open bring no use back, and later ones count', async () => {
    const { quotas } = open(policy);
    const [settled, detachedLate, detached] = await spend(quotas);
    const ids = [await detached.detach(60_000)];
    await quotas.forget({ user });
    await settled.settle(400);
    ids.push(await detachedLate.detach(60_000));
    for (const id of ids) expect(await quotas.settle(id, 400)).toBe(false);
    expect(await used(quotas, accounts)).toEqual([0, 0, 0]);
    for (const account of accounts) expect((await quotas.usage(account)).grants).toEqual([]);
    await (await quotas.hold({ user, agent })).settle(7);
    expect(await used(quotas, [{ user }])).toEqual([7]);
  });
});

test.skipIf(!hasRedis)("forget erases version 0.1's keys for every spelling of an email address", async () => {
  const { url, stop } = await startRedis();
  onTestFinished(stop);
  const keys = ['Kim@Example.com', '["acme","KIM@example.com"]', 'Akim@Example.com'].map((id) => `gq:1:{user:${id}}`);
  for (const key of keys) await callRedis(url, 'HSET', key, 'field', 'use');
  await openProcess(policy, { url }).forget({ user: 'kim@example.com' });
  expect(await callRedis(url, 'KEYS', 'gq:1:*')).toEqual([keys[2]]);
});

test("forget erases saved use that the process's first charge reads meanwhile", async () => {
  const url = await sqlite.create();
  const earlier = await open(url);
  await earlier.charge({ user, person: true });
  await earlier.close();
  const settings = await sqlSettings({ url });
  const quotas = createQuotas({ policy, settings });
  onTestFinished(() => quotas.close());
  const forget = settings.forget.bind(settings);
  vi.spyOn(settings, 'forget').mockImplementation(async (account) => {
    await quotas.charge({ ...neighbour, person: true });
    await forget(account);
  });
  await quotas.forget({ user });
  expect(await used(quotas, [{ user }, neighbour])).toEqual([0, 1]);
});

test('forget erases what a process saves as it ends, before it has read of the erasure', async () => {
  const url = await sqlite.create();
  const settings = await sqlSettings({ url });
  const [server, admin] = [createQuotas({ policy, settings }), await sqlSettings({ url })];
  await server.charge({ ...neighbour, person: true });
  await server.close();
  // This stands for a process that has the counters, and hears of no erasure.
  const other = await sqlSettings({ url });
  const deaf = createQuotas({ policy, counters: embeddedCounters({ settings: other }) });
  await deaf.ready();
  const { claim } = admin.checkpoints;
  vi.spyOn(admin.checkpoints, 'claim').mockImplementationOnce(() =>
    claim().finally(async () => {
      await deaf.charge({ user, person: true });
      await deaf.close();
      await other.close();
    }),
  );
  const quotas = createQuotas({ policy, settings: admin });
  onTestFinished(() => quotas.close());
  await quotas.forget({ user });
  expect(await used(quotas, [{ user }, neighbour])).toEqual([0, 1]);
});

describe.each(all)('with counters saved in $name', ({ create }) => {
  test.each(['the process that charges', 'another process'])('forget by %s leaves nothing', async (by) => {
    const url = await create();
    const server = await open(url);
    const admin = await open(url);
    const holds = await spend(server);
    await expect.poll(() => used(admin, accounts), EVENTUALLY).toEqual([200, 200, 200]);
    await (by === 'another process' ? admin : server).forget({ user });
    if (create === sqlite.create) expect(filesWithSecrets(url)).toEqual([]);
    for (const hold of holds) await hold.settle(400);
    await server.close();

    expect(await used(admin, [...accounts, neighbour])).toEqual([0, 0, 0, 5]);
    for (const table of ['grants', 'defaults', 'changes', 'snapshots', 'use_series'])
      expect(JSON.stringify(await query(url, `select * from grantquota_${table}`))).not.toContain('secret');
    const rows = (await admin.report({ by: 'user' })).map(({ user, units }) => `${user} ${units.requests}`);
    expect(rows.sort()).toEqual(['(erased) 400', '(erased) 400', '(erased) 400', 'bob 5']);
  });
});

onRedisAndPostgres((store) => {
  test('holds that another process settles during or after a forget leave nothing', async () => {
    const [url, prefix] = [await sqlite.create(), newPrefix()];
    const start = () => open(url, countersAt({ url: store.url, prefix }));
    const earlier = await start();
    for (const account of accounts) await earlier.charge({ ...account, person: true });
    await earlier.close();
    const [server, admin] = [await start(), await start()];
    const [during, ...after] = await spend(server);

    const forgetting = admin.forget({ user });
    await expect.poll(() => used(server, [{ user }]), { ...EVENTUALLY, interval: 1 }).toEqual([0]);
    await during.settle(400);
    await forgetting;
    for (const hold of after) await hold.settle(400);
    await server.close();
    expect(await used(admin, [...accounts, neighbour])).toEqual([0, 0, 0, 5]);
    expect(filesWithSecrets(url)).toEqual([]);
  });
});
