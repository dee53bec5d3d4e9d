// What an earlier release stored must open whole. These tests use the public API alone, and know nothing of how the
// present code stores things. test/fixtures/format-1/write.js has the calls behind each figure.

import { copyFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster, Redis } from 'ioredis';
import Libsql from 'libsql';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { redisCounters } from '../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../src/index.ts';
import { keyOf } from '../src/sql/tables.ts';
import { embeddedCounters, sqlSettings } from '../src/sql.ts';
import { MEMBER, ODD_AGENT, POLICY, STRANGER, TENANT, WRITTEN, ZOE } from './fixtures/format-1/scenario.js';
import { databases, outcome, query, shown } from './settings/databases.ts';
import { startCluster } from './support/cluster.ts';
import { scratchFolder } from './support/files.ts';
import { hasPostgres } from './support/postgres.ts';
import { hasRedis, startRedis } from './support/redis.ts';
import { PATIENT, send } from './support/stores.ts';

const DAY_MS = 86_400_000;
const OPENED = WRITTEN + 1000;
const NEXT_DAY = Date.UTC(2027, 0, 16);
const NEXT_MONTH = Date.UTC(2027, 1, 1);
const NEXT_MONTH_IN_BERLIN = Date.UTC(2027, 0, 31, 23);

const fixture = (name) => new URL(`./fixtures/format-1/${name}`, import.meta.url);
const MACHINE = { ...ZOE, machine: true };
const zoes = (agent) => ({ ...ZOE, agent });

const clock = { now: OPENED };
const now = () => clock.now;
const opened = [];
const outages = [];
const closeAll = () => Promise.all(opened.splice(0).map((quotas) => quotas.close()));

beforeEach(() => {
  clock.now = OPENED;
});
afterEach(async () => {
  await closeAll();
  expect(outages.splice(0)).toEqual([]);
});

async function start(settings, counters) {
  const quotas = createQuotas({ policy: POLICY, settings, counters, now });
  quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
  opened.push(quotas);
  await quotas.ready();
  return quotas;
}

function copyOf(name) {
  const url = join(scratchFolder(), 'settings.db');
  copyFileSync(fixture(name), url);
  return url;
}

/** What the person and each agent hold of the rate, the daily budget and the monthly tokens, if it is anything. */
async function heldBy(quotas, user) {
  const { limits, grants } = await quotas.usage(user);
  const holders = [
    ['person', limits.map(({ person }) => person)],
    ...grants.map(({ agent, limits }) => [agent, limits.map(({ used }) => used)]),
  ].map(([holder, units]) => [holder, units.slice(0, 3)]);
  return Object.fromEntries(holders.filter(([, units]) => units.some((amount) => amount > 0)));
}

const ZOE_HOLDS = { person: [4, 4, 7000], a: [30, 30, 30_500], [ODD_AGENT]: [1, 1, 1200], busy: [1, 1, 400] };
const MEMBER_HOLDS = { a: [2, 2, 60] };

/** Each limit that spans users: a caller that is new to it, the units that it has left, and when its use expires. */
const NEWCOMERS = {
  operator: { user: 'eve', agent: 'a', operator: 'acme' },
  unverified: { user: 'eve', agent: 'b' },
  tenant: { user: 'eve', tenant: TENANT, person: true },
  service: { user: 'eve', tenant: TENANT, person: true },
};
const RATES = [
  { unit: 'operator-rate', scope: 'operator', left: 890, until: WRITTEN + 3_600_000 },
  { unit: 'unverified-rate', scope: 'operator', left: 880, until: WRITTEN + 3_600_000 },
  { unit: 'tenant-rate', scope: 'tenant', left: 870, until: WRITTEN + 3_600_000 },
  // The service's units expire at the end of their twentieth of the window.
  { unit: 'service-rate', scope: 'service', left: 860, until: WRITTEN + 3_779_999 },
];
const BUDGETS = [
  { unit: 'operator-budget', scope: 'operator', left: 780, until: NEXT_MONTH },
  { unit: 'unverified-budget', scope: 'operator', left: 760, until: NEXT_DAY },
  { unit: 'tenant-budget', scope: 'tenant', left: 740, until: NEXT_DAY },
  { unit: 'service-budget', scope: 'service', left: 720, until: NEXT_MONTH },
];

const spend = (quotas, unit, units) => quotas.charge(NEWCOMERS[unit.split('-')[0]], { cost: { [unit]: units } });

/** Spends exactly what each limit has left, after `spent` more units than the fixture has. */
async function expectRemainders(quotas, limits, spent = 0) {
  for (const { unit, scope, left, until } of limits) {
    const refusal = await spend(quotas, unit, left - spent + 1);
    expect(refusal, unit).toMatchObject({ reason: 'exhausted', scope });
    // Units spent since opening move the expiry of a rate's latest entry on by a second, and a process may time the
    // wait by its own clock, which runs on while the store's stands still.
    expect(Math.abs(refusal.retryAfterMs - (until - OPENED)), unit).toBeLessThan(5000);
    expect((await spend(quotas, unit, left - spent)).allowed, unit).toBe(true);
  }
}

/** Tests of the use that every fixture holds. `load` fills the stores, and gives a function that starts a process. */
function itKeepsUse(load) {
  test('each person and agent holds what it held, also after another restart', async () => {
    const open = await load();
    for (let starts = 0; starts < 2; starts++) {
      const quotas = await open();
      expect(await heldBy(quotas, ZOE)).toEqual(ZOE_HOLDS);
      expect(await heldBy(quotas, MEMBER)).toEqual(MEMBER_HOLDS);
      expect((await quotas.usage(ZOE)).limits.slice(0, 3).map(({ used }) => used)).toEqual([36, 36, 39_100]);
      await closeAll();
    }
  });

  test('units expire when they would have', async () => {
    const quotas = await (await load())();
    const wait = async (cost) => (await quotas.charge(zoes('a'), { cost })).retryAfterMs;
    expect([await wait(21), await wait(31), await wait(46)]).toEqual([19_000, 39_000, 59_000]);
    expect(await wait({ tokens: 19_501 })).toBe(NEXT_MONTH_IN_BERLIN - OPENED);
    clock.now = WRITTEN + 40_000;
    expect(await heldBy(quotas, ZOE)).toEqual({
      ...ZOE_HOLDS,
      person: [0, 4, 7000],
      a: [5, 30, 30_500],
      [ODD_AGENT]: [0, 1, 1200],
    });
    expect((await quotas.charge(zoes('a'), { cost: { requests: 45, tokens: 19_500 } })).allowed).toBe(true);
  });

  test('an anonymous address keeps its use', async () => {
    const quotas = await (await load())();
    expect((await quotas.charge(STRANGER, { cost: 8 })).retryAfterMs).toBe(3_599_000);
    expect((await quotas.charge(STRANGER)).limits.map(({ remaining }) => remaining)).toEqual([6, 16]);
  });

  test('limits that span users have what they had left', async () => {
    await expectRemainders(await (await load())(), [...RATES, ...BUDGETS]);
  });

  test('a starved agent keeps its claim to an equal part', async () => {
    const quotas = await (await load())();
    clock.now = WRITTEN + 61_000;
    expect(await send(quotas, { user: 'cy', agent: 'first' }, 50)).toBe(40);
  });

  test('a nonce stays used until its life is over', async () => {
    const quotas = await (await load())();
    const claim = (nonce) => quotas.claimNonce('https://acme.example', nonce, 1000);
    expect([await claim('used'), await claim('unused')]).toEqual([false, true]);
    clock.now = WRITTEN + 601_000;
    expect(await claim('used')).toBe(true);
  });

  test('a machine keeps what was counted under its id, once, and then counts apart from the user', async () => {
    const open = await load();
    const first = await open();
    await first.charge({ ...ZOE, person: true }, { cost: { tokens: 500 } });
    expect(await heldBy(first, MACHINE)).toEqual({ person: [4, 4, 7000] });
    await closeAll();
    expect(await (await open()).charge(MACHINE, { cost: { tokens: 93_001 } })).toMatchObject({ reason: 'exhausted' });
    await closeAll();
    await (await open()).charge(MACHINE, { cost: { tokens: 10 } });
    await closeAll();
    const last = await open();
    expect(await heldBy(last, MACHINE)).toEqual({ person: [5, 5, 7010] });
    expect(await heldBy(last, ZOE)).toEqual({ ...ZOE_HOLDS, person: [5, 5, 7500] });
  });

  test('a machine in a tenant keeps its use, and a machine that is forgotten gets none back', async () => {
    const open = await load();
    const first = await open();
    const inTenant = { user: 'dee', tenant: TENANT, machine: true };
    expect(await heldBy(first, inTenant)).toEqual({ person: [2, 2, 0] });
    await Promise.all([first.forget(MACHINE), first.forget({ user: 'dee', machine: true })]);
    await closeAll();
    const last = await open();
    for (const machine of [MACHINE, inTenant]) {
      await last.charge(machine, { cost: { tokens: 5 } });
      expect(await heldBy(last, machine)).toEqual({ person: [1, 1, 5] });
    }
  });

  test.for(['before', 'after'])('a user who is forgotten %s a first call stays forgotten', async (when) => {
    const open = await load();
    const first = await open();
    if (when === 'after') await first.charge(zoes('a'), { cost: { tokens: 1 } });
    await first.forget(ZOE);
    expect(await heldBy(first, ZOE)).toEqual({});
    await closeAll();
    await (await open()).charge(zoes('a'), { cost: { tokens: 5 } });
    await closeAll();
    const last = await open();
    expect(await heldBy(last, ZOE)).toEqual({ a: [1, 1, 5] });
    expect(await heldBy(last, MEMBER)).toEqual({});
    expect(await heldBy(last, MACHINE)).toEqual({});
  });
}

const { postgres } = databases();

async function restorePostgres() {
  const url = await postgres.create();
  await query(url, readFileSync(fixture('settings.postgres.sql'), 'utf8'));
  return url;
}

for (const { name, present, restore } of [
  { name: 'SQLite', present: true, restore: () => copyOf('settings.sqlite') },
  { name: 'PostgreSQL', present: hasPostgres, restore: restorePostgres },
]) {
  describe.skipIf(!present)(`format 1 on ${name}, with embedded counters`, () => {
    async function load() {
      const url = await restore();
      return async () => {
        const settings = await sqlSettings({ url, now });
        return Object.assign(await start(settings, embeddedCounters({ settings, now })), { settings });
      };
    }

    itKeepsUse(load);

    test('a process that only reads sees the use of a machine, before and after the counters are first taken', async () => {
      const url = await restore();
      const reader = await start(await sqlSettings({ url, now }), undefined);
      expect(await heldBy(reader, MACHINE)).toEqual({ person: [4, 4, 7000] });
      await (await start(await sqlSettings({ url, now }), undefined)).charge({ ...ZOE, person: true });
      expect(await heldBy(reader, MACHINE)).toEqual({ person: [4, 4, 7000] });
    });

    test('settings and history open with all that they held', async () => {
      const quotas = await (await load())();
      const ann = (agent, tenant?) => ({ user: 'ann', agent, tenant });
      const { defaultShare, grants, plan } = await quotas.usage({ user: 'ann' });
      expect(defaultShare).toBe('0%');
      expect(grants).toMatchObject([
        { agent: 'nul\0"', paused: true },
        { agent: 'seen', share: '50%', name: 'Bot', operator: 'acme', firstSeen: WRITTEN, lastSeen: WRITTEN },
        { agent: 'tuned', share: '12.5%', nickname: 'Füchsin 🦊' },
        { agent: 'waiting', pending: true },
      ]);
      expect(plan).toBe('pro');
      expect((await quotas.history({ user: 'ann' })).get('seen')).toEqual([
        { hour: WRITTEN, allowed: 50, refused: 2, units: { requests: 50 } },
      ]);
      expect((await quotas.history(ZOE, { hours: 11 * 24 })).get('a')).toEqual([
        { hour: WRITTEN - 10 * DAY_MS, allowed: 1, refused: 0, units: { requests: 1 } },
        { hour: WRITTEN - 3_600_000, allowed: 2, refused: 0, units: { requests: 2 } },
        { hour: WRITTEN, allowed: 1, refused: 0, units: { requests: 1 } },
      ]);
      expect(await shown(quotas, ann('tuned', 't'))).toMatchObject({ share: '50%', shareChosen: false });
      expect(await shown(quotas, ann('nul\0"', 't'))).toMatchObject({ paused: false });
      expect(await shown(quotas, { user: 'bob', agent: 'id-10' })).toMatchObject({ surplus: true });
      expect(await outcome(quotas, ann('nul\0"'))).toBe('paused');
      await quotas.setShare(ann('waiting'), '5%');
      expect(await outcome(quotas, ann('waiting'))).toBe('allowed');
    });
  });
}

/** Gives each of these users the copies that Zoë has. */
async function copyBudgets(url, users) {
  const rows = await query(url, 'select * from grantquota_checkpoints');
  const copies = rows.flatMap(({ owner, data, expires_at }) =>
    users
      .map((user) => owner.replace(ZOE.user, user))
      .filter((name) => name !== owner)
      .map((name) => `('${keyOf(name)}', '${name}', '${data}', ${expires_at})`),
  );
  const file = new Libsql(url);
  file.exec(`insert into grantquota_checkpoints values ${copies.join()}`);
  file.close();
}

async function oneServer() {
  const { url, stop } = await startRedis();
  const client = new Redis(url);
  return { address: { url }, client, stop, flush: () => client.flushall() };
}

async function threeShards() {
  const { cluster, nodes, stop } = await startCluster();
  const flush = () => Promise.all(nodes.map((node) => node.call('FLUSHALL')));
  return { address: { cluster }, client: new Cluster(cluster), stop, flush };
}

describe.skipIf(!hasRedis).each([
  ['Redis', oneServer],
  ['a Redis Cluster', threeShards],
])('format 1 on %s', (_, startStore) => {
  let store;
  beforeAll(async () => {
    store = await startStore();
  });
  beforeEach(async () => {
    await store.flush();
  });
  afterAll(() => {
    store.client.disconnect();
    return store.stop();
  });

  async function restoreKeys(zoe = ZOE.user) {
    const keys = JSON.parse(readFileSync(fixture('redis.json'), 'utf8').replaceAll(ZOE.user, zoe));
    for (const { key, type, ttlMs, fields } of keys) {
      for (const [field, base64] of Object.entries<string>(fields)) {
        const value = Buffer.from(base64, 'base64');
        await (type === 'hash' ? store.client.hset(key, field, value) : store.client.zadd(key, value, field));
      }
      await store.client.pexpire(key, ttlMs);
    }
  }

  /** Gives a function that starts a process, with settings in the database at `url`, or else in memory. */
  const processesOn = (url?) => async () =>
    start(
      url ? await sqlSettings({ url, now }) : memorySettings({ now }),
      redisCounters({ ...store.address, ...PATIENT, now }),
    );

  describe.each([
    ['without copies in SQL', () => undefined],
    ['with its copies in SQL', () => copyOf('redis-copies.sqlite')],
  ])('%s', (_, database) => {
    const load = () => restoreKeys().then(() => processesOn(database()));

    itKeepsUse(load);

    test('an open slot stays taken until it lapses', async () => {
      const quotas = await (await load())();
      expect(await quotas.hold(zoes('busy'))).toMatchObject({ reason: 'exhausted' });
      expect((await quotas.usage(ZOE)).limits[3].used).toBe(1);
      clock.now = WRITTEN + 16_000;
      expect((await quotas.hold(zoes('busy'))).allowed).toBe(true);
    });

    test('an address with capitals keeps its use, added to that in lower case, once', async () => {
      const [mixed, lower] = ['Cy@Example.com', 'cy@example.com'];
      await Promise.all([restoreKeys(mixed), restoreKeys(lower)]);
      const url = database();
      if (url) await copyBudgets(url, [mixed, lower]);
      const open = processesOn(url);
      const both = await Promise.all([open(), open()]);
      await Promise.all(both.map((quotas) => quotas.charge({ user: mixed, person: true }, { cost: { tokens: 10 } })));
      await closeAll();
      const last = await open();
      expect(await heldBy(last, { user: lower })).toMatchObject({ person: [10, 10, 14_020], a: [60, 60, 61_000] });
      const member = { user: mixed, tenant: TENANT };
      expect(await heldBy(last, member)).toEqual({ a: [4, 4, 120] });
      await last.forget(member);
      expect(await heldBy(last, member)).toEqual({});
    });

    test('an address with capitals that is forgotten in a tenant before its first call gets no use back', async () => {
      const member = { user: 'Cy@Example.com', tenant: TENANT };
      await restoreKeys(member.user);
      const quotas = await processesOn(database())();
      await quotas.forget(member);
      expect(await heldBy(quotas, member)).toEqual({});
    });

    test('use counts once when two processes start on it together', async () => {
      const open = await load();
      const both = await Promise.all([open(), open()]);
      const decisions = await Promise.all(
        both.flatMap((quotas) => [
          quotas.charge(zoes('a'), { cost: { tokens: 10 } }),
          ...[...RATES, ...BUDGETS].map(({ unit }) => spend(quotas, unit, 1)),
        ]),
      );
      expect(decisions.filter(({ allowed }) => !allowed)).toEqual([]);
      const expected = { ...ZOE_HOLDS, a: [32, 32, 30_520] };
      for (const quotas of both) expect(await heldBy(quotas, ZOE)).toEqual(expected);
      await closeAll();
      const third = await open();
      expect(await heldBy(third, ZOE)).toEqual(expected);
      await expectRemainders(third, [...RATES, ...BUDGETS], 2);
    });
  });

  test('with Redis empty, budgets come back from their copies, once', async () => {
    const open = processesOn(copyOf('redis-copies.sqlite'));
    const first = await open();
    expect(await first.charge(zoes('a'), { cost: { tokens: 10 } })).toMatchObject({ allowed: true });
    expect(await first.charge(zoes('a'), { cost: { tokens: 19_491 } })).toMatchObject({ reason: 'exhausted' });
    // A budget is looked for when it is first used, and closing waits for that.
    await first.charge({ ...MEMBER, agent: 'a' }, { cost: { tokens: 10 } });
    await first.charge(STRANGER);
    for (const { unit } of BUDGETS) await spend(first, unit, 1);
    await closeAll();

    const second = await open();
    // Rates of a minute have no copies.
    expect(await heldBy(second, ZOE)).toEqual({
      person: [0, 4, 7000],
      a: [1, 31, 30_510],
      [ODD_AGENT]: [0, 1, 1200],
      busy: [0, 1, 400],
    });
    expect(await heldBy(second, MEMBER)).toEqual({ a: [1, 3, 70] });
    expect((await second.charge(STRANGER)).limits.map(({ remaining }) => remaining)).toEqual([8, 15]);
    await expectRemainders(second, BUDGETS, 1);
  });

  test("with Redis empty, a machine's budgets come back from the copies under its id, until it is forgotten", async () => {
    const open = processesOn(copyOf('redis-copies.sqlite'));
    const first = await open();
    await first.charge(MACHINE, { cost: { tokens: 10 } });
    await closeAll();
    const second = await open();
    expect(await heldBy(second, MACHINE)).toEqual({ person: [1, 5, 7010] });
    await second.forget(MACHINE);
    expect(await heldBy(second, MACHINE)).toEqual({});
  });

  test('budgets count once when Redis is emptied after they have been used again', async () => {
    await restoreKeys();
    const open = processesOn(copyOf('redis-copies.sqlite'));
    for (let starts = 0; starts < 2; starts++) {
      if (starts > 0) await store.flush();
      await (await open()).charge(zoes('a'), { cost: { tokens: 10 } });
      await closeAll();
      clock.now += 1000;
    }
    expect((await (await open()).usage(ZOE)).limits.slice(1, 3).map(({ used }) => used)).toEqual([38, 39_120]);
  });

  test('the copies of a forgotten user do not come back when Redis is emptied', async () => {
    await restoreKeys();
    const open = processesOn(copyOf('redis-copies.sqlite'));
    await (await open()).forget(ZOE);
    await closeAll();
    await store.flush();
    await (await open()).charge(zoes('a'), { cost: { tokens: 5 } });
    await closeAll();
    expect(await heldBy(await open(), ZOE)).toEqual({ a: [1, 1, 5] });
  });
});
