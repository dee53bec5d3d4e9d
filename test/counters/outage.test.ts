import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/settings/sql/index.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { startRelay } from '../support/relay.ts';
import { freePort } from '../support/server.ts';
import { agent, burst, PATIENT, person, send } from '../support/stores.ts';

const TEN = { user: [{ limit: 10, per: '1m' }] };
const A = agent('a');

async function start(options) {
  const server = await startRedis(options);
  onTestFinished(() => server.stop());
  return server;
}

function open(url, options = {}, policy = TEN) {
  const quotas = createQuotas({ policy, counters: redisCounters({ url, ...options }) });
  onTestFinished(() => quotas.close());
  return quotas;
}

/** A user's use as Redis has it, read over a connection of its own. */
async function usedIn(server, user = 'u') {
  return (await open(server.url, PATIENT).usage({ user })).limits[0].used;
}

/** Resolves once the calls of `quotas` reach Redis again. */
async function recovery(quotas, server) {
  const watcher = open(server.url, PATIENT);
  let attempt = 0;
  const reached = async () => {
    const user = `canary-${attempt++}`;
    await quotas.charge(person(user));
    return (await watcher.usage({ user })).limits[0].used;
  };
  await expect.poll(reached, { timeout: 20_000 }).toBe(1);
}

describe.skipIf(!hasRedis)('when Redis fails', () => {
  test('calls are decided locally while it is frozen, do not land later, and return to it by themselves', async () => {
    const server = await start();
    const quotas = open(server.url);
    await quotas.ready();
    process.kill(server.pid, 'SIGSTOP');
    expect(await burst(quotas, A, 20)).toBe(5);
    expect(await send(quotas, person(), 2)).toBe(2);
    process.kill(server.pid, 'SIGCONT');
    await recovery(quotas, server);
    expect(await usedIn(server)).toBe(0);
  });

  test('a call whose reply is lost is charged once', async () => {
    const server = await start();
    const relay = await startRelay(server.port);
    onTestFinished(relay.stop);
    const quotas = open(`redis://127.0.0.1:${relay.port}`, PATIENT);
    await quotas.ready();
    relay.dropReplies = true;
    const decision = quotas.charge(A);
    await expect.poll(() => usedIn(server), { timeout: 20_000 }).toBe(1);
    relay.cut();
    relay.dropReplies = false;
    expect((await decision).allowed).toBe(true);
    await recovery(quotas, server);
    expect(await usedIn(server)).toBe(1);
  });

  test('with no Redis at the start, every limit is enforced locally, and nothing is queued for later', async () => {
    const port = await freePort();
    const operators = { acme: { clients: ['a'], limits: [{ limit: 7, per: '1m' }] } };
    const quotas = open(`redis://127.0.0.1:${port}`, {}, { ...TEN, operators });
    expect(await send(quotas, A, 20)).toBe(5);
    expect(await send(quotas, agent('a', 'other'), 20)).toBe(2);
    const server = await start({ port });
    await recovery(quotas, server);
    expect(await usedIn(server)).toBe(0);
  });

  test('flushed scripts go unnoticed', async () => {
    const server = await start();
    const quotas = open(server.url, PATIENT);
    await send(quotas, A, 2);
    const admin = new Redis(server.url);
    await admin.script('FLUSH');
    admin.disconnect();
    expect(await send(quotas, A, 9)).toBe(3);
    expect(await usedIn(server)).toBe(5);
  });

  test('a blocked event loop is not an outage', async () => {
    const server = await start();
    const quotas = open(server.url, { timeoutMs: 400 });
    await send(quotas, A, 4);
    const passed = burst(quotas, A, 100);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    expect(await passed).toBe(1);
  });

  test.each([
    ['a wrong password', ['--requirepass', 'right'], ':hunter2@', /WRONGPASS/],
    ['a missing password', ['--requirepass', 'right'], '', /NOAUTH/],
    [
      'a user who may not run scripts',
      ['--user', 'app', 'on', '>hunter2', '~*', '+@all', '-@scripting'],
      'app:hunter2@',
      /NOPERM/,
    ],
    ['a user who may not write', ['--user', 'app', 'on', '>hunter2', '~*', '+@all', '-hset'], 'app:hunter2@', /ERR/],
  ])('%s is an error, not a silent fallback', async (_, args, credentials, cause) => {
    const { port } = await start({ args });
    const quotas = open(`redis://${credentials}127.0.0.1:${port}`);
    const error = await quotas.ready().catch((error) => error);
    expect(error).toMatchObject({ code: 'store-misconfigured', message: expect.stringMatching(cause) });
    expect(error.message).not.toContain('hunter2');
    await expect(quotas.charge(A)).rejects.toBe(error);
  });
});

describe.skipIf(!hasRedis)('during an outage', () => {
  const BUDGET = { user: [{ limit: 100, unit: 'tokens', resets: 'monthly' }] };
  const tokens = (amount) => ({ cost: { tokens: amount } });

  async function frozen(server, work) {
    process.kill(server.pid, 'SIGSTOP');
    await work();
    process.kill(server.pid, 'SIGCONT');
  }

  test('each process goes on from the use it last saw, and says so once', async () => {
    const server = await start();
    const operators = { acme: { clients: ['o'], limits: [{ limit: 3, per: '1m' }] } };
    const quotas = open(server.url, {}, { ...TEN, operators });
    const events = [];
    for (const name of ['outage', 'recovery']) quotas.events.on(name, () => events.push(name));
    await send(quotas, A, 5);
    await send(quotas, person(), 1);
    await send(quotas, agent('o', 'u2'), 2);
    await frozen(server, async () => {
      expect((await quotas.charge(A)).retryAfterMs).toBeGreaterThan(50_000);
      expect(await send(quotas, person(), 9)).toBe(4);
      expect(await send(quotas, agent('o', 'u3'), 5)).toBe(1);
    });
    await once(quotas.events, 'recovery');
    expect(events).toEqual(['outage', 'recovery']);
  });

  test.each([
    ['deny', { allowed: false, reason: 'unavailable' }],
    ['allow', { allowed: true }],
  ])('in %s mode a spent agent gets %j', async (onOutage, expected) => {
    const server = await start();
    const quotas = open(server.url, { onOutage });
    await send(quotas, A, 5);
    await frozen(server, async () => expect(await quotas.charge(A)).toMatchObject(expected));
  });

  test('a slot that was taken before it can be freed and taken again', async () => {
    const server = await start();
    const quotas = open(server.url, {}, { user: [{ concurrent: 1 }] });
    const held = await quotas.hold(person());
    await frozen(server, async () => {
      expect((await quotas.hold(person())).allowed).toBe(false);
      await held.release();
      expect((await quotas.hold(person())).allowed).toBe(true);
    });
  });

  test('what a budget admits and settles is added back once', async () => {
    const server = await start();
    const quotas = open(server.url, {}, BUDGET);
    const early = await quotas.hold(A, tokens(10));
    await frozen(server, async () => {
      expect(await send(quotas, A, 3, tokens(5))).toBe(3);
      await (await quotas.hold(A, tokens(20))).settle({ tokens: 2 });
      await early.settle({ tokens: 4 });
    });
    await once(quotas.events, 'recovery');
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(21);
  });

  test('a budget’s call whose reply was lost is not added again, and a silent connection is replaced', async () => {
    const server = await start();
    const relay = await startRelay(server.port);
    onTestFinished(relay.stop);
    const quotas = open(`redis://127.0.0.1:${relay.port}`, { timeoutMs: 500 }, BUDGET);
    await quotas.ready();
    relay.dropReplies = true;
    expect(await send(quotas, A, 2, tokens(5))).toBe(2);
    await sleep(300);
    relay.dropReplies = false;
    await once(quotas.events, 'recovery');
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(10);
  });

  test('what was admitted in one period is not added to the next', async () => {
    const server = await start();
    let now = Date.parse('2027-01-31T23:59:59Z');
    const quotas = open(server.url, { now: () => now }, BUDGET);
    await quotas.ready();
    await frozen(server, async () => {
      await quotas.charge(A, tokens(30));
      now += 2000;
      await quotas.charge(A, tokens(7));
    });
    await once(quotas.events, 'recovery');
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(7);
  });

  test('with SQL settings, a budget survives Redis losing its data, and is restored once', async () => {
    const server = await start();
    const url = join(await scratchFolder(), 'settings.db');
    const [first, second, third] = await Promise.all(
      [1, 2, 3].map(async () => {
        const counters = redisCounters({ url: server.url, ...PATIENT });
        const quotas = createQuotas({ policy: BUDGET, counters, settings: await sqlSettings({ url }) });
        onTestFinished(() => quotas.close());
        return quotas;
      }),
    );
    await first.charge(A, tokens(45));
    await first.charge(person(), tokens(12));
    await first.close();
    const admin = new Redis(server.url);
    await admin.flushall();
    admin.disconnect();
    expect(await burst(second, A, 3, tokens(4))).toBe(1);
    await third.charge(person(), tokens(1));
    expect((await third.usage({ user: 'u' })).limits[0]).toMatchObject({ person: 13, agents: 49 });
  });
});
