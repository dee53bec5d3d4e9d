import { describe, expect, test } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { START } from '../support/stores.ts';
import { databases, query, quotasOn, shown } from './databases.ts';

const grant = { user: 'u', agent: 'a' };
const PING = { cost: 0, overhead: 1 };

test('a refused hold is judged again with its options, which the program may go on to change', async () => {
  const user = [
    { limit: 100, per: '1h' },
    { limit: 1000, unit: 'tokens', per: '1m' },
  ];
  const quotas = createQuotas({ policy: { user }, now: () => START });
  await quotas.charge(grant, { cost: { tokens: 500 } });
  const options = { cost: { requests: 2 }, reports: [], upTo: { tokens: Infinity } };
  expect(await quotas.hold(grant, options)).toMatchObject({ allowed: false });
  options.cost.requests = 99;
  expect((await shown(quotas, grant)).refusal).toMatchObject({ limit: { unit: 'tokens' }, cost: { requests: 2 } });
  expect(await quotas.hold(grant, { reports: [] })).toMatchObject({ allowed: true });
  expect((await shown(quotas, grant)).refusal).toBeUndefined();
  await quotas.close();
});

test('free calls and pauses neither end a refusal nor begin one, and it stays in its own tenant', async () => {
  const now = () => START;
  const quotas = quotasOn(memorySettings({ now }), now);
  await quotas.charge(grant, { cost: 51 });
  await quotas.charge(grant, PING);
  await (await internalsOf(quotas).preflight(grant, { reports: [] })).settle(0);
  await quotas.pause(grant);
  await quotas.charge(grant, { cost: 60 });
  expect((await shown(quotas, grant)).refusal).toBeUndefined();
  await quotas.resume(grant);
  expect((await shown(quotas, grant)).refusal).toEqual({
    reason: 'too-costly',
    scope: 'grant',
    limit: { name: '1h', unit: 'requests', period: expect.objectContaining({ perMs: 3_600_000 }), size: 100 },
    cost: { requests: 51 },
    since: START,
    remedy: { kind: 'share', share: '51%' },
  });
  const inTenant = { ...grant, tenant: 't' };
  expect((await shown(quotas, inTenant)).refusal).toBeUndefined();
  await quotas.setNickname(inTenant, 'Bot');
  expect((await shown(quotas, inTenant)).refusal).toBeUndefined();
});

describe.each(databases().all)('in $name', ({ create }) => {
  async function setUp() {
    const [url, clock] = [await create(), { now: START }];
    const now = () => clock.now;
    const start = async () => quotasOn(await sqlSettings({ url, now }), now, memoryCounters({ now }));
    /** Makes one call a second after the last, and stores it. */
    async function call(quotas, options) {
      clock.now += 1000;
      await quotas.charge(grant, options);
      await quotas.settings.flush();
    }
    return { url, start, call, refusalIn: async (quotas) => (await shown(quotas, grant)).refusal };
  }

  test('processes share the latest refused call and the first refusal, until a call passes in any of them', async () => {
    const { start, call, refusalIn } = await setUp();
    const [one, two] = [await start(), await start()];
    await call(two, { cost: 1 });
    await call(one, { cost: 60 });
    await call(two, PING);
    expect(await refusalIn(await start())).toMatchObject({ cost: { requests: 60 }, since: START + 2000 });
    await call(two, { cost: 70 });
    expect(await refusalIn(one)).toMatchObject({ cost: { requests: 70 }, since: START + 2000 });
    await call(two, { cost: 1 });
    await call(one, { cost: 80 });
    expect(await refusalIn(two)).toMatchObject({ cost: { requests: 80 }, since: START + 6000 });
    await call(two, { cost: 1 });
    await call(one, PING);
    expect([await refusalIn(one), await refusalIn(two)]).toEqual([undefined, undefined]);
  });

  test('the limit that last refused an agent outlasts calls that pass, in any process', async () => {
    const { start, call } = await setUp();
    const [one, two] = [await start(), await start()];
    await call(one, { cost: 60 });
    await call(two, { cost: 1 });
    await shown(two, grant);
    await call(two, { cost: 70 });
    await call(one, { cost: 1 });
    const { refusal, lastRefusal } = await shown(await start(), grant);
    expect(refusal).toBeUndefined();
    expect(lastRefusal).toEqual({
      scope: 'grant',
      limit: { name: '1h', unit: 'requests', period: expect.objectContaining({ perMs: 3_600_000 }) },
      since: START + 1000,
      at: START + 3000,
    });
  });

  test('a later call in version 0.2, which moves only the time of the last call, ends a refusal', async () => {
    const { url, start, call, refusalIn } = await setUp();
    const quotas = await start();
    await call(quotas, { cost: 60 });
    expect(await refusalIn(quotas)).toBeDefined();
    await query(url, 'update grantquota_grants set last_seen = last_seen + 1');
    await call(quotas, PING);
    expect(await refusalIn(quotas)).toBeUndefined();
  });
});
