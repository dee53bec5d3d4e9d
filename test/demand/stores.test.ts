import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { demandKeyOf } from '../../src/model/demand.ts';
import { sqlSettings } from '../../src/sql.ts';
import { count, databases } from '../settings/databases.ts';
import { START } from '../support/stores.ts';

const DAY_MS = 86_400_000;
const policy = { user: [{ limit: 100, unit: 'tokens', resets: 'daily' }], shadow: true };
const { all } = databases();

async function open(url, clock = { now: START }) {
  const now = () => clock.now;
  const settings = url ? await sqlSettings({ url, now }) : memorySettings({ now });
  const quotas = createQuotas({ policy, settings, counters: memoryCounters({ now }), now });
  onTestFinished(() => quotas.close());
  const spend = (user, tokens, tenant?) => quotas.charge({ user, tenant, person: true }, { cost: { tokens } });
  async function shown(query?) {
    const [{ users, percentiles }] = (await quotas.demand(query)).limits;
    return [users, percentiles.at(-1)?.size];
  }
  return { quotas, settings, clock, spend, shown };
}

describe.each([{ name: 'memory', create: async () => undefined }, ...all])('in $name', ({ create }) => {
  test('a user counts once, with their highest day in the range, and days older than five weeks are gone', async () => {
    const { quotas, clock, spend, shown } = await open(await create());
    for (const tokens of [1e12, 20, 300]) {
      await spend('u', tokens);
      clock.now += DAY_MS;
    }
    expect(await shown()).toEqual([1, 1e12]);
    expect(await shown({ from: START + DAY_MS })).toEqual([1, 300]);
    expect(await shown({ from: START + DAY_MS, to: START + DAY_MS + 1 })).toEqual([1, 20]);
    expect(await shown({ to: START - DAY_MS })).toEqual([0, undefined]);

    clock.now = START + 35 * DAY_MS;
    expect(await shown()).toEqual([0, undefined]);
    expect(await shown({ from: 0 })).toEqual([1, 300]);
    expect(await quotas.demand({ from: 0 })).toMatchObject({ from: START + DAY_MS / 2, to: clock.now + DAY_MS / 2 });
    await spend('u', 4);
    expect(await shown()).toEqual([1, 4]);
  });

  test('a tenant sees only its own users, and forget erases stored and pending peaks', async () => {
    const { quotas, spend, shown } = await open(await create());
    const odd = `o'\0"x`;
    await spend(odd, 10, odd);
    await spend(odd, 500, 'acme');
    await spend('other', 3, 'acme');
    expect([await shown({ tenant: odd }), await shown({ tenant: 'acme' })]).toEqual([
      [1, 10],
      [2, 500],
    ]);
    await quotas.forget({ user: odd, tenant: 'acme' });
    expect(await shown()).toEqual([2, 10]);
    await spend(odd, 900, odd);
    await quotas.forget({ user: odd });
    expect(await shown()).toEqual([1, 3]);
  });
});

describe.each(all)('with several processes on $name', ({ create }) => {
  test('closing stores the peaks, and a lower peak from another process does not replace one', async () => {
    const url = await create();
    const [first, second] = [await open(url), await open(url)];
    await first.spend('u', 70);
    await first.quotas.close();
    await second.spend('u', 5);
    expect(await second.shown()).toEqual([1, 70]);
  });

  test("another process's pending peak does not bring a forgotten user back", async () => {
    const url = await create();
    const [first, second] = [await open(url), await open(url)];
    await first.spend('u', 70);
    await second.quotas.forget({ user: 'u' });
    await first.quotas.close();
    expect(await count(url, 'demand')).toBe(0);
  });

  test('many users are each counted once, and pruned after five weeks', async () => {
    const url = await create();
    const { settings, shown } = await open(url);
    const peak = { key: demandKeyOf('tokens/daily', undefined), day: Math.floor(START / DAY_MS) };
    const peaks = Array.from({ length: 1200 }, (_, i) => ({ ...peak, account: { user: `u${i}` }, size: i + 1 }));
    for (const { account, key, day, size } of peaks) {
      const record = settings.records.open(account);
      record.notePeak(key, day, size);
      settings.writer.add(record);
    }
    await settings.flush();
    expect(await shown()).toEqual([1200, 1200]);
    await open(url, { now: START + 35 * DAY_MS });
    await vi.waitFor(async () => expect(await count(url, 'demand')).toBe(0), { timeout: 20_000 });
  });
});
