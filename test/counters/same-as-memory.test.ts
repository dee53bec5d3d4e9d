// The rules are tested on the model. A server knows no rule, so it is right if it always answers as memory does.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { memorySettings } from '../../src/index.ts';
import { onEveryStore, openInMemory, SERVERS, START } from '../support/stores.ts';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const { SEED = 2027, RUNS = 1 } = process.env;

/** For a second, a process may go by a refusal or a lease that it has. From then on it must agree with memory. */
const A_MOMENT_MS = 1001;

const USERS = [
  { user: 'u1', tenant: 't1' },
  { user: 'u2', tenant: 't1' },
  { user: 'u3', tenant: 't2' },
  { user: 'u4' },
];
const [FIRST] = USERS;

const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const between = (min, max) => fc.integer({ min, max });
const weighted = (...choices) => fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));

const users = fc.constantFrom(FIRST, FIRST, FIRST, ...USERS);
const people = users.map((user) => ({ ...user, person: true }));
const agentsOf = (users) =>
  fc.tuple(users, fc.constantFrom('a', 'a', 'b', 'c')).map(([user, agent]) => ({ ...user, agent }));
const tokens = fc.nat(200).map((amount) => ({ tokens: amount }));
const costs = fc.oneof(between(0, 8), fc.record({ requests: between(1, 3), tokens: fc.nat(200) }));

const rates = between(10, 40).map((limit) => ({ limit, per: '1m' }));
const periods = fc.constantFrom({ per: '1h' }, { resets: 'daily' }, { resets: 'monthly', timeZone: 'Asia/Tokyo' });
const budgets = fc.tuple(between(300, 2000), periods).map(([limit, period]) => ({ limit, unit: 'tokens', ...period }));
const slots = between(2, 6).map((concurrent) => ({ concurrent }));
const trials = fc.constant({ limit: 6, per: '5m', shadow: true });
const userLimits = fc.tuple(rates, budgets, maybe(slots), maybe(trials)).map((limits) => limits.filter(Boolean));

const poolLimits = (scale) => fc.oneof(rates, budgets).map((limit) => [{ ...limit, limit: scale * limit.limit }]);
const poolPolicies = (scale, more = {}) =>
  fc.record({
    user: userLimits,
    operators: poolLimits(scale).map((limits) => ({ acme: { clients: ['a'], limits } })),
    tenant: maybe(poolLimits(scale).map((limits) => ({ limits }))),
    ...more,
  });

/** When a slot would lapse depends on when its holder last renewed it, and in memory every call is the holder's. */
const readingsOf = ({ limits }) =>
  limits.map((reading) => (reading.limit.period.kind === 'concurrent' ? { ...reading, resetMs: 0 } : reading));

const verdictOf = (decision) => ({ allowed: decision.allowed, reason: decision.reason, limits: readingsOf(decision) });

function allFiguresOf(decision) {
  const { scope, remaining, retryAfterMs, violations, shadow } = decision;
  return { ...verdictOf(decision), scope, remaining, retryAfterMs, violations, shadow: shadow && allFiguresOf(shadow) };
}

/**
 * A process only estimates the headroom that it must leave in a shared pool, and the pool's remainder and wait. So pools
 * are compared where no headroom binds, and shared-pools.test.ts has the rest. Their calls come one at a time, because a
 * lease for several calls is counted as of its end, up to a second later than the same calls in memory.
 */
const CASES = [
  {
    name: 'users’ limits',
    policies: fc.record({
      user: userLimits,
      agentShare: fc.constantFrom('50%', '30%', '100%'),
      reserve: fc.constantFrom('20%', '0%'),
    }),
    agents: agentsOf(users),
    callsAtOnce: 6,
    figuresOf: allFiguresOf,
  },
  {
    name: 'pools that people and one user’s agents fill',
    policies: poolPolicies(1),
    agents: agentsOf(fc.constant(FIRST)),
    callsAtOnce: 1,
    figuresOf: verdictOf,
  },
  {
    name: 'pools with room for every user',
    policies: poolPolicies(100, { service: poolLimits(100) }),
    agents: agentsOf(users),
    callsAtOnce: 1,
    figuresOf: verdictOf,
  },
];

/** `lastSeen` is no counter: it depends on when a timer last wrote the history. */
async function usageOf(quotas, user) {
  const usage = await quotas.usage(user);
  return { ...usage, grants: usage.grants.map(({ lastSeen, ...grant }) => grant) };
}

function histories({ policies, agents, callsAtOnce }) {
  const callers = weighted([4, agents], [1, people]);
  const action = (name, fields) => fc.record({ name: fc.constant(name), ...fields });
  const step = fc.record({
    afterMs: weighted([14, fc.nat(3000)], [4, fc.nat(MINUTE)], [1, fc.constantFrom(HOUR, 13 * HOUR, 480 * HOUR)]),
    process: fc.nat(2),
    action: weighted(
      [6, action('charge', { caller: callers, cost: costs, times: between(1, callsAtOnce) })],
      [
        5,
        action('hold', {
          caller: callers,
          cost: tokens,
          upTo: maybe(fc.constantFrom({ tokens: 300 }, { tokens: Infinity })),
          revised: maybe(tokens),
          rival: callers,
          end: fc.constantFrom('settle', 'release', 'detach', 'detach'),
          actual: tokens,
        }),
      ],
      [3, action('endDetached', { back: fc.nat(2), actual: maybe(tokens) })],
      [1, action('setShare', { grant: agents, share: fc.constantFrom('10%', '40%', '80%') })],
      [2, action('usage', { user: users })],
    ),
  });
  return fc.record({
    policy: policies,
    areSurplus: fc.boolean(),
    steps: fc.array(step, { minLength: 40, maxLength: 60 }),
  });
}

/** Each acts through the process `here`, and returns what must be the same on every store. */
const ACTIONS = {
  charge: ({ here, figuresOf }, { caller, cost, times }) =>
    Promise.all(Array.from({ length: times }, () => here.charge(caller, { cost }).then(figuresOf))),

  /** A rival calls through another process while the hold is open. */
  async hold({ here, there, clock, detached, figuresOf }, { caller, cost, upTo, revised, rival, end, actual }) {
    const held = await here.hold(caller, { cost, upTo });
    if (!held.allowed) return figuresOf(held);
    if (revised) await held.revise(revised);
    clock.now += A_MOMENT_MS;
    const meanwhile = await there.hold(rival, { cost });
    if (meanwhile.allowed) await meanwhile.release();
    if (end === 'detach') detached.push(await held.detach(HOUR));
    else await (end === 'settle' ? held.settle(actual) : held.release());
    return [figuresOf(held), figuresOf(meanwhile)];
  },

  /** The hold may have been ended before. */
  endDetached({ here, detached }, { back, actual }) {
    const id = detached.at(-1 - back);
    return id && (actual ? here.settle(id, actual) : here.release(id));
  },

  setShare: ({ here }, { grant, share }) => here.setShare(grant, share),
  usage: ({ here }, { user }) => usageOf(here, user),
};

/** Plays a history through three processes. It gives each step with its answer, and then the use of each user and pool. */
async function play(open, { policy, areSurplus, steps }, figuresOf) {
  const writes = [];
  // A real timer drops idle grants, so the settings get a clock under which none is ever idle.
  const settings = memorySettings({ now: () => START });
  const { quotas, clock, join } = open(policy, { settings, waitUntil: (promise) => writes.push(promise) });
  // Some writes follow a call's answer, such as the return of a refused call's lease. The next call must not race them.
  const pass = async (ms) => {
    await Promise.all(writes.splice(0));
    clock.now += A_MOMENT_MS + ms;
  };
  const processes = [quotas, join(), join()];
  // After a user's first ten agents, the others share one allowance.
  for (let i = 0; areSurplus && i < 10; i++) await quotas.charge({ ...FIRST, agent: `early-${i}` }, { cost: 0 });
  const detached = [];
  const answers = [];
  for (const { afterMs, process, action } of steps) {
    await pass(afterMs);
    const [here, there] = [processes[process], processes[(process + 1) % 3]];
    answers.push([action, await ACTIONS[action.name]({ here, there, clock, detached, figuresOf }, action)]);
  }
  await pass(0);
  for (const user of USERS) answers.push(await usageOf(quotas, user));
  answers.push((await quotas.pools()).map(({ resetsAt, ...pool }) => pool));
  await Promise.all(processes.map((process) => process.close()));
  return answers;
}

onEveryStore((open, store) => {
  // Each server has sequences of its own.
  const seed = Number(SEED) + SERVERS.findIndex(({ name }) => name === store);

  test.each(CASES.map((kind) => [kind.name, kind]))(
    'under %s, any sequence of calls gets the decisions and usage that it gets in memory',
    (_, kind) => {
      const property = fc.asyncProperty(histories(kind), async (history) => {
        const expected = await play(openInMemory, history, kind.figuresOf);
        const answers = await play(open, history, kind.figuresOf);
        for (const [step, answer] of answers.entries()) expect(answer, `step ${step}`).toEqual(expected[step]);
      });
      return fc.assert(property, { seed, numRuns: 4 * Number(RUNS), endOnFailure: true });
    },
  );
}, SERVERS);
