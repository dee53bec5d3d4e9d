import fc from 'fast-check';
import { expect, test } from 'vitest';
import { agent, MAIN_STORES, onEveryStore, onMemoryAndRedis, person } from '../support/stores.ts';

const DAY = 86_400_000;
const MONTHLY = { limit: 100, resets: 'monthly' };
const on = (renewsOn, caller = person()) => ({ ...caller, renewsOn });
const resetsAt = async (quotas, user = { user: 'u' }) => (await quotas.usage(user)).limits[0].resetsAt;
const dateOf = (time) => new Date(time).toISOString().replace('T00:00:00.000Z', '');

/** Spends the whole budget as each caller in turn, as soon as it can. Gives when each of those periods ended. */
async function periodEnds({ quotas, clock, join }, callers) {
  const ends = [];
  for (const caller of callers) {
    // A process that has yet to read the user's log knows nothing of the last period.
    expect((await join().charge(caller, { cost: 100 })).allowed).toBe(true);
    const { retryAfterMs } = await quotas.charge(caller);
    expect(await resetsAt(quotas)).toBe(clock.now + retryAfterMs);
    clock.now += retryAfterMs - 1;
    expect((await quotas.charge(caller)).allowed).toBe(false);
    ends.push(dateOf(++clock.now));
  }
  return ends;
}

onEveryStore((open) => {
  test('callers who race with different days get one period', async () => {
    const { quotas, clock, join } = open({ user: [MONTHLY] });
    const processes = [quotas, join()];
    await Promise.all([16, 17, undefined, 18].map((day, i) => processes[i % 2].charge(on(day), { cost: 25 })));
    clock.now = (await resetsAt(quotas)) - 1;
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(100);
    clock.now++;
    expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
  });
}, MAIN_STORES);

onMemoryAndRedis((open, store) => {
  test('a week starts on Monday in its time zone, also when the clocks change', async () => {
    const policy = { user: [{ limit: 100, resets: 'weekly', timeZone: 'America/New_York' }] };
    const spring = await periodEnds(open(policy, { at: Date.UTC(2027, 2, 8, 4) }), [on(5), person()]);
    expect(spring).toEqual(['2027-03-08T05:00:00.000Z', '2027-03-15T04:00:00.000Z']);
    const autumn = await periodEnds(open(policy, { at: Date.UTC(2027, 10, 1, 4) }), [person()]);
    expect(autumn).toEqual(['2027-11-08T05:00:00.000Z']);
  });

  test.for([
    ['the 31st is the last day of a shorter month', [31, 31, 31, 31], ['01-31', '02-28', '03-31', '04-30']],
    ['a caller with no day keeps the user’s day', [20, undefined, undefined], ['01-20', '02-20', '03-20']],
    ['the period that leads to a later day is long', [undefined, 10, 10], ['02-01', '03-10', '04-10']],
    ['the period that leads back to the 1st is long', [20, 1, undefined], ['01-20', '03-01', '04-01']],
    [
      'a day that February hid comes back',
      [31, 31, undefined, undefined, undefined],
      ['01-31', '02-28', '03-31', '04-30', '05-31'],
    ],
    [
      'the 30th outlasts a February with no day',
      [30, undefined, undefined, undefined],
      ['01-30', '02-28', '03-30', '04-30'],
    ],
    ['the 29th comes back', [29, 29, undefined], ['01-29', '02-28', '03-29']],
    ['the 28th stays', [28, undefined, undefined], ['01-28', '02-28', '03-28']],
    ['a hidden day gives way to a new one', [31, 31, 28, undefined], ['01-31', '02-28', '03-28', '04-28']],
  ])('%s', async ([, days, ends]) => {
    const callers = days.map((day) => on(day));
    expect(await periodEnds(open({ user: [MONTHLY] }), callers)).toEqual(ends.map((end) => `2027-${end}`));
  });

  test.for([
    [28, 'Pacific/Kiritimati', ['2028-02-27T10', '2028-03-27T10']],
    [29, 'UTC', ['2028-02-29', '2028-03-29']],
    [30, 'Pacific/Kiritimati', ['2028-02-28T10', '2028-03-29T10']],
    [31, 'America/New_York', ['2028-02-29T05', '2028-03-31T04']],
  ])('day %i in %s is kept by a user who begins in a leap February', async ([day, timeZone, ends]) => {
    const context = open({ user: [{ ...MONTHLY, timeZone }] }, { at: Date.UTC(2028, 1, 10) });
    expect((await periodEnds(context, [on(day), person()])).map((end) => end.slice(0, 13))).toEqual(ends);
  });

  test('users whose months all end on 28 February keep their own days, in calls, usage and top-ups', async () => {
    const { quotas, clock } = open({ user: [MONTHLY] });
    const days = [31, 28, 30, 29];
    for (const day of days) await quotas.charge(on(day, person(`u${day}`)));
    clock.now = Date.UTC(2027, 1, 10);
    // So many calls that each log is compacted.
    for (let call = 0; call < 8; call++) for (const day of days) await quotas.charge(person(`u${day}`));
    clock.now = Date.UTC(2027, 2, 20);
    for (const day of days) {
      const [user, endsAt] = [{ user: `u${day}` }, Date.UTC(2027, 2, day)];
      expect(await resetsAt(quotas, user)).toBe(endsAt);
      await quotas.topUp(user, { requests: 5 });
      expect((await quotas.charge(person(user.user))).limits[0].resetMs).toBe(endsAt - clock.now);
    }
    clock.now = Date.UTC(2027, 2, 30, 12);
    expect((await quotas.usage({ user: 'u31' })).limits[0].toppedUp).toBe(5);
  });

  test('the day starts at midnight in the budget’s time zone', async () => {
    const ends = await periodEnds(open({ user: [{ ...MONTHLY, timeZone: 'Europe/Berlin' }] }), [
      on(29),
      on(29),
      on(29),
    ]);
    expect(ends).toEqual(['2027-01-28T23:00:00.000Z', '2027-02-27T23:00:00.000Z', '2027-03-28T22:00:00.000Z']);
  });

  test('a new time zone does not pass for a new day', async () => {
    const context = open({ user: [MONTHLY] });
    await periodEnds(context, [person()]);
    context.quotas.setPolicy({ user: [{ ...MONTHLY, timeZone: 'America/New_York' }] });
    context.clock.now += DAY;
    expect(await resetsAt(context.quotas)).toBe(Date.UTC(2027, 2, 1, 5));
  });

  test('a hold settles in the user’s own period, and a budget that spans users keeps the calendar’s', async () => {
    const { quotas, clock } = open({ user: [MONTHLY], service: [{ ...MONTHLY, limit: 50 }] });
    const caller = on(20, agent('a'));
    await (await quotas.hold(caller, { upTo: { requests: Infinity } })).settle(40);
    expect((await quotas.usage({ user: 'u' })).limits[0]).toMatchObject({ used: 40, resetsAt: Date.UTC(2027, 0, 20) });
    clock.now = Date.UTC(2027, 0, 20);
    expect(await quotas.charge(caller)).toMatchObject({ scope: 'service', limits: [{ used: 0 }] });
  });

  test('no sequence of days gives more than one budget a month', async () => {
    const step = fc.record({
      day: fc.option(fc.oneof(fc.integer({ min: 1, max: 31 }), fc.integer({ min: 28, max: 31 })), { nil: undefined }),
      waits: fc.oneof(fc.constant('as told'), fc.integer({ min: 0, max: 40 })),
      process: fc.integer({ min: 0, max: 1 }),
    });
    const { quotas, clock, join } = open({ user: [{ ...MONTHLY, timeZone: 'Europe/Berlin' }] });
    const processes = [quotas, join()];
    let users = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 30 }), async (steps) => {
      const user = person(`u${users++}`);
      const spentAt = [];
      let isDue = true;
      for (const { day, waits, process } of steps) {
        const { allowed, limits } = await processes[process].charge(on(day, user), { cost: 100 });
        if (isDue) expect(allowed).toBe(true);
        if (allowed) spentAt.push(clock.now);
        expect(limits[0].resetMs).toBeLessThan(62 * DAY);
        const waitMs = waits === 'as told' ? limits[0].resetMs : waits * DAY;
        isDue = waitMs >= limits[0].resetMs;
        clock.now += waitMs;
      }
      // Between two budgets lie the whole periods of all those spent in between. February can make them 3 days short.
      for (const [i, first] of spentAt.entries()) {
        for (const [between, last] of spentAt.slice(i + 1).entries()) {
          const earliest = new Date(first);
          earliest.setUTCMonth(earliest.getUTCMonth() + between, Math.min(28, earliest.getUTCDate()));
          expect(last).toBeGreaterThan(earliest.getTime() - DAY);
        }
      }
    });
    await fc.assert(property, { seed: 15, numRuns: store === 'memory' ? 40 : 6 });
  });

  if (store !== 'memory') return;

  test('before any use, usage goes by the day that it is given', async () => {
    const { quotas } = open({ user: [MONTHLY] });
    expect(await resetsAt(quotas, { user: 'm', machine: true, renewsOn: 9 })).toBe(Date.UTC(2027, 1, 9));
  });

  test.for([0, 32, 1.5, '15', null])('a renewsOn of %j is an error', async (day) => {
    const charging = open({ user: [MONTHLY] }).quotas.charge(on(day));
    await expect(charging).rejects.toThrow('renewsOn must be a day of the month from 1 to 31');
  });
});
