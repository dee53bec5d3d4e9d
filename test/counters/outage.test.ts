import { once } from 'node:events';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/settings/sql/index.ts';
import { startCluster } from '../support/cluster.ts';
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

async function relayed(server) {
  const relay = await startRelay(server.port);
  onTestFinished(relay.stop);
  return Object.assign(relay, { url: `redis://127.0.0.1:${relay.port}` });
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
    const relay = await relayed(server);
    const quotas = open(relay.url, PATIENT);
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
    [
      'a user who may not write',
      ['--user', 'app', 'on', '>hunter2', '~*', '+@all', '-hset'],
      'app:hunter2@',
      /NOPERM|ERR/,
    ],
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
    const relay = await relayed(server);
    const quotas = open(relay.url, { timeoutMs: 500 }, BUDGET);
    await quotas.ready();
    relay.dropReplies = true;
    expect(await send(quotas, A, 2, tokens(5))).toBe(2);
    relay.dropReplies = false;
    await once(quotas.events, 'recovery');
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(10);
  });

  /** Runs `work` while the server cannot be reached, and waits until it can again. No timeout plays a part. */
  async function cutOff(quotas, relay, work) {
    relay.dropReplies = true;
    const noticed = once(quotas.events, 'outage');
    relay.cut();
    await Promise.all([quotas.usage({ user: 'canary' }), noticed]);
    await work();
    const recovered = once(quotas.events, 'recovery');
    relay.dropReplies = false;
    relay.cut();
    await recovered;
  }

  /** Redis runs the call, as `hasRun` shows, and then the connection is lost with the reply. */
  async function unanswered(quotas, relay, call, hasRun) {
    relay.dropReplies = true;
    const decision = call();
    await expect.poll(hasRun, { timeout: 20_000 }).toBeTruthy();
    const recovered = once(quotas.events, 'recovery');
    relay.dropReplies = false;
    relay.cut();
    await recovered;
    return decision;
  }

  async function behindRelay(policy, options = {}) {
    const server = await start();
    const relay = await relayed(server);
    const [quotas, other] = [open(relay.url, { ...PATIENT, ...options }, policy), open(server.url, PATIENT, policy)];
    await quotas.ready();
    const used = async (through = quotas) => (await through.usage({ user: 'u' })).limits[0].used;
    return { server, relay, quotas, other, used };
  }

  test('a call that Redis charged unheard, and that was then refused, is given back', async () => {
    const { relay, quotas, other, used } = await behindRelay(BUDGET, { onOutage: 'deny' });
    const decision = await unanswered(
      quotas,
      relay,
      () => quotas.charge(A, tokens(5)),
      () => used(other),
    );
    expect([decision.reason, await used()]).toEqual(['unavailable', 0]);
  });

  test('a call that Redis refused unheard, and that was then admitted, is added', async () => {
    const { relay, quotas, other, used } = await behindRelay(BUDGET);
    await other.charge(A, tokens(50));
    const calls = () => Promise.all([quotas.charge(A, tokens(5)), quotas.charge(person(), tokens(1))]);
    const [decision] = await unanswered(quotas, relay, calls, async () => (await used(other)) === 51);
    expect([decision.allowed, await used()]).toEqual([true, 56]);
  });

  test('a request that arrives after its debt was paid is not run', async () => {
    const { relay, quotas, used } = await behindRelay(BUDGET);
    relay.delayRequests = true;
    const decision = quotas.charge(A, tokens(5));
    await expect.poll(relay.isDelaying, { timeout: 20_000 }).toBe(true);
    const recovered = once(quotas.events, 'recovery');
    relay.delayRequests = false;
    relay.cut();
    await Promise.all([decision, recovered]);
    expect(await used()).toBe(5);
    await relay.deliver();
    expect(await used()).toBe(5);
  });

  test('closing at the end of a brief outage still pays what is owed', async () => {
    const { relay, quotas, other, used } = await behindRelay(BUDGET);
    const noticed = once(quotas.events, 'outage');
    relay.dropReplies = true;
    relay.cut();
    await Promise.all([quotas.usage({ user: 'canary' }), noticed]);
    await quotas.charge(A, tokens(5));
    const closed = quotas.close();
    relay.dropReplies = false;
    relay.cut();
    await closed;
    expect(await used(other)).toBe(5);
  });

  test('a lease of a budget whose reply was lost goes back, and its call counts once', async () => {
    const operators = { acme: { clients: ['a'], limits: [{ limit: 10, unit: 'tokens', resets: 'monthly' }] } };
    const { server, relay, quotas } = await behindRelay({ ...BUDGET, operators });
    const watcher = new Redis(server.url);
    onTestFinished(() => watcher.disconnect());
    await unanswered(
      quotas,
      relay,
      () => quotas.charge(A, tokens(4)),
      () => watcher.exists('gq:2:{operator:acme}'),
    );
    expect(await send(quotas, A, 9, tokens(1))).toBe(6);
  });

  test('a slot that Redis gave unheard, or that was freed meanwhile, does not stay taken', async () => {
    const { relay, quotas, other, used } = await behindRelay({ user: [{ concurrent: 5 }] });
    const held = await unanswered(
      quotas,
      relay,
      () => quotas.hold(person()),
      () => used(other),
    );
    await held.release();
    expect(await used()).toBe(0);

    const early = await quotas.hold(person());
    await cutOff(quotas, relay, () => early.release());
    expect(await used()).toBe(0);
  });

  test('an estimate that was settled lower after one outage does not refuse calls in the next', async () => {
    const { relay, quotas } = await behindRelay(BUDGET);
    const held = await quotas.hold(A, tokens(50));
    await cutOff(quotas, relay, async () => expect((await quotas.charge(A, tokens(1))).allowed).toBe(false));
    await held.settle({ tokens: 10 });
    await quotas.charge(A, tokens(10));
    await cutOff(quotas, relay, async () => expect(await send(quotas, A, 5, tokens(10))).toBe(3));
  });

  test('a tenant’s use is not counted once for its people and again for its agents', async () => {
    const tenant = { limits: [{ limit: 100, unit: 'tokens', per: '1h' }] };
    const { relay, quotas } = await behindRelay({ ...BUDGET, tenant });
    const ann = { ...person('ann'), tenant: 't' };
    await quotas.charge({ ...A, tenant: 't' }, tokens(50));
    await quotas.charge(ann, tokens(10));
    await cutOff(quotas, relay, async () => expect(await send(quotas, ann, 9, tokens(10))).toBe(4));
  });

  test('when one shard falls silent, the others are tried before a call needs them', async () => {
    const { cluster, nodes, stop } = await startCluster();
    onTestFinished(stop);
    const quotas = createQuotas({ policy: TEN, counters: redisCounters({ cluster }) });
    onTestFinished(() => quotas.close());
    await quotas.ready();
    const away = new Set();
    quotas.events.on('outage', (server) => away.add(server));
    for (const { pid } of nodes) process.kill(pid, 'SIGSTOP');
    await quotas.charge(A);
    await expect.poll(() => away.size, { timeout: 20_000 }).toBe(3);
  });

  test('a new budget is not restored from another process’s copy of that same budget', async () => {
    const server = await start();
    const url = join(await scratchFolder(), 'settings.db');
    const another = async (change = (settings) => settings) => {
      const counters = redisCounters({ url: server.url, ...PATIENT });
      const quotas = createQuotas({ policy: BUDGET, counters, settings: change(await sqlSettings({ url })) });
      onTestFinished(() => quotas.close());
      return quotas;
    };
    const quick = await another();
    const slow = await another((settings) => {
      const { get } = settings.checkpoints;
      settings.checkpoints.get = async (...args) => {
        await quick.charge(person(), tokens(7));
        await quick.close();
        return get(...args);
      };
      return settings;
    });
    await slow.charge(person(), tokens(5));
    await slow.close();
    expect((await (await another()).usage({ user: 'u' })).limits[0].used).toBe(12);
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
