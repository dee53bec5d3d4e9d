import { Redis } from 'ioredis';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { race } from '../support/race.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { agent, PATIENT, person, START, send } from '../support/stores.ts';

const TEN = { user: [{ limit: 10, per: '1m' }] };
const withOperator = (limit) => ({
  user: [{ limit: 100, per: '1m' }],
  operators: { acme: { clients: ['a'], limits: [{ limit, per: '1m' }] } },
});
const A = agent('a');

describe.skipIf(!hasRedis)('Redis counters', () => {
  let server;
  let redis;
  beforeAll(async () => {
    server = await startRedis();
    redis = new Redis(server.url);
  });
  beforeEach(() => redis.flushall());
  afterAll(async () => {
    redis.disconnect();
    await server.stop();
  });

  function open(policy, options = {}) {
    const quotas = createQuotas({ policy, counters: redisCounters({ url: server.url, ...PATIENT, ...options }) });
    onTestFinished(() => quotas.close());
    return quotas;
  }

  /** Commands that Redis runs during `work`, those inside scripts included. */
  async function commandsDuring(work) {
    await redis.config('RESETSTAT');
    await work();
    const stats = [...(await redis.info('commandstats')).matchAll(/cmdstat_(\w+):calls=(\d+)/g)];
    const calls = Object.fromEntries(stats.map(([, name, count]) => [name, Number(count)]));
    return { all: Object.values(calls).reduce((a, b) => a + b, 0), scripts: calls.evalsha ?? 0 };
  }

  const job = (policy, callers, rounds) => ({ redis: { url: server.url, ...PATIENT }, policy, callers, rounds });

  test('four racing processes admit exactly the grant’s limit', async () => {
    expect(await race(Array(4).fill(job(withOperator(1000), Array(40).fill(A), 20)))).toBe(50);
  });

  test('four racing processes never admit more than the operator’s limit', async () => {
    const callers = Array.from({ length: 100 }, (_, id) => agent('a', `user-${id}`));
    const passed = await race(Array(4).fill(job(withOperator(1000), callers, 20)));
    expect(passed).toBeLessThanOrEqual(1000);
    // The rest is headroom.
    expect(passed).toBeGreaterThanOrEqual(800);
  });

  test('two processes whose clocks are 90 s apart share one window', async () => {
    expect(await race([0, 90_000].map((skewMs) => ({ ...job(TEN, [A], 10), skewMs })))).toBe(5);
    await redis.flushall();
    expect(await race([0, -90_000].map((skewMs) => ({ ...job(TEN, [A], 10), skewMs })))).toBe(5);
  });

  test('10,000 refusals in a row, over ten seconds, cause at most 50 commands', async () => {
    let now = START;
    const quotas = open(withOperator(1000), { now: () => now });
    await send(quotas, A, 50);
    const { all } = await commandsDuring(async () => {
      for (; now < START + 10_000; now++) expect((await quotas.charge(A)).allowed).toBe(false);
    });
    expect(all).toBeGreaterThan(0);
    expect(all).toBeLessThanOrEqual(50);
  });

  test('calls of one turn share script calls, and most need no trip for their operator', async () => {
    const quotas = open(withOperator(1_000_000), { now: () => START });
    await quotas.ready();
    const together = await commandsDuring(() =>
      Promise.all(Array.from({ length: 320 }, (_, id) => quotas.charge(agent('a', `user-${id}`)))),
    );
    expect(together.scripts).toBeLessThanOrEqual(14);
    const inTurn = await commandsDuring(async () => {
      for (let id = 0; id < 200; id++) await quotas.charge(agent('a', `user-${id}`));
    });
    expect(inTurn.scripts).toBeLessThanOrEqual(220);
  });

  test('closing returns leased units to the other processes', async () => {
    const options = { now: () => START };
    const first = open(withOperator(200), options);
    expect(await send(first, A, 20)).toBe(20);
    await first.close();
    const second = open(withOperator(200), options);
    const passed = await Promise.all(Array.from({ length: 200 }, (_, id) => send(second, agent('a', `user-${id}`), 1)));
    expect(passed.reduce((a, b) => a + b)).toBe(180);
  });

  test('every key has the prefix and format, and expires; one that lost its expiry gets it back', async () => {
    let now = START;
    const quotas = open(withOperator(1000), { prefix: 'shop:', now: () => now });
    await send(quotas, A, 60);
    const keys = await redis.keys('*');
    expect(keys).toEqual(expect.arrayContaining(['shop:2:{operator:acme}', 'shop:2:{user:u}']));
    for (const key of keys) expect(await redis.pttl(key)).not.toBe(-1);

    await redis.persist('shop:2:{user:u}');
    now += 60_000;
    expect(await send(quotas, A, 1)).toBe(1);
    expect(await redis.pttl('shop:2:{user:u}')).toBeGreaterThan(0);
  });

  test('a shorter limit does not shorten the life of a longer one’s use', async () => {
    const quotas = open({ ...TEN, plans: { daily: { user: [{ limit: 10, per: '1d' }] } } });
    await quotas.charge({ ...A, plan: 'daily' });
    await quotas.charge(A);
    expect(await redis.pttl('gq:2:{user:u}')).toBeGreaterThan(86_000_000);
  });

  test('an agent that mints ids cannot grow its user’s log without bound', async () => {
    let now = START;
    const quotas = open(TEN, { now: () => now });
    for (let id = 0; id < 2000; id++, now += 500) await quotas.charge(agent(`minted-${id}`));
    const log = (await redis.lrange('gq:2:{user:u}', 0, -1)).join();
    expect(log).toContain('minted-');
    expect(log.match(/minted-/g).length).toBeLessThanOrEqual(60);
    expect(log.length).toBeLessThan(2000);
  });

  test('the application’s own client lends its address, and stays open', async () => {
    const quotas = open(TEN, { url: undefined, client: redis });
    expect(await send(quotas, A, 9)).toBe(5);
    await quotas.close();
    expect(await redis.exists('gq:2:{user:u}')).toBe(1);
  });

  test('no setting can change until the settings store is named', async () => {
    await expect(open(TEN).pause(A)).rejects.toMatchObject({ code: 'settings-required' });
    const quotas = createQuotas({
      policy: TEN,
      counters: redisCounters({ url: server.url }),
      settings: memorySettings(),
    });
    onTestFinished(() => quotas.close());
    await quotas.pause(A);
    expect((await quotas.charge(A)).reason).toBe('paused');
    expect((await quotas.charge(person())).allowed).toBe(true);
  });

  test('bad options fail at once', () => {
    expect(() => redisCounters({})).toThrow('needs exactly one of url, cluster, sentinel and client');
    expect(() => redisCounters({ url: 'localhost:6379' })).toThrow('url: must be a redis:// or rediss:// URL');
    expect(() => redisCounters({ url: 'redis://:pa%ss@127.0.0.1' })).toThrow('percent-encoded');
    expect(() => redisCounters({ url: server.url, prefx: 'a' })).toThrow('did you mean prefix?');
    expect(() => redisCounters({ cluster: [server.url, 'rediss://127.0.0.1'] })).toThrow('must start with a rediss://');
  });

  test('a scheme in capitals still asks for TLS, so a server without it is not used', async () => {
    const counters = redisCounters({ url: server.url.replace('redis', 'REDISS') });
    const onHealth = vi.fn();
    counters.attach({ checkpoints: undefined, onHealth });
    await counters.ready().finally(() => counters.close());
    expect(onHealth).toHaveBeenCalledWith('redis', expect.any(Error));
  });
});
