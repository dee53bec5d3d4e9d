import { Redis } from 'ioredis';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { startCluster } from '../support/cluster.ts';
import { admissionsOf, total } from '../support/race.ts';
import { hasRedis } from '../support/redis.ts';
import { startSentinel } from '../support/sentinel.ts';
import { agent, burst, PATIENT, send } from '../support/stores.ts';

const hourly = (limit) => [{ limit, per: '1h' }];
const everyScope = ({ user = 100, operator = 1e6 } = {}) => ({
  user: [...hourly(user), { limit: 1e6, resets: 'monthly' }, { concurrent: 10 }],
  operators: { acme: { clients: ['a'], limits: hourly(operator) } },
  tenant: { limits: hourly(1e6) },
  service: hourly(1e6),
  anonymous: hourly(10),
});
const member = (user) => ({ ...agent('a', user), tenant: 't' });
const range = (length) => Array.from({ length }, (_, index) => index);

describe.skipIf(!hasRedis)('a fleet', () => {
  let shards;
  let watched;
  const opened = [];
  const outages = [];
  const onShards = (...command) => Promise.all(shards.nodes.map((node) => node.call(...command)));
  beforeAll(async () => {
    [shards, watched] = await Promise.all([startCluster(), startSentinel({ downAfterMs: 20_000 })]);
  });
  beforeEach(() => Promise.all([onShards('FLUSHALL'), watched.nodes[0].call('FLUSHALL')]));
  afterEach(async () => {
    await Promise.all(opened.splice(0).map((quotas) => quotas.close()));
    expect(outages.splice(0)).toEqual([]);
  });
  afterAll(() => Promise.all([shards.stop(), watched.stop()]));

  const MODES = {
    'one server': () => ({ url: watched.nodes[0].url }),
    Cluster: () => ({ cluster: shards.cluster }),
    Sentinel: () => ({ sentinel: watched.sentinel }),
  };

  function open(policy, options = { cluster: shards.cluster, ...PATIENT }) {
    const quotas = createQuotas({ policy, counters: redisCounters(options), settings: memorySettings() });
    quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
    opened.push(quotas);
    return quotas;
  }

  /** The keys of each script call that the shards get during `work`. */
  async function keysDuring(work) {
    const calls = [];
    let ended = 0;
    for (const { url } of shards.nodes) {
      const monitor = await new Redis(url, { lazyConnect: true }).monitor();
      onTestFinished(() => monitor.disconnect());
      monitor.on('monitor', (_, [command, , count, ...rest]) => {
        if (/^eval/i.test(command)) calls.push(rest.slice(0, Number(count)));
        if (/^echo/i.test(command)) ended++;
      });
    }
    await work();
    await onShards('ECHO', 'end');
    await vi.waitFor(() => expect(ended).toBe(3), 20_000);
    return calls;
  }

  test('users spread over the shards, and with every scope on, no key is touched by even a tenth of calls', async () => {
    const quotas = open(everyScope());
    const calls = await keysDuring(async () => {
      for (const id of range(900)) expect((await quotas.charge(member(`user-${id}`))).allowed).toBe(true);
    });
    const touches = {};
    for (const key of calls.flat()) touches[key] = (touches[key] ?? 0) + 1;
    for (const kind of ['operator', 'tenant', 'service']) expect(Object.keys(touches).join()).toContain(`{${kind}:`);
    expect(Math.max(...Object.values(touches))).toBeLessThan(90);
    for (const keys of await onShards('KEYS', 'gq:2:{user:*')) expect(keys.length).toBeGreaterThan(250);
    if (process.env.FIGURES) console.log('most touches of one key', Math.max(...Object.values(touches)));
  });

  test('braces in ids cause no cross-slot error, and every limit holds', async () => {
    const users = ['{', '}', '{}', '}{', 'a{b}c', 'a{b}d', 'x}1', 'x}2', '{user:x}'];
    const processes = [open(everyScope({ user: 20, operator: 120 })), open(everyScope({ user: 20, operator: 120 }))];
    const press = async (caller) => {
      const [first, second] = await Promise.all(processes.map((quotas) => burst(quotas, caller, 15)));
      return first + second;
    };
    const passed = [];
    for (const user of users) passed.push(await press({ ...agent('a', user), tenant: user }));
    expect(passed).toEqual(users.map(() => 10));
    const more = await Promise.all(users.map((user) => press(member(user))));
    expect(more.reduce((a, b) => a + b)).toBeLessThanOrEqual(30);
    expect((await onShards('INFO', 'errorstats')).join()).not.toMatch(/CROSSSLOT|MOVED/);
  });

  test('every key of every kind has the prefix and format, and expires', async () => {
    // The loop below charges a call each time round, and must not run out.
    const quotas = open(everyScope({ user: 1e6 }), { cluster: shards.cluster, ...PATIENT, prefix: 'shop:' });
    await quotas.hold(member('holding'));
    await (await quotas.hold(member('released'))).release();
    await quotas.charge({ address: '192.0.2.1' });
    await quotas.charge(member('chatty'), { overhead: 1 });
    await quotas.claimNonce('signer', 'once', 60_000);
    const keys = new Set();
    await vi.waitFor(async () => {
      await quotas.charge(member('u'));
      for (const node of shards.nodes) for (const key of await node.call('KEYS', '*')) keys.add(key);
      for (const kind of ['{user:', '{operator:', '{tenant:', '{service:', '{nonces:', '{notes:', ':ran:', ':probe']) {
        expect([...keys].join()).toContain(kind);
      }
    }, 20_000);
    for (const key of keys) expect(key).toMatch(/^shop:(2:\{|1:\{nonces:)/);
    for (const node of shards.nodes) {
      expect(await node.call('INFO', 'keyspace')).toMatch(/keys=(\d+),expires=\1,/);
    }
  });

  test('services with different prefixes share nothing', async () => {
    for (const prefix of ['shop:', 'blog:']) {
      const quotas = open(everyScope({ user: 10 }), { cluster: shards.cluster, ...PATIENT, prefix });
      expect(await send(quotas, member('u'), 9)).toBe(5);
    }
  });

  test('changing the policy keeps use, also while processes disagree about it', async () => {
    const [first, second] = [open(everyScope({ user: 20 })), open(everyScope({ user: 20 }))];
    expect(await send(first, member('u'), 30)).toBe(10);
    const raised = everyScope({ user: 40 });
    raised.user.reverse();
    first.setPolicy(raised);
    expect(await send(second, member('u'), 30)).toBe(0);
    expect(await send(first, member('u'), 4)).toBe(4);
    second.setPolicy(raised);
    expect(await send(second, member('u'), 30)).toBe(6);
    first.setPolicy(everyScope({ user: 30 }));
    expect(await send(first, member('u'), 30)).toBe(0);
    expect((await open(everyScope()).usage({ tenant: 't', user: 'u' })).limits[0].used).toBe(20);
  });

  test('a shard whose connection is made anew is no outage', async () => {
    const quotas = open(everyScope());
    await quotas.ready();
    await shards.nodes[0].call('CLIENT', 'KILL', 'TYPE', 'normal');
    await onShards('PING');
    const passed = await Promise.all(range(60).map((id) => burst(quotas, { user: `user-${id}`, person: true }, 1)));
    expect(passed).toEqual(range(60).map(() => 1));
  });

  // A second is far less than the burst takes, and more than a busy machine keeps a server waiting.
  test.each(['one server', 'Cluster'])('on %s, a burst of 50,000 calls is no outage', async (mode) => {
    const timeoutMs = Number(process.env.TIMEOUT_MS ?? 1000);
    const quotas = open({ user: hourly(100) }, { ...MODES[mode](), timeoutMs });
    await quotas.ready();
    const decisions = await Promise.all(range(50_000).map((id) => quotas.charge(agent('a', `user-${id % 500}`))));
    expect(decisions.filter(({ allowed }) => allowed).length).toBe(25_000);
  });

  test.each(Object.keys(MODES))('on %s, calls wait for a first connection that outlasts the timeout', async (mode) => {
    expect(await send(open({ user: hourly(10) }, { ...MODES[mode](), ...PATIENT }), agent('a'), 3)).toBe(3);
    // This process is connected already, and has a longer timeout. When it gives up, the other's timeout has passed.
    const counters = redisCounters({ ...MODES[mode](), prefix: 'witness:', timeoutMs: 700, onOutage: 'deny' });
    const witness = createQuotas({ policy: { user: hourly(10) }, counters });
    opened.push(witness);
    await witness.ready();
    const servers = [...shards.nodes, watched.nodes[0]];
    for (const { pid } of servers) process.kill(pid, 'SIGSTOP');
    const passed = burst(open({ user: hourly(10) }, { ...MODES[mode](), timeoutMs: 500 }), agent('a'), 9);
    const { reason } = await witness.charge(agent('a'));
    for (const { pid } of servers) process.kill(pid, 'SIGCONT');
    expect(reason).toBe('unavailable');
    expect(await passed).toBe(2);
  });

  test('eight processes pressing on one operator limit never exceed it in any window', async () => {
    const [limit, perMs] = [10_000, Number(process.env.WINDOW_MS ?? 3000)];
    const windows = Number(process.env.WINDOWS ?? 2);
    const operators = { acme: { clients: ['a'], limits: [{ limit, per: `${perMs}ms` }] } };
    const admissions = await admissionsOf(
      range(8).map((index) => ({
        redis: { cluster: shards.cluster, ...PATIENT },
        policy: { user: hourly(1e9), operators },
        callers: range(64).map((id) => agent('a', `user-${index}-${id % 4}`)),
        forMs: windows * perMs,
      })),
    );
    // A call was admitted at some time within its round, so only rounds wholly inside a window are surely in it.
    for (const { from: start } of admissions) {
      expect(total(admissions.filter(({ from, to }) => from >= start && to < start + perMs))).toBeLessThanOrEqual(
        limit,
      );
    }
    expect(total(admissions)).toBeGreaterThan(limit / 2);
    if (process.env.FIGURES) {
      const start = Math.min(...admissions.map(({ from }) => from));
      const inWindow = (n) => total(admissions.filter(({ to }) => Math.floor((to - start) / perMs) === n));
      console.log('admitted in each window', range(windows).map(inWindow));
    }
  });
});
