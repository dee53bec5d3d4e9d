import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { TRUST_MS } from '../../src/counters/log/clock.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { queryPostgres } from '../support/postgres.ts';
import { callRedis, countersAt, newPrefix, onRedisAndPostgres, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, person, START, send } from '../support/stores.ts';

const A = agent('a');
const DAY = 86_400_000;

/** Ways to change user u's log behind the processes' backs. `save` gives a function that puts the log back as it is now. */
const LOGS = {
  Redis({ url, prefix }) {
    const key = `${prefix}2:{user:u}`;
    const entries = () => callRedis(url, 'LRANGE', key, 0, -1);
    return {
      entries,
      append: (entry) => callRedis(url, 'RPUSH', key, entry),
      async save() {
        const saved = await entries();
        return () => callRedis(url, 'DEL', key).then(() => callRedis(url, 'RPUSH', key, ...saved));
      },
    };
  },
  PostgreSQL({ url, prefix }) {
    const row = async () => (await queryPostgres(url, `select * from ${prefix}logs`))[0];
    const set = (columns) => queryPostgres(url, `update ${prefix}logs set ${columns}`);
    return {
      entries: () => row().then(({ snapshot, entries }) => (snapshot + entries).split('\x1d').filter(Boolean)),
      append: (entry) => set(`entries = entries || chr(29) || $$${entry}$$`),
      async save() {
        const { snapshot, entries } = await row();
        return () => set(`snapshot = $$${snapshot}$$, entries = $$${entries}$$`);
      },
    };
  },
};

const CALLERS = [A, agent('b'), agent('c'), person(), agent('a', 'v')];
const LIMITS = [
  { limit: 12, per: '1m' },
  { limit: 60, per: '30d' },
  { limit: 300, unit: 'tokens', per: '10m' },
  { limit: 600, unit: 'tokens', resets: 'daily', timeZone: 'Asia/Kolkata' },
  { limit: 1500, unit: 'tokens', resets: 'monthly' },
  { limit: 5, per: '1h', shadow: true },
  { concurrent: 5 },
];
/** With these, every policy knows both units. */
const BASE = ['requests', 'tokens'].map((unit) => ({ limit: 1_000_000, unit, per: '2h' }));

const action = fc.record({
  kind: fc.constantFrom(
    'charge',
    'charge',
    'charge',
    'hold',
    'hold',
    'detach',
    'settle',
    'settle',
    'revise',
    'release',
  ),
  afterMs: fc.oneof(
    { arbitrary: fc.constant(0), weight: 8 },
    { arbitrary: fc.nat(8000), weight: 8 },
    { arbitrary: fc.constantFrom(61_000, 600_000, DAY / 2, 17 * DAY), weight: 1 },
  ),
  caller: fc.nat(CALLERS.length - 1),
  cost: fc.record({ requests: fc.nat(3), tokens: fc.nat(120) }),
  pick: fc.nat(100),
  via: fc.nat(1),
});

/** Takes the actions through one or two processes, and gives all that they were told. */
async function play(actions, processes, clock, { hasSlots, isShared }) {
  const [told, holds, refusedAt] = [[], [], new Map()];
  for (const { kind, afterMs, caller, cost, pick, via } of actions) {
    const quotas = processes[via % processes.length];
    clock.now += afterMs;
    if (['settle', 'revise', 'release'].includes(kind)) {
      const held = holds[pick % holds.length];
      if (typeof held === 'string')
        told.push(await (kind === 'release' ? quotas.release(held) : quotas.settle(held, cost)));
      else await held?.[kind](cost);
      continue;
    }
    // For a second after a refusal, a process answers from its replica. That lacks what another process has done since,
    // and does not extend a starvation. So only a lone process is asked again so soon, and only at the same instant.
    const sinceMs = clock.now - (refusedAt.get(caller) ?? 0);
    if (sinceMs <= TRUST_MS && (isShared || sinceMs > 0)) clock.now += TRUST_MS + 1;
    const decision = await quotas[kind === 'charge' ? 'charge' : 'hold'](CALLERS[caller], { cost });
    const { allowed, reason, scope, retryAfterMs, remaining, limits, violations, shadow } = decision;
    told.push({ allowed, reason, scope, retryAfterMs, remaining, limits, violations, shadow });
    if (!allowed) refusedAt.set(caller, clock.now);
    // A process renews its own slots by a real timer, so holds that have slots are detached.
    else if (kind !== 'charge') holds.push(kind === 'detach' || hasSlots ? await decision.detach(30_000) : decision);
  }
  for (const quotas of [processes[0], processes.at(-1)]) told.push(await usedBy(quotas), await usedBy(quotas, 'v'));
  return told;
}

onRedisAndPostgres((store) => {
  function twoProcesses() {
    const address = { url: store.url, prefix: newPrefix() };
    const open = (options) =>
      openProcess({ user: [{ limit: 1000, per: '1h' }] }, { ...address, now: () => START, ...options });
    return { one: open(), two: open(), open, log: LOGS[store.name](address) };
  }

  describe('a log that has lost its end, as in a failover,', () => {
    test.each([2, 20])('is noticed when %i other entries have taken the place of as many', async (count) => {
      const { one, two, log } = twoProcesses();
      await one.charge(A, { cost: 100 });
      const restore = await log.save();
      await send(one, A, count, { cost: 1 });
      const { length } = await log.entries();
      await restore();
      await send(two, A, count, { cost: 9 });
      if (count === 2) expect(await log.entries()).toHaveLength(length);
      expect((await one.charge(A)).remaining).toBe(500 - 100 - 9 * count - 1);
      expect(await usedBy(two)).toEqual([100 + 9 * count + 1]);
    });

    test('is never replaced by a snapshot of what was lost', async () => {
      const { one, two, open, log } = twoProcesses();
      await one.charge(A, { cost: 100 });
      const restore = await log.save();
      // With one of these counts, the process is about to compact when the log goes back.
      for (let count = 1; count <= 10; count++) {
        await send(one, A, count);
        await restore();
        await two.charge(A, { cost: 9 });
        expect(await usedBy(one)).toEqual([109]);
      }
      expect(await usedBy(open())).toEqual([109]);
    });
  });

  test('an entry of a newer format fails each call of its user, stays in the log, and spares other users', async () => {
    const { one, open, log } = twoProcesses();
    const id = await (await one.hold(A)).detach(60_000);
    const newer = `newer0000000001${START} 3c\t"a"\t1`;
    await log.append(newer);
    const error = { code: 'store-misconfigured', message: expect.stringMatching(/newer grantquota/) };
    for (const quotas of [one, open({ onOutage: 'allow' })]) {
      // So many that the log would be compacted.
      for (let call = 0; call < 10; call++) await expect(quotas.charge(A)).rejects.toMatchObject(error);
      await expect(quotas.usage({ user: 'u' })).rejects.toMatchObject(error);
      await expect(quotas.settle(id, 5)).rejects.toMatchObject(error);
    }
    expect(await log.entries()).toContain(newer);
    expect((await one.charge(agent('a', 'other'))).allowed).toBe(true);
  });

  test('an entry of a newer format in the log of a shared limit fails each call under that limit', async () => {
    const address = { url: store.url, prefix: newPrefix() };
    const limits = [{ limit: 1000, per: '1h' }];
    const open = () => openProcess({ user: limits, service: limits }, { ...address, now: () => START });
    const first = open();
    await first.charge(A);
    await first.close();
    const newer = `newer0000000001${START} 3c\t"a"\t1`;
    if (store.name === 'Redis') {
      const [key] = await callRedis(store.url, 'KEYS', `${address.prefix}2:{service:*}`);
      await callRedis(store.url, 'RPUSH', key, newer);
    } else {
      await queryPostgres(store.url, `update ${address.prefix}logs set entries = entries || chr(29) || $$${newer}$$`);
    }
    await expect(open().charge(agent('a', 'new user'))).rejects.toThrow(/newer grantquota/);
  });

  test.each([[[]], [[{ concurrent: 1 }]]])('closing counts what open holds have reported, beside %j', async (slots) => {
    const address = { url: store.url, prefix: newPrefix() };
    const open = () => openProcess({ user: [{ limit: 9000, unit: 'tokens', per: '1h' }, ...slots] }, address);
    const quotas = open();
    (await quotas.hold(A, { cost: { tokens: 10 } })).report({ tokens: 5000 });
    await quotas.close();
    expect(await usedBy(open())).toEqual([5000, ...slots.map(() => 0)]);
  });

  test.each([1, 2])(
    '%i of its processes decide random calls as memory does',
    async (count) => {
      const actions = fc.array(action, { maxLength: 80, size: 'max' });
      const property = fc.asyncProperty(fc.subarray(LIMITS, { minLength: 1 }), actions, async (limits, steps) => {
        const policy = { user: [...BASE, ...limits] };
        const traits = { hasSlots: limits.some(({ concurrent }) => concurrent), isShared: count > 1 };
        const address = { url: store.url, prefix: newPrefix() };
        async function run(processCount, countersOf) {
          const clock = { now: START };
          const [now, settings] = [() => clock.now, memorySettings()];
          const create = () => createQuotas({ policy, counters: countersOf(now), settings, now });
          const processes = Array.from({ length: processCount }, create);
          return play(steps, processes, clock, traits).finally(() =>
            Promise.all(processes.map((quotas) => quotas.close())),
          );
        }
        expect(await run(count, (now) => countersAt({ ...address, now }))).toEqual(await run(1, () => undefined));
      });
      await fc.assert(property, {
        seed: count,
        numRuns: store.name === 'Redis' ? 25 : 4,
      });
    },
    600000,
  );
});
