// What commit 0d191f2 stored must open whole, and stay usable. These tests use the package's entry points alone.
// test/fixtures/format-3/write.js has the calls behind each figure.

import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { Redis } from 'ioredis';
import { Webhook } from 'standardwebhooks';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import * as pages from '../src/console/index.ts';
import { redisCounters } from '../src/counters/redis/index.ts';
import { createQuotas } from '../src/index.ts';
import * as mcp from '../src/mcp/index.ts';
import { embeddedCounters, postgresCounters, sqlSettings } from '../src/sql.ts';
import {
  ASKER,
  ODD_AGENT,
  POLICY,
  STRANGER,
  TENANT,
  WEBHOOK,
  WORKER,
  WRITTEN,
  ZOE,
} from './fixtures/format-3/scenario.js';
import { AT_WRITTEN, administer, consoleConfig, sendRound } from './fixtures/format-3/visitors.js';
import { databases, outcome, query, shown } from './settings/databases.ts';
import { startCli } from './support/cli.ts';
import { configFile, scratchFolder } from './support/files.ts';
import { hasPostgres } from './support/postgres.ts';
import { hasRedis, startRedis } from './support/redis.ts';
import { freePort } from './support/server.ts';

const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000];
const OPENED = WRITTEN + 1000;
const NEXT_MONTH = Date.UTC(2026, 6, 1);

const fixture = (name) => readFileSync(new URL(`./fixtures/format-3/${name}`, import.meta.url));
const OUTSIDE = JSON.parse(String(fixture('outside.json')));

const clock = { now: OPENED };
const now = () => clock.now;
/** So that a busy machine never looks like an outage. */
const PATIENT = { now, timeoutMs: 20_000 };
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

const { postgres } = databases();
let redis;
beforeAll(async () => {
  if (!hasRedis) return;
  const server = await startRedis();
  redis = { ...server, client: new Redis(server.url) };
});
afterAll(() => {
  redis?.client.disconnect();
  return redis?.stop();
});

async function restoreDatabase(file) {
  const content = gunzipSync(fixture(`${file}.gz`));
  const url = file.endsWith('.sql') ? await postgres.create() : join(scratchFolder(), 'settings.db');
  if (file.endsWith('.sql')) await query(url, String(content));
  else writeFileSync(url, content);
  return url;
}

async function restoreRedis() {
  const writes = {
    string: (key, value) => redis.client.set(key, value),
    list: (key, value) => redis.client.rpush(key, value),
    hash: (key, value) => redis.client.hset(key, value),
    zset: (key, value) => redis.client.zadd(key, value.toReversed()),
  };
  await redis.client.flushall();
  const keys = JSON.parse(String(fixture('redis.json')));
  await Promise.all(
    keys.flatMap(({ key, type, ttlMs, value }) => [writes[type](key, value), redis.client.pexpire(key, ttlMs)]),
  );
}

const embedded = { countersOn: (_url, settings) => embeddedCounters({ settings, now }) };
const ON_REDIS = {
  name: 'Redis counters',
  file: 'redis-settings.sqlite',
  present: hasRedis,
  restoreCounters: restoreRedis,
  countersOn: () => redisCounters({ url: redis.url, ...PATIENT }),
};
const SET_UPS = [
  { name: 'embedded counters on SQLite', file: 'embedded.sqlite', present: true, ...embedded },
  { name: 'embedded counters on PostgreSQL', file: 'embedded.postgres.sql', present: hasPostgres, ...embedded },
  {
    name: 'PostgreSQL counters',
    file: 'counters.postgres.sql',
    present: hasPostgres,
    // Rows are deleted by the server's own clock, so each is given the life that it had left.
    restoreCounters: (url, { realTime }) =>
      query(
        url,
        `update grantquota_logs set expires_at = expires_at + ${Date.now() - realTime};
        update grantquota_nonces set expires_at = expires_at + ${Date.now() - WRITTEN}`,
      ),
    countersOn: (url) => postgresCounters({ url, ...PATIENT }),
  },
  ON_REDIS,
];

/** Fills the stores. Gives a function that ends any process on them, and starts another. */
async function load({ file, restoreCounters, countersOn }) {
  const url = await restoreDatabase(file);
  await restoreCounters?.(url, OUTSIDE[file]);
  return async (options?) => {
    await closeAll();
    const settings = await sqlSettings({ url, now });
    const quotas = createQuotas({ policy: POLICY, settings, counters: countersOn(url, settings), now, ...options });
    quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
    opened.push(quotas);
    await quotas.ready();
    return quotas;
  };
}

const byName = (limits, field) => Object.fromEntries(limits.map((limit) => [limit.name, limit[field]]));
const usedBy = async (quotas, user) => byName((await quotas.usage(user)).limits, 'used');
const limitOf = async (quotas, user, name) => (await quotas.usage(user)).limits.find((limit) => limit.name === name);
const poolsOf = async (quotas) =>
  Object.fromEntries((await quotas.pools()).map(({ scope, owner = scope, used, limit }) => [owner, [used, limit]]));

/** What became of a call by each of a user's agents. */
async function outcomesOf(quotas, user, agents) {
  const outcomes = {};
  for (const agent of agents) outcomes[agent] = await outcome(quotas, { ...user, agent });
  return outcomes;
}

/** Listens at the webhook's fixed port, as soon as no other run of these tests has it. */
async function receiveWebhooks() {
  const received = [];
  const server = createServer(async (request, response) => {
    received.push({ headers: request.headers, body: await text(request) });
    response.writeHead(204).end();
  });
  const listen = () => once(server.listen(Number(new URL(WEBHOOK.url).port), '127.0.0.1'), 'listening');
  await vi.waitFor(listen, { timeout: 30_000 });
  onTestFinished(() => server.close().closeAllConnections());
  return received;
}

for (const setUp of SET_UPS) {
  describe.skipIf(!setUp.present)(`format 3 with ${setUp.name}`, () => {
    const { holds, cookies } = OUTSIDE[setUp.file];

    test('use, surplus agents, billing days and nonces are kept, also after another restart', async () => {
      const restart = await load(setUp);
      for (let starts = 0; starts < 2; starts++) {
        const quotas = await restart();
        const { limits, grants } = await quotas.usage(ZOE);
        expect(byName(limits, 'used')).toEqual({ rate: 16, tokens: 38_200, money: 1_500_000, slots: 0, trial: 1 });
        expect(limits[1]).toMatchObject({ person: 7000, agents: 31_200, resetsAt: NEXT_MONTH });
        expect(grants).toMatchObject([
          { agent: 'a', name: 'Bot' },
          { agent: ODD_AGENT, firstSeen: WRITTEN - 20_000, lastSeen: WRITTEN - 20_000 },
        ]);
        expect(grants.map(({ limits }) => byName(limits, 'used').tokens)).toEqual([30_000, 1200]);
        expect((await quotas.charge({ ...ZOE, agent: 'a' }, { cost: 36 })).retryAfterMs).toBe(39_000);
        expect(await usedBy(quotas, { user: 'cron', machine: true })).toMatchObject({ tokens: 50 });
        expect((await quotas.charge(STRANGER)).remaining).toBe(16 - starts);
        expect(await poolsOf(quotas)).toEqual({
          acme: [6300, 501_000],
          tiny: [3, 5],
          [TENANT]: [6300, 700_000],
          service: [133_650, 5_000_000],
        });
        expect(await usedBy(quotas, { user: 'ray' })).toMatchObject({ rate: 3 });

        const surplus = (await quotas.usage({ user: 'sue' })).grants.filter((grant) => grant.surplus);
        expect(surplus.map(({ agent, limits }) => [agent, limits[1].own, limits[1].used])).toEqual([
          ['id-10', 100, 200],
          ['id-11', 100, 200],
        ]);
        const billed = await limitOf(quotas, { user: 'bill' }, 'tokens');
        expect(billed).toMatchObject({ used: 900, resetsAt: Date.UTC(2026, 5, 20) });
        expect(await quotas.claimNonce('https://acme.example', 'used', 1000)).toBe(false);
      }

      clock.now = Date.UTC(2026, 5, 21);
      const quotas = await restart();
      await quotas.charge({ user: 'bill', person: true }, { cost: { tokens: 5 } });
      const renewed = await limitOf(quotas, { user: 'bill' }, 'tokens');
      expect(renewed).toMatchObject({ used: 5, resetsAt: Date.UTC(2026, 6, 20) });
    });

    test('detached holds keep what they took until they are ended, once, and a suspended call goes on', async () => {
      const restart = await load(setUp);
      const first = await restart();
      expect(await limitOf(first, WORKER, 'tokens')).toMatchObject({ used: 6300, reserved: 7000 });
      expect(await first.hold(WORKER)).toMatchObject({ reason: 'exhausted', scope: 'grant' });
      expect(await first.settle(holds.early, { tokens: 5500 })).toBe(true);
      expect(await limitOf(first, WORKER, 'tokens')).toMatchObject({ used: 7800, reserved: 1000 });
      expect(await usedBy(first, WORKER)).toMatchObject({ slots: 1 });
      expect(await usedBy(first, ASKER)).toMatchObject({ rate: 1, tokens: 2000, slots: 0 });
      expect(await sendRound(mcp, first, 'asked')).toBe('complete');

      const second = await restart();
      expect(await second.settle(holds.early, { tokens: 9000 })).toBe(false);
      expect([await second.settle(holds.late, { tokens: 400 }), await second.release(holds.late)]).toEqual([
        true,
        false,
      ]);

      const third = await restart();
      expect((await limitOf(third, WORKER, 'tokens')).reserved).toBeUndefined();
      expect(await usedBy(third, WORKER)).toMatchObject({ rate: 32, tokens: 6200, slots: 0 });
      expect(await usedBy(third, ASKER)).toMatchObject({ rate: 1, tokens: 700, slots: 0 });
      expect(await poolsOf(third)).toMatchObject({
        acme: [6200, 501_000],
        [TENANT]: [6200, 700_000],
        service: [132_250, 5_000_000],
      });
      expect(await third.report({ by: 'operator', operator: 'acme' })).toEqual([
        { operator: 'acme', allowed: 32, refused: 1, units: { requests: 32, tokens: 6200 } },
      ]);
      expect(await third.report({ by: 'user', user: 'mia' })).toMatchObject([{ units: { requests: 1, tokens: 700 } }]);
    });

    test('every kind of choice applies, whether it was made in a tenant or in none', async () => {
      const quotas = await (await load(setUp))();
      for (const user of [{ user: 'ann' }, { user: 'bea', tenant: TENANT }]) {
        expect(await quotas.usage(user)).toMatchObject({
          defaultShare: '0%',
          defaultShareChosen: true,
          grants: [
            { agent: 'paused', paused: true, share: '50%' },
            { agent: 'reset', shareChosen: false },
            { agent: 'resumed', paused: false, share: '50%' },
            { agent: 'tuned', share: '12.5%', shareChosen: true, nickname: 'Füchsin 🦊' },
            { agent: 'waiting', pending: true },
          ],
        });
        const expected = { paused: 'paused', resumed: 'allowed', tuned: 'allowed', waiting: 'pending', new: 'pending' };
        expect(await outcomesOf(quotas, user, Object.keys(expected))).toEqual(expected);
        await quotas.resume({ ...user, agent: 'paused' });
        await quotas.setShare({ ...user, agent: 'waiting' }, '5%');
        expect(await outcomesOf(quotas, user, ['paused', 'waiting'])).toEqual({
          paused: 'allowed',
          waiting: 'allowed',
        });
      }

      const cal = { user: 'cal', tenant: TENANT };
      const inTenant = (agent) => shown(quotas, { ...cal, agent });
      expect((await quotas.usage(cal)).defaultShare).toBe('20%');
      expect(await inTenant('inherits')).toMatchObject({ paused: true, share: '7%' });
      expect(await inTenant('reset')).toMatchObject({ shareChosen: false });
      expect(await inTenant('tuned')).toMatchObject({ share: '30%', nickname: 'Inside' });
      const expected = { inherits: 'paused', resumed: 'allowed', both: 'paused' };
      expect(await outcomesOf(quotas, cal, Object.keys(expected))).toEqual(expected);
      expect(await outcome(quotas, { user: 'cal', agent: 'both' })).toBe('paused');
    });

    test('what an administrator did applies in their tenant, and they can undo that alone', async () => {
      const quotas = await (await load(setUp))();
      const [dov, eli] = [
        { user: 'dov', tenant: TENANT },
        { user: 'eli', tenant: TENANT, person: true },
      ];
      const agents = ['own', 'restarted', 'stopped'];
      expect((await quotas.usage(dov)).grants.map(({ agent }) => agent)).toEqual(agents);
      expect(await outcomesOf(quotas, dov, agents)).toEqual({ own: 'paused', restarted: 'allowed', stopped: 'paused' });
      expect(await outcome(quotas, { user: 'dov', agent: 'stopped' })).toBe('allowed');
      expect(await outcome(quotas, eli)).toBe('denied');

      expect(await administer(pages, quotas, now, 'resume', { user: 'dov', agent: 'stopped' })).toBe(true);
      expect(await administer(pages, quotas, now, 'resume', { user: 'dov', agent: 'own' })).toBe(false);
      expect(await administer(pages, quotas, now, 'unblock', { user: 'eli' })).toBe(true);
      expect(await outcomesOf(quotas, dov, agents)).toEqual({
        own: 'paused',
        restarted: 'allowed',
        stopped: 'allowed',
      });
      expect(await outcome(quotas, eli)).toBe('allowed');
    });

    test('overrides, top-ups and blocks are in force, and the audit log goes on', async () => {
      const quotas = await (await load(setUp))();
      expect(await quotas.adjustments()).toMatchObject([
        { kind: 'block', target: { agent: 'bad-client' }, by: 'sam', at: WRITTEN - HOUR_MS + 9000 },
        { kind: 'block', target: { user: 'mal' } },
        {
          kind: 'top-up',
          target: { user: 'tom' },
          id: 'payment-1',
          amounts: { microusd: 5_000_000 },
          left: { microusd: 5_000_000 },
          // He had no month under way, so his first call could have named any billing day.
          until: expect.toSatisfy((until) => until >= NEXT_MONTH && until <= WRITTEN + 32 * DAY_MS),
        },
        { kind: 'top-up', target: { operator: 'acme' }, amounts: { tokens: 1000 } },
        { kind: 'override', target: { tenant: TENANT }, limits: [{ limit: 700_000, unit: 'tokens' }] },
        { kind: 'override', target: { user: 'ola', tenant: TENANT }, plan: 'pro' },
        { kind: 'override', target: { user: 'ola' }, limits: [{ limit: 500, per: '1m' }], until: WRITTEN + DAY_MS },
        { kind: 'block', target: { user: 'eli', tenant: TENANT }, by: 'Ida (tenant administrator)' },
      ]);
      expect((await quotas.charge({ user: 'ola', person: true })).remaining).toBe(499);
      expect(await limitOf(quotas, { user: 'ola', tenant: TENANT }, 'tokens')).toMatchObject({ limit: 400_000 });
      expect(await outcome(quotas, { user: 'mal', person: true })).toBe('denied');
      expect(await outcome(quotas, { user: 'any', agent: 'bad-client' })).toBe('denied');

      expect(await quotas.topUp({ user: 'tom' }, '$5', { id: 'payment-1' })).toMatchObject({ repeated: true });
      expect(await quotas.topUp({ user: 'gone' }, '$1', { id: 'payment-2' })).toMatchObject({ repeated: true });
      await expect(quotas.topUp({ user: 'tom' }, '$6', { id: 'payment-1' })).rejects.toMatchObject({
        code: 'top-up-conflict',
      });
      expect(await limitOf(quotas, { user: 'tom' }, 'money')).toMatchObject({ limit: 25_000_000, toppedUp: 5_000_000 });
      expect(await limitOf(quotas, { user: 'gone' }, 'money')).toMatchObject({ limit: 20_000_000 });

      await quotas.unblock({ user: 'mal' }, { by: 'kim' });
      expect(await outcome(quotas, { user: 'mal', person: true })).toBe('allowed');
      const log = await quotas.auditLog();
      expect(log).toHaveLength(47);
      expect([log[0], log[1], log.at(-1)]).toMatchObject([
        { action: 'unblock', target: { user: 'mal' }, by: 'kim', at: OPENED },
        { number: 51, action: 'block', target: { agent: 'bad-client' }, by: 'sam' },
        { number: 1, action: 'setShare', target: { user: 'ann', agent: 'tuned' }, at: WRITTEN - 2 * HOUR_MS + 1000 },
      ]);
    });

    test('reports, history and demand have all that they had, and new use adds to it', async () => {
      const restart = await load(setUp);
      const first = await restart();
      expect(await first.report({ by: 'tenant' })).toEqual([
        { tenant: TENANT, allowed: 47, refused: 1, units: { requests: 47, tokens: 6300 } },
      ]);
      expect(
        (await first.report({ by: 'user', sort: 'tokens' })).map(({ user, units }) => [user, units.tokens]),
      ).toEqual([
        ['wes', 85_000],
        [ZOE.user, 38_200],
        ['hal', 6300],
        ['mia', 2000],
        ['sue', 1200],
        ['bill', 900],
        ['(machine)cron', 50],
      ]);
      const days = await first.timeline({ from: '2026-05-01', to: '2026-06-16' });
      expect(days.filter(({ allowed }) => allowed > 0)).toMatchObject([
        { start: Date.UTC(2026, 4, 6), allowed: 1, refused: 0, units: { requests: 1, tokens: 11_000 } },
        { start: Date.UTC(2026, 5, 5), allowed: 3, refused: 0, units: { microusd: 1_500_000, tokens: 37_900 } },
        { start: Date.UTC(2026, 5, 15), allowed: 73, refused: 4, units: { requests: 91, tokens: 95_750 } },
      ]);
      const [trial] = (await first.demand({ size: 20 })).limits;
      expect(trial).toMatchObject({ name: 'trial', users: 14, present: { size: 10, met: 3 }, asked: { met: 2 } });
      expect(trial.percentiles.at(-1)).toEqual({ percent: 100, size: 64, met: 0 });

      await first.charge({ ...ZOE, agent: 'a' }, { cost: { tokens: 5 } });
      const second = await restart();
      expect((await second.history(ZOE, { hours: 11 * 24 })).get('a')).toEqual([
        {
          hour: WRITTEN - 10 * DAY_MS,
          allowed: 1,
          refused: 0,
          units: { microusd: 1_500_000, requests: 1, tokens: 30_000 },
        },
        { hour: WRITTEN - HOUR_MS, allowed: 1, refused: 1, units: { requests: 15 } },
        { hour: WRITTEN, allowed: 1, refused: 0, units: { requests: 1, tokens: 5 } },
      ]);
      expect(await second.report({ by: 'user', ...ZOE, from: '2026-05-01' })).toEqual([
        { ...ZOE, allowed: 6, refused: 1, units: { microusd: 1_500_000, requests: 20, tokens: 49_205 } },
      ]);
    });

    test('a waiting webhook is delivered, and its event does not fire again', async () => {
      const [restart, received] = await Promise.all([load(setUp), receiveWebhooks()]);
      clock.now = WRITTEN + 60_000;
      const quotas = await restart({ webhooks: [WEBHOOK] });
      await expect.poll(() => received.length, { timeout: 20_000 }).toBe(1);
      const [{ headers, body }] = received;
      expect(JSON.parse(body)).toMatchObject({
        type: 'threshold',
        timestamp: '2026-06-15T12:00:00.000Z',
        data: { user: 'wes', scope: 'user', percent: 80, used: 85_000, allowance: 100_000, resetsAtMs: NEXT_MONTH },
      });
      const signedAt = new Date(1000 * headers['webhook-timestamp']);
      expect(headers['webhook-signature']).toBe(
        new Webhook(WEBHOOK.secret).sign(headers['webhook-id'], signedAt, body),
      );

      for (const tokens of [1000, 14_000]) await quotas.charge({ user: 'wes', person: true }, { cost: { tokens } });
      await expect.poll(() => received.length, { timeout: 20_000 }).toBeGreaterThan(1);
      await closeAll();
      expect(received.map(({ body }) => JSON.parse(body).data.percent)).toEqual([80, 100]);
    });

    // A gateway takes a second to start, and sign-outs do not depend on the counters.
    if (!setUp.file.startsWith('embedded')) return;

    test('a session that was ended stays ended, and another stays open', async () => {
      const port = await freePort();
      const config = configFile(consoleConfig(await restoreDatabase(setUp.file), port));
      await startCli(['serve', '--config', config], { env: AT_WRITTEN }).printed(/"listening"/);
      const statusWith = async (cookie) =>
        (await fetch(`http://127.0.0.1:${port}/console`, { headers: { cookie } })).status;
      expect([await statusWith(cookies.open), await statusWith(cookies.ended)]).toEqual([200, 403]);
    });
  });
}

test.skipIf(!hasRedis)('format 3 with Redis empty: budgets come back from their copies, once', async () => {
  const restart = await load(ON_REDIS);
  for (const more of [10, 20]) {
    await redis.client.flushall();
    const quotas = await restart();
    // A budget is looked for when it is first used, and closing waits for that.
    for (const caller of [{ ...ZOE, agent: 'a' }, WORKER, { user: 'bill', person: true }]) {
      expect((await quotas.charge(caller, { cost: { tokens: 10 } })).allowed).toBe(true);
    }
    await quotas.charge({ ...ZOE, person: true }, { cost: { microusd: 1_000_000 } });
    const next = await restart();
    expect(await usedBy(next, ZOE)).toMatchObject({ tokens: 38_200 + more, money: 1_500_000 + more * 100_000 });
    expect(await usedBy(next, WORKER)).toMatchObject({ tokens: 6300 + more });
    expect(await usedBy(next, { user: 'bill' })).toMatchObject({ tokens: 900 + more });
    expect(await poolsOf(next)).toMatchObject({
      acme: [6300 + more, 501_000],
      [TENANT]: [6300 + more, 700_000],
      service: [133_650 + 3 * more, 5_000_000],
    });
    await closeAll();
    clock.now += 1000;
  }
});
