import { describe, expect, test } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { DAY_MS, HOUR_MS } from '../../src/model/period.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases } from '../settings/databases.ts';

const user = [
  { limit: 12, per: '1h' },
  { limit: 5000, unit: 'tokens', resets: 'daily' },
  { limit: '$1', resets: 'monthly' },
];
const IDS = { agent: ['agent'], user: ['tenant', 'user'], operator: ['operator'], tenant: ['tenant'] };
const GRANT = ['tenant', 'user', 'agent', 'operator'];

const callers = [
  { user: 'ann', agent: 'a', operator: 'acme' },
  { user: 'ann', agent: 'a', operator: 'beta' },
  { user: 'ann', agent: "b'?\0%", operator: null },
  { user: 'ann', person: true },
  { user: 'ann', tenant: 't1', agent: 'a', operator: 'acme' },
  { user: 'Bob@Example.com', tenant: 't1', agent: 'c', operator: 'beta' },
  { user: 'bob@example.com', tenant: 't2', person: true },
  { user: 'cron', tenant: 't2', machine: true, operator: 'acme' },
  { address: '192.0.2.1' },
];

/** Each burst of calls begins at one of these times, and goes on across the edge of an hour, a day, a month or a block. */
const BURSTS = [
  '2029-11-20T06:59Z',
  '2029-11-30T23:59Z',
  '2029-12-31T23:59Z',
  '2030-01-17T07:59Z',
  '2030-01-30T23:59Z',
  '2030-02-01T02:59Z',
].map(Date.parse);
const END = Date.parse('2030-02-01T09:30Z');
const ZONES = ['Z', '-07:00', '+01:00', '+05:30', '+14:00'];
const FILTERS = [
  {},
  {},
  { tenant: 't1' },
  { user: 'ann' },
  { user: '(erased)' },
  { agent: "b'?\0%" },
  { operator: 'acme' },
];
const ERASURES = [{ user: 'ann' }, { user: 'ann', tenant: 't1' }, { user: 'bob@example.com' }];

function seeded(first) {
  let seed = first;
  return (below) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % below;
  };
}

/**
 * Makes calls through two processes, one in shadow mode, and writes down what each truly cost. Between bursts the processes
 * may restart, and a user may be erased.
 */
async function play(open, clock, random) {
  let processes = [await open(), await open(true)];
  const ledger = [];
  const later = [];
  const ways = {
    release: (held) => held.release(),
    settle: (held, cost, truth) => held.settle(Object.assign(cost, truth)),
    async revise(held, cost, truth) {
      await held.revise({ tokens: 9000 });
      await held.revise(Object.assign(cost, truth));
      await held.release();
    },
    refund: (held) => held.refund(),
    unserved: (held, cost) => held.refundUnserved(Object.assign(cost, { requests: 0, tokens: 0, microusd: 0 })),
    reportLate(held, cost, truth) {
      held.finish();
      later.push(() => held.report(Object.assign(cost, truth)));
    },
    async detach(held, cost, truth) {
      const id = await held.detach(HOUR_MS);
      later.push(async () => {
        for (const quotas of processes) await quotas.settle(id, Object.assign(cost, truth));
      });
    },
  };
  for (const burst of BURSTS) {
    clock.ms = burst;
    for (let i = 0; i < 60; i++) {
      clock.ms += 2000;
      const [caller, quotas] = [callers[random(callers.length)], processes[random(2)]];
      const cost = { requests: random(3), tokens: random(900), microusd: random(5000) };
      const way = [...Object.values(ways), undefined][random(8)];
      const decision = await (way ? quotas.hold(caller, { cost }) : quotas.charge(caller, { cost }));
      if (decision.allowed) await way?.(decision, cost, { tokens: random(1200), microusd: random(9000) });
      const id = caller.machine ? `(machine)${caller.user}` : caller.user?.toLowerCase();
      const ids = { tenant: caller.tenant, user: id, agent: caller.agent, operator: caller.operator ?? undefined };
      if (decision.allowed && way === ways.refund) continue;
      ledger.push({ at: clock.ms, ...ids, allowed: decision.allowed, cost });
      if (random(20) === 0) await quotas.timeline();
    }
    for (const finish of later.splice(0)) await finish();
    if (random(2) === 0) {
      for (const quotas of processes) await quotas.close();
      processes = [await open(), await open(true)];
    }
    if (burst === BURSTS[2] || burst === BURSTS[4]) {
      const { user, tenant } = ERASURES[random(ERASURES.length)];
      await processes[0].forget({ user, tenant });
      // Another process hears of an erasure within a second, and until then takes the user's new calls for old ones.
      for (const quotas of processes) await quotas.close();
      processes = [await open(), await open(true)];
      for (const call of ledger) {
        if (call.user === user && (tenant ?? call.tenant) === call.tenant)
          Object.assign(call, { user: '(erased)', agent: call.agent && '(erased)' });
      }
    }
  }
  for (const quotas of processes) await quotas.close();
  return ledger;
}

function total(calls) {
  const allowed = calls.filter((call) => call.allowed);
  const sums = ['requests', 'tokens', 'microusd'].map((unit) => [unit, allowed.reduce((n, c) => n + c.cost[unit], 0)]);
  const units = Object.fromEntries(sums.filter(([, sum]) => sum > 0));
  return { allowed: allowed.length, refused: calls.length - allowed.length, units };
}

function rowsOf(calls, by) {
  const names = IDS[by] ?? GRANT;
  const idsOf = (call) => JSON.stringify(Object.fromEntries(names.map((name) => [name, call[name]])));
  const known = calls.filter((call) => call[by === 'grant' ? 'user' : by] !== undefined);
  return [...new Set(known.map(idsOf))].map((ids) => ({
    ...JSON.parse(ids),
    ...total(known.filter((call) => idsOf(call) === ids)),
  }));
}

/** A time on or near a burst, as somebody in some time zone might write it. */
function someTime(random) {
  const near = BURSTS[random(BURSTS.length)] + [0, 60_000, 90_000, HOUR_MS, -DAY_MS][random(5)];
  const local = `${new Date(near).toISOString().slice(0, 10)}T00:00${ZONES[random(ZONES.length)]}`;
  return random(2) === 0 ? near : local;
}

/** Where a range that is asked to begin or end at this time truly does. */
function movedBack(time) {
  const ms = +new Date(time);
  return ms - (ms % (ms >= Date.parse('2029-11-29') ? HOUR_MS : DAY_MS));
}

async function expectToMatch(quotas, ledger, { from, to, ...ids }) {
  const between = (start, end) =>
    ledger.filter((call) => call.at >= start && call.at < end && Object.keys(ids).every((id) => call[id] === ids[id]));
  const covered = { from: movedBack(from), to: movedBack(to ?? END + HOUR_MS) };
  const missing = covered.to > END ? [{ reason: 'unfinished', from: END - 10_000, to: covered.to }] : [];
  const calls = between(covered.from, covered.to);

  const timeline = await quotas.timeline({ from, to, ...ids });
  expect(timeline.coverage).toEqual({ ...covered, missing });
  expect(timeline).toEqual(timeline.map(({ start, end }) => ({ start, end, ...total(between(start, end)) })));
  expect(timeline.reduce((sum, { allowed, refused }) => sum + allowed + refused, 0)).toBe(calls.length);

  for (const by of [...Object.keys(IDS), 'grant']) {
    const expected = rowsOf(calls, by);
    const rows = await quotas.report({ by, from, to, ...ids });
    expect(rows.coverage).toEqual(timeline.coverage);
    expect(new Set(rows)).toEqual(new Set(expected));
    const tokensOf = (list) => list.map(({ units }) => units.tokens).filter(Boolean);
    const top = await quotas.report({ by, from, to, ...ids, sort: 'tokens', limit: 2 });
    const most = tokensOf(expected).sort((a, b) => b - a);
    expect(tokensOf(top)).toEqual(most.slice(0, 2));
  }
  return calls.length;
}

const stores = [{ name: 'memory', create: async () => undefined }, ...databases().all];
const SEEDS = Array.from({ length: Number(process.env.RUNS ?? 1) }, (_, i) => Number(process.env.SEED ?? 16) + i);

describe.each(stores)('in $name', ({ create }) => {
  test.each(SEEDS)('reports of adjacent ranges equal a ledger, over restarts and erasures (seed %i)', async (seed) => {
    const random = seeded(seed);
    const clock = { ms: BURSTS[0] };
    const now = () => clock.ms;
    const url = await create();
    // Memory cannot restart, so there the stores outlast the quotas.
    const lasting = (store) => Object.assign(store, { close: async () => {} });
    const [counters, inMemory] = [lasting(memoryCounters({ now })), lasting(memorySettings({ now }))];
    const open = async (shadow = false) =>
      createQuotas({
        policy: { user, shadow, operators: { acme: {}, beta: {} } },
        counters,
        settings: url ? await sqlSettings({ url, now }) : inMemory,
        now,
      });

    const ledger = await play(open, clock, random);
    expect(total(ledger).refused).toBeGreaterThan(10);

    clock.ms = END;
    const quotas = await open();
    for (const ids of FILTERS) {
      const cuts = Array.from({ length: 3 }, () => someTime(random)).sort((a, b) => new Date(a) - new Date(b));
      const ends = [END - 90 * DAY_MS, ...cuts.filter((cut) => new Date(cut) < END), undefined];
      let calls = 0;
      for (let i = 1; i < ends.length; i++)
        calls += await expectToMatch(quotas, ledger, { ...ids, from: ends[i - 1], to: ends[i] });
      expect(calls).toBe(await expectToMatch(quotas, ledger, { ...ids, from: ends[0] }));
    }

    const hours = (await quotas.history({ user: 'ann' }, { hours: 720 })).get('a');
    const recent = ledger.filter((c) => c.at > END - 30 * DAY_MS && c.user === 'ann' && !c.tenant && c.agent === 'a');
    const hourOf = ({ at }) => at - (at % HOUR_MS);
    expect(hours).toEqual(
      [...new Set(recent.map(hourOf))].map((hour) => ({ hour, ...total(recent.filter((c) => hourOf(c) === hour)) })),
    );
    await quotas.close();
  });
});
