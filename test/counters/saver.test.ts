import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { embeddedCounters } from '../../src/counters/memory/embedded-counters.ts';
import { LimitSet } from '../../src/model/limit-set.ts';
import { useOf as useUnder } from '../../src/model/use.ts';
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
  counters.judge({
    user,
    handle: counters.open(user),
    holder,
    limits: limitSet,
    units: [3, 3],
    shared: [],
    sharedUnits: [],
  });
const call = (counters, user) => callAs(counters, user, 'a');
const users = (count, from = 0) => Array.from({ length: count }, (_, id) => `user-${from + id}`);
async function readUse(counters, owner) {
  const { views } = await counters.read([{ table: 'user', owner }]);
  return limits.map((limit) => useUnder(views[0].state, limit, counters.now()));
}
const useOf = (counters, all) => Promise.all(all.map((user) => readUse(counters, user)));
const erase = (counters, user) => counters.erase({ user }, async () => true);

describe.each(databases().all)('counters saved in $name', ({ create }) => {
  async function setUp() {
    const url = await create();
    const [clock, writes] = [{ now: START }, { left: Infinity }];
    const now = () => clock.now;
    const settings = await sqlSettings({ url, now });
    onTestFinished(() => settings.close());
    const { checkpoints } = settings;
    const save = (...args) => (writes.left-- > 0 ? checkpoints.save(...args) : Promise.reject(new Error('away')));
    async function start() {
      const counters = embeddedCounters({ settings: { checkpoints: { ...checkpoints, save } }, now });
      onTestFinished(() => counters.close().catch(() => {}));
      await counters.ready();
      return counters;
    }
    return { url, clock, writes, checkpoints, start };
  }

  test('come back as last saved, through failed writes, erasures, expiry and restarts', async () => {
    const steps = fc.array(
      fc.record({
        afterMs: fc.oneof(fc.nat(5000), fc.nat(70_000), fc.constantFrom(0, 0, 0, 0, 86_400_000)),
        from: fc.nat(100),
        count: fc.oneof(fc.nat(5), fc.integer({ min: 250, max: 500 })),
        holder: fc.constantFrom(null, 'a', 'b'),
        failsAt: fc.option(fc.nat(1), { freq: 2 }),
        next: fc.constantFrom('call', 'call', 'call', 'forget', 'restart'),
      }),
      { minLength: 25, maxLength: 25 },
    );
    const all = users(600);
    const property = fc.asyncProperty(steps, async (steps) => {
      const { clock, writes, start } = await setUp();
      let live = await start();
      for (const { afterMs, from, count, holder, failsAt, next } of [...steps, { ...steps[0], next: 'restart' }]) {
        clock.now += afterMs;
        for (const user of users(count, from)) callAs(live, user, holder ?? undefined);
        writes.left = failsAt ?? Infinity;
        await live.flush();
        writes.left = Infinity;
        if (next === 'forget') await erase(live, all[from]);
        if (next !== 'restart') continue;
        const before = await useOf(live, all);
        await live.close();
        live = await start();
        expect(await useOf(live, all)).toEqual(before);
      }
    });
    await fc.assert(property, { seed: 2027, numRuns: 3, endOnFailure: true });
  });

  test('take one row for each owner, however long calls go on', async () => {
    const { url, clock, start } = await setUp();
    const counters = await start();
    call(counters, 'quiet');
    for (let round = 0; round < 10; round++, clock.now += 61_000) {
      for (const user of users(300)) call(counters, user);
      await counters.flush();
    }
    expect(await query(url, 'select owner from grantquota_snapshots')).toHaveLength(301);
  });

  test('keep what a user uses during their erasure, and nothing from before', async () => {
    const { checkpoints, start } = await setUp();
    const original = checkpoints.erase;
    let calls = 1;
    vi.spyOn(checkpoints, 'erase').mockImplementation((user) => {
      if (calls-- === 0) call(counters, 'u');
      return original(user);
    });
    const counters = await start();
    for (let round = 0; round < 12; round++) call(counters, 'u');
    await counters.flush();
    await erase(counters, 'u');
    await counters.close();
    expect((await readUse(await start(), 'u'))[0].grants.get('a')).toBe(3);
  });

  test('are freed once idle even while they cannot be saved', async () => {
    const { clock, writes, start } = await setUp();
    // The days really pass: a clock that only jumps is not believed.
    const steady = performance.now.bind(performance);
    const spy = vi.spyOn(performance, 'now').mockImplementation(() => steady() + clock.now - START);
    onTestFinished(() => spy.mockRestore());
    const counters = await start();
    writes.left = 0;
    for (let day = 0; day < 10; day++, clock.now += 86_400_000) {
      for (const user of users(1000, 1000 * day)) call(counters, user);
      await counters.flush();
    }
    expect(counters.size).toBeLessThan(3000);
    await expect(counters.close()).rejects.toThrow(/could not be saved \(away\).* the use of [12]\d\d\d users/);
  });

  test('the database keeps the later version, apart for each store, under names of any length', async () => {
    const { checkpoints } = await setUp();
    const expiresAt = START + 3_600_000;
    const rows = users(1100).map((owner, i) => ({ table: 'user', owner, version: 5, data: `[${i}]`, expiresAt }));
    const odd = { ...rows[0], table: 'tenant', owner: '語" \0'.repeat(2000), data: JSON.stringify(['\0\\']) };
    await checkpoints.save('a', [...rows, odd]);
    await checkpoints.save('a', [{ ...rows[0], version: 4, data: 'earlier' }]);
    await checkpoints.save('b', [{ ...rows[1], version: 6, data: 'elsewhere' }]);
    expect(await checkpoints.get('a', [odd, { table: 'user', owner: 'none' }, ...rows])).toEqual([
      odd,
      undefined,
      ...rows,
    ]);
    const listed = [];
    for await (const page of checkpoints.all('a')) listed.push(...page);
    expect(listed).toHaveLength(1101);
  });

  test('the database takes no version from before an erasure', async () => {
    const { checkpoints } = await setUp();
    const owners = ['ann', '["acme","ann"]', '["acme","bob"]', '["beta","bob"]'];
    const rows = (version) =>
      owners.map((owner) => ({ table: 'user', owner, version, data: '', expiresAt: 2 * START }));
    const versions = async () => (await checkpoints.get('a', rows(0))).map((found) => found?.version);
    await checkpoints.save('a', rows(1));
    await checkpoints.erase({ user: 'ann' }, { store: 'a', version: 3 });
    await checkpoints.erase({ user: 'bob', tenant: 'acme' }, { store: 'a', version: 3 });
    await checkpoints.save('a', rows(2));
    expect(await versions()).toEqual([undefined, undefined, undefined, 2]);
    await checkpoints.save('a', rows(3));
    expect(await versions()).toEqual([3, 3, 3, 3]);
  });
});
