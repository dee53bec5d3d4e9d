import fc from 'fast-check';
import { expect, test } from 'vitest';
import { figures, Ledger } from '../support/ledger.ts';
import { agent, onMemoryAndRedis, person, send } from '../support/stores.ts';

const MINUTE = 60_000;
const USERS = ['u1', 'u2'];
const AGENTS = ['a', 'b', 'c', 'd'];
const { SEED = 2027, RUNS = 1 } = process.env;

const callers = fc
  .tuple(fc.constantFrom('u1', 'u1', 'u1', 'u2'), fc.constantFrom(...AGENTS, undefined))
  .map(([user, name]) => (name ? agent(name, user) : person(user)));

const steps = fc.array(
  fc.record({
    afterMs: fc.oneof(fc.constant(0), fc.nat(1500), fc.nat(12_000), fc.nat(MINUTE)),
    caller: callers,
    cost: fc.oneof({ weight: 4, arbitrary: fc.constant(1) }, { weight: 1, arbitrary: fc.integer({ min: 2, max: 30 }) }),
    times: fc.integer({ min: 1, max: 25 }),
    process: fc.nat(1),
  }),
  { minLength: 5, maxLength: 30, size: 'max' },
);

const setUps = fc.record({
  limits: fc
    .tuple(fc.integer({ min: 1, max: 120 }), fc.option(fc.integer({ min: 20, max: 300 })))
    .map(([minute, longer]) => [[minute, MINUTE], ...(longer ? [[longer, 5 * MINUTE]] : [])]),
  share: fc.oneof(fc.constant(50), fc.integer({ min: 1, max: 100 })),
  reserve: fc.oneof(fc.constant(20), fc.nat(100)),
  operatorLimit: fc.integer({ min: 1, max: 200 }),
});

function policyOf({ limits, share, reserve, operatorLimit }) {
  return {
    user: limits.map(([limit, perMs]) => ({ limit, per: `${perMs}ms` })),
    agentShare: `${share}%`,
    reserve: `${reserve}%`,
    operators: operatorLimit ? { acme: { clients: ['a', 'b'], limits: [{ limit: operatorLimit, per: '1m' }] } } : {},
  };
}

const ofOperator = (call) => call.agent === 'a' || call.agent === 'b';

onMemoryAndRedis((open, store) => {
  const effort = store === 'memory' ? 4 : 0.6;
  /** Checks a property on fresh quotas in each run. The memory store is quick enough for many more runs. */
  const check = (runs, arbitraries, property, examples = []) =>
    fc.assert(fc.asyncProperty(...arbitraries, property), {
      examples,
      seed: Number(SEED),
      numRuns: Math.ceil(runs * Number(RUNS) * effort),
      endOnFailure: store !== 'memory',
    });

  /** Plays the steps through one or two processes. `watch` sees each decision before the ledger has it. */
  async function play(setUp, history, { processes = 1, watch = () => {} } = {}) {
    const { quotas, clock, join } = open(policyOf(setUp));
    const all = processes === 2 ? [quotas, join()] : [quotas, quotas];
    const ledger = new Ledger();
    for (const { afterMs, caller, cost, times, process } of history) {
      clock.now += afterMs;
      const calls = Array.from({ length: times }, () => all[process].charge(caller, { cost }));
      for (const decision of await Promise.all(calls)) {
        watch({ decision, caller, cost, ledger, now: clock.now });
        if (decision.allowed) ledger.add(clock.now, caller, cost);
      }
    }
    return { quotas, clock, ledger };
  }

  test('1: no interval admits more than the limit, at any scope, through any process', () =>
    check(25, [setUps, steps], async (setUp, history) => {
      const { ledger } = await play(setUp, history, { processes: 2 });
      expect(ledger.peak(MINUTE, ofOperator)).toBeLessThanOrEqual(setUp.operatorLimit);
      for (const [limit, perMs] of setUp.limits) {
        const { ceiling, grant } = figures(limit, setUp);
        for (const user of USERS) {
          const peak = (matches) => ledger.peak(perMs, (call) => call.user === user && matches(call));
          expect(peak(() => true)).toBeLessThanOrEqual(limit);
          expect(peak((call) => call.agent)).toBeLessThanOrEqual(ceiling);
          for (const name of AGENTS) expect(peak((call) => call.agent === name)).toBeLessThanOrEqual(grant);
        }
      }
    }));

  test('1: a caller that paces itself at 90% of a limit is never refused by it', () =>
    check(
      8,
      [fc.integer({ min: 10, max: 90 }), fc.constantFrom('user', 'grant', 'operator'), fc.nat(MINUTE)],
      async (limit, scope, phaseMs) => {
        const userLimit = { user: limit, grant: 2 * limit, operator: 1000 }[scope];
        const operatorLimit = scope === 'operator' ? limit : 0;
        const { quotas, clock } = open(
          policyOf({ limits: [[userLimit, MINUTE]], share: 50, reserve: 20, operatorLimit }),
        );
        const start = clock.now + phaseMs;
        for (let i = 0; i < 3 * limit; i++) {
          clock.now = start + Math.round((i * MINUTE) / (0.9 * limit));
          expect((await quotas.charge(scope === 'user' ? person() : agent('a'))).allowed).toBe(true);
        }
      },
    ));

  test('2: every counter holds exactly the calls that were admitted', () =>
    check(25, [setUps, steps], async (setUp, history) => {
      const withinOneWindow = history.map((step) => ({ ...step, afterMs: step.afterMs % 1900 }));
      const { quotas, clock, ledger } = await play(setUp, withinOneWindow);
      const sum = (matches) => ledger.sum(clock.now, MINUTE, matches);
      for (const user of USERS) {
        const usage = await quotas.usage({ user });
        for (const [index, limit] of usage.limits.entries()) {
          expect(limit.used).toBe(sum((call) => call.user === user));
          for (const grant of usage.grants) {
            expect(grant.limits[index].used).toBe(sum((call) => call.user === user && call.agent === grant.agent));
          }
        }
      }
      let left = 0;
      while ((await quotas.charge(agent('a', `fresh-${left}`))).allowed) left++;
      expect(left).toBe(setUp.operatorLimit - sum(ofOperator));
    }));

  test('3: the person is never refused within the reserve, or by an operator', () =>
    check(25, [setUps, steps], (setUp, history) =>
      play(setUp, history, {
        watch({ decision, caller, cost, ledger, now }) {
          if (!caller.person || decision.allowed) return;
          for (const { scope, limit } of decision.violations) {
            const own = ledger.sum(now, 1.05 * limit.period.perMs, (call) => call.user === caller.user && call.person);
            expect(scope).toBe('user');
            expect(own + cost).toBeGreaterThan(limit.size - figures(limit.size, setUp).ceiling);
          }
        },
      }).then(() => {}),
    ));

  test('4: a quiet agent’s first calls pass at once beside two looping agents', () =>
    check(
      8,
      [fc.integer({ min: 100, max: 250 }), fc.array(fc.tuple(fc.nat(25_000), fc.boolean()), { maxLength: 6 })],
      async (limit, rounds) => {
        const { quotas, clock } = open({ user: [{ limit, per: '1m' }] });
        for (const [afterMs, inTurn] of [...rounds, [0, false]]) {
          clock.now += afterMs;
          if (inTurn) await Promise.all(['a', 'b'].map((name) => send(quotas, agent(name), limit)));
          else for (const name of ['a', 'b']) await send(quotas, agent(name), limit);
        }
        expect(await send(quotas, person(), Math.floor(limit / 5))).toBe(Math.floor(limit / 5));
        expect(await send(quotas, agent('quiet'), 2)).toBe(2);
      },
    ));

  test('4: beside looping agents, one that paces itself at up to 80% of an equal part gets 95% after two windows', () =>
    check(
      3,
      [
        fc.record({
          limit: fc.integer({ min: 100, max: 200 }),
          loopers: fc.integer({ min: 1, max: 7 }),
          pace: fc.oneof(fc.constant(80), fc.integer({ min: 20, max: 80 })),
          joinsAfterMs: fc.nat(2 * MINUTE),
        }),
      ],
      async ({ limit, loopers, pace, joinsAfterMs }) => {
        const { quotas, clock } = open({ user: [{ limit, per: '1m' }] });
        const part = figures(limit, { reserve: 20, share: 50 }).ceiling / (loopers + 1);
        const gapMs = Math.ceil(MINUTE / ((part * pace) / 100));
        const joinsAt = clock.now + joinsAfterMs;
        const results = [];
        const loop = async (_, id) => {
          while ((await quotas.charge(agent(`looper-${id}`))).allowed);
        };
        // The loopers get there first, each time that the quiet agent calls and every two seconds between.
        for (let callsAt = joinsAt; clock.now < joinsAt + 7 * MINUTE; clock.now = Math.min(callsAt, clock.now + 2000)) {
          await Promise.all(Array.from({ length: loopers }, loop));
          if (clock.now < callsAt) continue;
          const { allowed } = await quotas.charge(agent('quiet'));
          if (clock.now >= joinsAt + 2 * MINUTE) results.push(allowed);
          callsAt += gapMs;
        }
        expect(results.filter(Boolean).length / results.length).toBeGreaterThanOrEqual(0.95);
      },
      [[{ limit: 142, loopers: 4, pace: 80, joinsAfterMs: 111_301 }]],
    ));

  test('5: the advertised remainder can be spent, at once or later, and no more than that at once', () =>
    check(
      30,
      [setUps, steps, callers, fc.oneof(fc.constant(0), fc.nat(MINUTE))],
      async (setUp, history, caller, laterMs) => {
        const { quotas, clock } = await play({ ...setUp, operatorLimit: 0 }, history);
        const { remaining } = await quotas.charge(caller);
        clock.now += laterMs;
        expect(await send(quotas, caller, remaining)).toBe(remaining);
        if (laterMs === 0) expect(await send(quotas, caller, 1)).toBe(0);
      },
    ));

  test('5: a retry passes after the advertised wait or any longer one, and not sooner', () =>
    check(
      40,
      [setUps, steps, callers, fc.integer({ min: 1, max: 12 }), fc.oneof(fc.constant(0), fc.nat(MINUTE))],
      async (setUp, history, caller, cost, extraMs) => {
        const { quotas, clock } = await play(setUp, history);
        let refusal;
        do refusal = await quotas.charge(caller, { cost });
        while (refusal.allowed);

        if (refusal.reason === 'too-costly') {
          expect(refusal.retryAfterMs).toBeUndefined();
          clock.now += 60 * MINUTE;
          expect((await quotas.charge(caller, { cost })).reason).toBe('too-costly');
          return;
        }
        expect(refusal.retryAfterMs).toBe(Math.max(...refusal.violations.map(({ waitMs }) => waitMs)));
        for (const { scope, limit, waitMs } of refusal.violations) {
          expect(waitMs).toBeLessThanOrEqual(limit.period.perMs * (scope === 'operator' ? 1.05 : 1));
        }
        clock.now += refusal.retryAfterMs - 1;
        if (refusal.scope !== 'operator') expect((await quotas.charge(caller, { cost })).allowed).toBe(false);
        clock.now += 1 + extraMs;
        expect((await quotas.charge(caller, { cost })).allowed).toBe(true);
      },
    ));

  test('6: a setting applies to the next call, and neither creates nor erases use', () =>
    check(
      20,
      [fc.array(fc.record({ share: fc.nat(100), paused: fc.boolean(), calls: fc.nat(30) }), { maxLength: 10 })],
      async (changes) => {
        const { quotas } = open({ user: [{ limit: 100, per: '1m' }] });
        const grant = agent('a');
        let held = 0;
        for (const { share, paused, calls } of changes) {
          await quotas.setShare(grant, `${share}%`);
          await (paused ? quotas.pause(grant) : quotas.resume(grant));
          const passes = paused ? 0 : Math.min(calls, Math.max(0, Math.min(share, 80) - held));
          expect(await send(quotas, grant, calls)).toBe(passes);
          held += passes;
          expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(held);
        }
      },
    ));

  test('7: a refused call’s retries are answered within the turn, so without a trip to any store', () =>
    check(20, [setUps, steps, callers, fc.integer({ min: 1, max: 12 })], async (setUp, history, caller, cost) => {
      const { quotas, clock } = await play(setUp, history);
      let refusal;
      do refusal = await quotas.charge(caller, { cost });
      while (refusal.allowed);

      // One may be left over from the history, and near its end; a second later it is asked afresh.
      clock.now += 1000;
      do refusal = await quotas.charge(caller, { cost });
      while (refusal.allowed);
      let turned = false;
      setImmediate(() => {
        turned = true;
      });
      for (let retry = 0; retry < 100; retry++) expect(await quotas.charge(caller, { cost })).toEqual(refusal);
      expect(turned).toBe(false);
    }));
});
