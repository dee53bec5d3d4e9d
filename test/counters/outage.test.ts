import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas } from '../../src/index.ts';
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
