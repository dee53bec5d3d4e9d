import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { Saver } from '../../src/counters/memory/saver.ts';
import { readUse } from '../../src/counters/views.ts';
import { LimitSet } from '../../src/model/limit-set.ts';
import { erasureOf } from '../../src/policy/erasure.ts';
import { compilePolicy } from '../../src/policy/policy.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases, query } from '../settings/databases.ts';
import { START } from '../support/stores.ts';

const { limits } = compilePolicy({
  user: [
    { limit: 60, per: '1m' },
    { limit: 500, resets: 'daily' },
  ],
}).defaultPlan;
const limitSet = new LimitSet(limits, ({ ceiling }) => ceiling);
const callAs = (counters, user, holder) =>
  counters.judge({ user, holder, limits: limitSet, units: [3, 3], shared: [], sharedUnits: [] });
const call = (counters, user) => callAs(counters, user, 'a');
const users = (count, from = 0) => Array.from({ length: count }, (_, id) => `user-${from + id}`);
const useOf = (counters, all) => Promise.all(all.map((user) => readUse(counters, user, limits)));

describe.each(databases().all)('counters saved in $name', ({ create }) => {
  async function setUp() {
    const url = await create();
    const clock = { now: START };
    const now = () => clock.now;
    const settings = await sqlSettings({ url, now });
    onTestFinished(() => settings.close());
    function open(checkpoints = settings.checkpoints) {
      const counters = new MemoryCounters(now);
      onTestFinished(() => counters.close());
      return { counters, saver: new Saver(checkpoints, counters.tables, now) };
    }
    async function start(checkpoints?) {
      const process = open(checkpoints);
      await process.saver.resume();
      return process;
    }
    return { url, clock, checkpoints: settings.checkpoints, open, start };
  }

  test('come back as last saved, through failed writes, erasures, expiry and restarts', async () => {
    const steps = fc.array(
      fc.record({
        afterMs: fc.oneof(fc.nat(5000), fc.nat(70_000), fc.constantFrom(0, 0, 0, 0, 86_400_000)),
        from: fc.nat(300),
        count: fc.oneof(fc.nat(5), fc.integer({ min: 700, max: 1200 })),
        holder: fc.constantFrom(null, 'a', 'b'),
        failsAt: fc.option(fc.nat(1), { freq: 2 }),
        next: fc.constantFrom('call', 'call', 'call', 'forget', 'restart'),
      }),
      { minLength: 25, maxLength: 25 },
    );
    const all = users(1500);
    const property = fc.asyncProperty(steps, async (steps) => {
      const { clock, checkpoints, start } = await setUp();
      let writesLeft = Infinity;
      const save = (rows) => (writesLeft-- > 0 ? checkpoints.save(rows) : Promise.reject(new Error('away')));
      let live = await start({ ...checkpoints, save });
      for (const { afterMs, from, count, holder, failsAt, next } of [...steps, { ...steps[0], next: 'restart' }]) {
        clock.now += afterMs;
        for (const user of users(count, from)) callAs(live.counters, user, holder ?? undefined);
        writesLeft = failsAt ?? Infinity;
        await live.saver.save().catch(() => {});
        writesLeft = Infinity;
        if (next === 'forget')
          await live.counters
            .onErasedElsewhere(erasureOf({ user: all[from] }))
            .then(() => live.saver.erase(erasureOf({ user: all[from] })));
        if (next !== 'restart') continue;
        await live.saver.save();
        await live.saver.close();
        const before = live.counters;
        live = await start({ ...checkpoints, save });
        expect(await useOf(live.counters, all)).toEqual(await useOf(before, all));
      }
      await live.saver.close();
    });
    await fc.assert(property, { seed: 2027, numRuns: 3, endOnFailure: true });
  });

  test('take bounded room however long calls go on, and a user who has gone quiet is kept', async () => {
    const { url, clock, open, start } = await setUp();
    const { counters, saver } = await start();
    const [quiet, busy] = [users(3000, 1000), users(1000)];
    for (const user of quiet) call(counters, user);
    for (let round = 0; round < 60; round++, clock.now += 61_000) {
      for (const user of busy) call(counters, user);
      await saver.save();
    }
    await saver.close();

    const pages = await query(url, "select data from grantquota_checkpoints where owner like 'pools %'");
    expect(pages.flatMap(({ data }) => JSON.parse(data)).length).toBeLessThanOrEqual(6 * 4000);
    const all = [...quiet, ...busy];
    expect(await useOf((await start()).counters, all)).toEqual(await useOf(counters, all));
    const reader = open();
    await reader.saver.recall([{ table: 'user', owner: quiet[0] }]);
    expect((await readUse(reader.counters, quiet[0], limits))[1].grants).toEqual(new Map([['a', 3]]));
  });

  test('are never older than the last save after an erasure that fails, and keep what is used during one', async () => {
    const { checkpoints, start } = await setUp();
    let writesLeft = Infinity;
    const save = (rows) => (writesLeft-- > 0 ? checkpoints.save(rows) : Promise.reject(new Error('away')));
    const { counters, saver } = await start({ ...checkpoints, save });
    const usedAfterRestart = async () => (await readUse((await start()).counters, 'u', limits))[0].grants.get('a');
    for (let round = 0; round < 12; round++) await Promise.resolve(call(counters, 'u')).then(() => saver.save());
    await counters.onErasedElsewhere(erasureOf({ user: 'u' }));
    writesLeft = 11;
    await expect(saver.erase(erasureOf({ user: 'u' }))).rejects.toThrow('away');
    expect(await usedAfterRestart()).toBe(36);

    writesLeft = Infinity;
    call(counters, 'u');
    await saver.save();
    await saver.erase(erasureOf({ user: 'u' }));
    await saver.save();
    expect(await usedAfterRestart()).toBe(3);
  });

  test('are freed once idle even while they cannot be saved', async () => {
    const { clock, checkpoints, start } = await setUp();
    // The days really pass: a clock that only jumps is not believed.
    const steady = performance.now.bind(performance);
    const spy = vi.spyOn(performance, 'now').mockImplementation(() => steady() + clock.now - START);
    onTestFinished(() => spy.mockRestore());
    const { counters, saver } = await start({ ...checkpoints, save: () => Promise.reject(new Error('away')) });
    for (let day = 0; day < 10; day++, clock.now += 86_400_000) {
      for (const user of users(1000, 1000 * day)) call(counters, user);
      await expect(saver.save()).rejects.toThrow('away');
    }
    expect(counters.size).toBeLessThan(3000);
    expect(counters.tables.user.unsaved.length).toBeLessThan(6000);
  });

  test('are found by another process even if their page is dropped while it reads', async () => {
    const { checkpoints, open, start } = await setUp();
    const { counters, saver } = await start();
    call(counters, 'quiet');
    await saver.save();
    let reads = 0;
    async function get(owners, now) {
      while (reads === 1 && (await checkpoints.get(['pools 0'], now)).length > 0) {
        call(counters, 'busy');
        await saver.save();
      }
      reads++;
      return checkpoints.get(owners, now);
    }
    const reader = open({ ...checkpoints, get });
    await reader.saver.recall([{ table: 'user', owner: 'quiet' }]);
    expect(await readUse(reader.counters, 'quiet', limits)).toEqual(await readUse(counters, 'quiet', limits));
    await saver.close();
  });
});
