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
  '2029-11-30T23:59Z',
  '2029-12-31T23:59Z',
  '2030-01-17T07:59Z',
  '2030-01-30T23:59Z',
  '2030-02-01T02:59Z',
];
const END = Date.parse('2030-02-01T09:30Z');

/** Makes seeded calls through two processes, one in shadow mode, and writes down what each truly cost. */
async function play(processes, clock) {
  let seed = 16;
  const random = (below) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % below;
  };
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
    clock.ms = Date.parse(burst);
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
  }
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

async function expectToMatch(quotas, ledger, filters) {
  for (const { from, to, ...ids } of filters) {
    const timeline = await quotas.timeline({ from, to, ...ids });
    const stepMs = from >= END - 2 * DAY_MS ? HOUR_MS : DAY_MS;
    expect(timeline[0].start).toBe(from - (from % stepMs));
    expect(timeline.at(-1).end).toBe(Math.ceil((to ?? END) / stepMs) * stepMs);
    const between = (start, end) =>
      ledger.filter(
        (call) => call.at >= start && call.at < end && Object.keys(ids).every((id) => call[id] === ids[id]),
      );
    expect(timeline).toEqual(timeline.map(({ start, end }) => ({ start, end, ...total(between(start, end)) })));

    const calls = between(timeline[0].start, timeline.at(-1).end);
    expect(calls.length).toBeGreaterThan(0);
    for (const by of [...Object.keys(IDS), 'grant']) {
      const expected = rowsOf(calls, by);
      const rows = await quotas.report({ by, from, to, ...ids });
      expect(new Set(rows)).toEqual(new Set(expected));
      const tokensOf = (list) => list.map(({ units }) => units.tokens).filter(Boolean);
      const top = await quotas.report({ by, from, to, ...ids, sort: 'tokens', limit: 2 });
      const most = tokensOf(expected).sort((a, b) => b - a);
      expect(tokensOf(top)).toEqual(most.slice(0, 2));
    }
  }
}

const stores = [{ name: 'memory', create: async () => undefined }, ...databases().all];

describe.each(stores)('in $name', ({ create }) => {
  test('after a clean stop, reports equal an independent ledger, also once a user is forgotten', async () => {
    const clock = { ms: Date.parse(BURSTS[0]) };
    const now = () => clock.ms;
    const url = await create();
    const [counters, inMemory] = [memoryCounters({ now }), memorySettings({ now })];
    const open = async (shadow = false) =>
      createQuotas({
        policy: { user, shadow, operators: { acme: {}, beta: {} } },
        counters,
        settings: url ? await sqlSettings({ url, now }) : inMemory,
        now,
      });

    const processes = [await open(), await open(true)];
    const ledger = await play(processes, clock);
    expect(total(ledger).refused).toBeGreaterThan(10);
    for (const quotas of processes) await quotas.close();

    clock.ms = END;
    const quotas = await open();
    const all = END - 70 * DAY_MS;
    const broadly = [{ from: all }, { from: END - 40 * HOUR_MS }];
    await expectToMatch(quotas, ledger, [
      ...broadly,
      { from: Date.parse('2029-12-01'), to: Date.parse('2030-01-01') },
      { from: END - 40 * HOUR_MS, to: Date.parse('2030-02-01T03:00Z'), tenant: 't1' },
      { from: all, user: 'ann' },
      { from: all, agent: "b'?\0%" },
      { from: all, operator: 'acme' },
    ]);
    const hours = (await quotas.history({ user: 'ann' }, { hours: 720 })).get('a');
    const recent = ledger.filter((c) => c.at > END - 30 * DAY_MS && c.user === 'ann' && !c.tenant && c.agent === 'a');
    const hourOf = ({ at }) => at - (at % HOUR_MS);
    expect(hours).toEqual(
      [...new Set(recent.map(hourOf))].map((hour) => ({ hour, ...total(recent.filter((c) => hourOf(c) === hour)) })),
    );

    await quotas.forget({ user: 'ann' });
    const others = ledger.filter((call) => call.user !== 'ann');
    await expectToMatch(quotas, others, broadly);
    await quotas.close();
  });
});
