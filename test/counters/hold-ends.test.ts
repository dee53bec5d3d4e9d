import { expect, test } from 'vitest';
import { internalsOf } from '../../src/quotas/internals.ts';
import { agent, onMemoryAndRedis } from '../support/stores.ts';

const A = agent('a');
const RATE = { limit: 100, per: '1m' };
const TOKENS = { limit: 10_000, unit: 'tokens', resets: 'monthly' };
const PRICE = { cost: { tokens: 1000 } };

const kindsOf = ({ limits }) => limits.map(({ limit }) => limit.period.kind);
const usedIn = async (quotas) => (await quotas.usage({ user: 'u' })).limits.map(({ used }) => used);

onMemoryAndRedis((open) => {
  test('slots come last among the limits, and are what remains only when they refuse', async () => {
    const { quotas } = open({ user: [{ concurrent: 2 }, TOKENS, RATE] });
    const [held, refused] = [await quotas.hold(A, PRICE), await quotas.hold(A, PRICE)];
    expect([kindsOf(held), held.remaining]).toEqual([['calendar', 'rolling', 'concurrent'], 4000]);
    expect(held.limits[2]).toMatchObject({ held: 1, remaining: 0 });
    expect([kindsOf(refused), refused.remaining]).toEqual([['concurrent', 'calendar', 'rolling'], 0]);
  });

  test('slots do not hide a limit that spans users', async () => {
    const user = [{ concurrent: 2 }];
    expect((await open({ user }).quotas.hold(A)).remaining).toBe(Infinity);
    expect((await open({ user, service: [RATE] }).quotas.hold(A)).shared).toMatchObject({ scope: 'service' });
  });

  test('after an unserved call, only other unserved ones count against the overhead limit, for its window', async () => {
    const { quotas, clock } = open({ user: [TOKENS], overhead: { limit: 2, per: '1m' } });
    const fail = async () => {
      const held = await quotas.hold(A, PRICE);
      held.refundUnserved();
      await held.release();
    };
    await fail();
    for (let calls = 0; calls < 5; calls++) await (await quotas.hold(A, PRICE)).settle({ tokens: 1 });
    await fail();
    await fail();
    const { retryAfterMs } = await quotas.hold(A, PRICE);
    expect(retryAfterMs).toBeGreaterThanOrEqual(57_000);
    clock.now += retryAfterMs;
    expect([(await quotas.hold(A, PRICE)).allowed, await usedIn(quotas)]).toEqual([true, [1005]]);
  });

  test('a further round that is not served refunds nothing, and can be sent again', async () => {
    const { quotas } = open({ user: [{ limit: 2, resets: 'daily' }, TOKENS] });
    await (await quotas.hold(A, PRICE)).suspend('key');
    const unserved = await internalsOf(quotas).hold(A, PRICE, { resumes: 'key' });
    unserved.refundUnserved();
    await unserved.release();
    expect(await usedIn(quotas)).toEqual([1, 1000]);
    await (await internalsOf(quotas).hold(A, PRICE, { resumes: 'key' })).settle({ tokens: 300 });
    expect(await usedIn(quotas)).toEqual([1, 300]);
  });

  test('a call that is suspended after its user was erased saves no round', async () => {
    const { quotas } = open({ user: [RATE, TOKENS] });
    const held = await quotas.hold(A, PRICE);
    await quotas.forget({ user: 'u' });
    await held.suspend('key');
    await internalsOf(quotas).hold(A, PRICE, { resumes: 'key' });
    expect(await usedIn(quotas)).toEqual([1, 1000]);
  });

  test('a host that freezes stays awake until each round of a call is stored', async () => {
    const promises = [];
    const { quotas, join } = open({ user: [TOKENS] }, { waitUntil: (promise) => promises.push(promise) });
    void (await quotas.hold(A, PRICE)).suspend('key');
    await Promise.all(promises.splice(0));
    const held = await internalsOf(join()).hold(A, PRICE, { resumes: 'key' });
    expect(promises).toHaveLength(1);
    held.report({ tokens: 300 });
    void held.finish();
    await Promise.all(promises);
    expect(await usedIn(join())).toEqual([300]);
  });
});
