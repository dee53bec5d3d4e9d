import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { agent, onMemoryAndRedis, openInMemory, person, send } from '../support/stores.ts';

const [A, B] = [agent('a'), agent('b')];
const HOUR = 3_600_000;
const tokens = (amount) => ({ cost: { tokens: amount } });
const budget = (limit, more) => ({ user: [{ limit, unit: 'tokens', resets: 'daily', ...more }] });
const used = async (quotas, user = 'u') => (await quotas.usage({ user })).limits[0].used;

describe('calendar budgets', () => {
  test('a month ends when the calendar says', async () => {
    const { quotas, clock } = openInMemory(
      { user: [{ limit: 10, resets: 'monthly' }] },
      { at: Date.parse('2027-02-28T23:59:30Z') },
    );
    await send(quotas, person(), 10);
    expect((await quotas.charge(person())).retryAfterMs).toBe(30_000);
    clock.now += 30_000;
    expect(await send(quotas, person(), 20)).toBe(10);
    expect((await quotas.charge(person())).retryAfterMs).toBe(31 * 24 * HOUR);
  });

  test.each([
    ['Europe/Berlin', '2027-03-28T00:00:00+01:00', 23],
    ['Europe/Berlin', '2027-10-31T00:00:00+02:00', 25],
    ['America/Santiago', '2026-09-06T01:00:00-03:00', 23],
    ['Australia/Lord_Howe', '2027-04-04T00:00:00+11:00', 24.5],
  ])('in %s, the day that starts at %s has %d hours', async (timeZone, start, hours) => {
    const { quotas, clock } = openInMemory(
      { user: [{ limit: 1, resets: 'daily', timeZone }] },
      { at: Date.parse(start) - 1 },
    );
    await quotas.charge(person());
    clock.now += 1;
    expect(await send(quotas, person(), 1)).toBe(1);
    expect((await quotas.charge(person())).retryAfterMs).toBe(hours * HOUR);
  });

  test('a quiet agent keeps its part of each day from loopers that get there first', async () => {
    const { quotas, clock } = openInMemory({ user: [{ limit: 100, resets: 'daily' }] });
    const passed = [];
    for (let day = 0; day < 5; day++, clock.now += 24 * HOUR) {
      for (const looper of [A, B]) await send(quotas, looper, 100);
      passed.push(await send(quotas, agent('quiet'), 21));
    }
    expect(passed.slice(1)).toEqual([21, 21, 21, 21]);
  });
});

onMemoryAndRedis((open) => {
  describe('holds', () => {
    test('parallel holds cannot beat a budget, and settling frees the difference', async () => {
      const { quotas } = open(budget(100));
      const holds = await Promise.all(Array.from({ length: 5 }, () => quotas.hold(person(), tokens(60))));
      expect(holds.filter(({ allowed }) => allowed)).toHaveLength(1);
      await holds.find(({ allowed }) => allowed).settle({ tokens: 20 });
      expect(await quotas.hold(person(), tokens(60))).toMatchObject({ allowed: true, remaining: 20 });
    });

    test('an estimate of 0 holds 1, and so does not skip a spent budget', async () => {
      const { quotas } = open(budget(100));
      expect((await quotas.hold(person(), tokens(0))).remaining).toBe(99);
      await quotas.charge(person(), tokens(99));
      expect((await quotas.hold(person(), tokens(0))).reason).toBe('exhausted');
    });

    test('only the first settlement counts, and a bad one is an error that leaves the hold open', async () => {
      const { quotas } = open(budget(100));
      const held = await quotas.hold(A, tokens(40));
      await expect(held.settle({ tokens: -1 })).rejects.toMatchObject({ code: 'invalid-cost' });
      await expect(held.settle({ token: 1 })).rejects.toMatchObject({ code: 'invalid-cost' });
      await Promise.all([held.settle({ tokens: 10 }), held.settle({ tokens: 10 }), held.release()]);
      await held.settle({ tokens: 99 });
      expect(await used(quotas)).toBe(10);
    });

    test('a running total can be revised until the hold is settled, with or without an estimate', async () => {
      const { quotas } = open(budget(100));
      for (const held of [await quotas.hold(A, tokens(40)), await quotas.hold(B)]) {
        for (const total of [5, 30, 0, 12]) await held.revise({ tokens: total });
        await held.release();
        await held.revise({ tokens: 99 });
      }
      expect(await used(quotas)).toBe(24);
    });

    test('a hold that is released, or never settled, keeps its estimate', async () => {
      const { quotas } = open(budget(100));
      await (await quotas.hold(A, tokens(10))).release();
      await quotas.hold(A, tokens(15));
      expect(await used(quotas)).toBe(25);
    });

    test.each([0, 90])('settling at %d corrects the day of the hold, and leaves the next alone', async (actual) => {
      const { quotas, clock } = open(budget(100));
      const held = await quotas.hold(A, tokens(40));
      clock.now += 24 * HOUR;
      await quotas.charge(A, tokens(30));
      await held.settle({ tokens: actual });
      expect(await used(quotas)).toBe(30);
    });

    test('a call that outlasts a rolling window still pays its overrun, and gets no refund', async () => {
      const { quotas, clock } = open({ user: [{ limit: 100, unit: 'tokens', per: '1m' }] });
      const [low, high] = [await quotas.hold(A, tokens(10)), await quotas.hold(A, tokens(10))];
      clock.now += 90_000;
      await quotas.charge(A, tokens(5));
      await Promise.all([low.settle({ tokens: 0 }), high.settle({ tokens: 40 })]);
      expect(await used(quotas)).toBe(35);
    });

    test('an overrun is recorded in full, but eats neither the user’s reserve nor the tenant’s', async () => {
      const { quotas } = open({ ...budget(100), tenant: { limits: budget(100).user } });
      await (await quotas.hold({ ...A, tenant: 't' }, tokens(10))).settle({ tokens: 500 });
      expect((await quotas.usage({ user: 'u', tenant: 't' })).limits[0].used).toBe(500);
      expect((await quotas.hold({ ...agent('a', 'another'), tenant: 't' }, tokens(1))).scope).toBe('tenant');
      expect(await send(quotas, { ...person(), tenant: 't' }, 30, tokens(1))).toBe(20);
    });

    test('settling corrects the operator’s counter too', async () => {
      const { quotas } = open({ ...budget(1000), operators: { acme: { clients: ['a'], limits: budget(100).user } } });
      const held = await quotas.hold(A, tokens(90));
      expect((await quotas.hold(agent('a', 'another'), tokens(80))).scope).toBe('operator');
      await held.settle({ tokens: 20 });
      expect((await quotas.hold(agent('a', 'third'), tokens(80))).allowed).toBe(true);
      expect((await quotas.hold(agent('a', 'third'), tokens(1))).scope).toBe('operator');
    });

    test('a unit that had no estimate is recorded when it is settled', async () => {
      const { quotas } = open(budget(100));
      await (await quotas.hold(A)).settle({ tokens: 30 });
      expect(await used(quotas)).toBe(30);
    });

    test('whatever is held and settled, use is the sum of true costs and open estimates, and the reserve holds', () => {
      const calls = fc.array(
        fc.record({
          caller: fc.constantFrom(A, B),
          estimate: fc.nat(300),
          actual: fc.option(fc.nat(400)),
          late: fc.boolean(),
        }),
        { maxLength: 25, size: 'max' },
      );
      const periods = fc.constantFrom(
        { per: '1h' },
        { resets: 'daily' },
        { resets: 'monthly', timeZone: 'Asia/Tokyo' },
      );
      const property = fc.asyncProperty(periods, calls, async (period, calls) => {
        const { quotas, clock } = open({ user: [{ limit: 1000, unit: 'tokens', ...period }] });
        const later = [];
        let sum = 0;
        for (const { caller, estimate, actual, late } of calls) {
          clock.now += 100_000;
          const before = await used(quotas);
          const held = await quotas.hold(caller, tokens(estimate));
          if (!held.allowed) continue;
          expect(before + Math.max(1, estimate)).toBeLessThanOrEqual(800);
          sum += actual ?? Math.max(1, estimate);
          const settle = () => (actual === null ? held.release() : held.settle({ tokens: actual }));
          if (late) later.push(settle);
          else await settle();
        }
        await Promise.all(later.map((settle) => settle()));
        expect(await used(quotas)).toBe(sum);
        expect((await quotas.charge(person(), tokens(200))).allowed).toBe(true);
      });
      return fc.assert(property, { seed: 2027, numRuns: 25 });
    });
  });

  describe('concurrency', () => {
    const SLOTS = { user: [{ concurrent: 10 }] };
    const holds = (quotas, caller, count) => Promise.all(Array.from({ length: count }, () => quotas.hold(caller)));
    const allowed = (decisions) => decisions.filter((decision) => decision.allowed);

    test('shares and the reserve apply to slots', async () => {
      const { quotas } = open(SLOTS);
      expect(allowed(await holds(quotas, A, 10))).toHaveLength(5);
      await holds(quotas, B, 10);
      expect(allowed(await holds(quotas, person(), 2))).toHaveLength(2);
      expect(await quotas.hold(A)).toMatchObject({ reason: 'exhausted', scope: 'grant', retryAfterMs: 1000 });
    });

    test('a freed slot can be taken at once, and once only', async () => {
      const { quotas } = open({ user: [{ concurrent: 2 }] });
      const [first] = await holds(quotas, person(), 3);
      await Promise.all([first.release(), first.release()]);
      expect(allowed(await holds(quotas, person(), 3))).toHaveLength(1);
    });

    test('a costly call takes one slot, and a charge takes none', async () => {
      const { quotas } = open(SLOTS);
      await quotas.hold(A, { cost: 4 });
      await quotas.charge(A);
      expect(await used(quotas)).toBe(1);
    });

    test('a live holder keeps its slot for as long as it takes', async () => {
      const { quotas, clock } = open({ user: [{ concurrent: 1 }] });
      const held = await quotas.hold(person());
      for (const afterMs of [6000, 6000, 6000, 600_000]) {
        clock.now += afterMs;
        expect((await quotas.hold(person())).allowed).toBe(false);
        expect(await used(quotas)).toBe(1);
      }
      await held.release();
      expect((await quotas.hold(person())).allowed).toBe(true);
    });
  });

  describe('overhead', () => {
    test('it passes when the quota is spent, up to an overhead limit of the caller’s own', async () => {
      const { quotas } = open({ user: [{ limit: 10, per: '1m' }], overhead: { limit: 7 } });
      const free = { cost: 0, overhead: 1 };
      await send(quotas, A, 5);
      for (const caller of [A, B, person()]) expect(await send(quotas, caller, 9, free)).toBe(7);
      expect(await used(quotas)).toBe(5);
      expect(await quotas.charge(B, { overhead: 1 })).toMatchObject({ violations: [{ limit: { name: 'overhead' } }] });
      expect(await used(quotas)).toBe(5);
    });
  });
});
