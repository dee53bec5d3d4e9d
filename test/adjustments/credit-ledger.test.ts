// Random histories of one customer, against a ledger that is kept here and shares no code with the product.

import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { callRedis, countersAt, newPrefix, onRedisAndPostgres } from '../support/shared-stores.ts';
import { START } from '../support/stores.ts';

const [HOUR, DAY] = [3_600_000, 86_400_000];
const PLANS = {
  small: { monthly: 100 },
  large: { monthly: 400 },
  paced: { daily: 30, monthly: 100 },
  prepaid: { monthly: 0 },
};
const limitsOf = (plan) =>
  Object.entries(PLANS[plan]).map(([resets, size]) => ({ limit: `$${(size / 1e6).toFixed(6)}`, resets }));
const plansFor = (terms) => Object.fromEntries(Object.keys(PLANS).map((plan) => [plan, terms(limitsOf(plan))]));

/** The customer is a user, or a tenant with one. */
const CUSTOMERS = {
  user: {
    policy: { user: limitsOf('small'), plans: plansFor((user) => ({ user })) },
    target: { user: 'u' },
    caller: { user: 'u', person: true },
  },
  tenant: {
    policy: {
      user: [{ limit: 1e6, per: '1m' }],
      tenant: { limits: limitsOf('small') },
      plans: plansFor((tenant) => ({ tenant, user: [{ limit: 1e6, per: '1m' }] })),
    },
    target: { tenant: 'acme' },
    caller: { user: 'u', tenant: 'acme', person: true },
  },
};

class Ledger {
  plan = 'small';
  /** By budget and period: the use that credit did not pay for. */
  covered = {};
  topUps = [];

  periods(now) {
    const date = new Date(now).toISOString();
    return Object.entries(PLANS[this.plan]).map(([resets, size]) => [date.slice(0, resets === 'daily' ? 10 : 7), size]);
  }

  room(now) {
    return Math.min(...this.periods(now).map(([period, size]) => Math.max(0, size - (this.covered[period] ?? 0))));
  }

  unspent(now) {
    return this.topUps.filter(({ until, left }) => now < until && left > 0);
  }

  most(now) {
    return this.unspent(now).reduce((sum, { left }) => sum + left, this.room(now));
  }

  use(cost, now) {
    const free = Math.min(cost, this.room(now));
    for (const [period] of this.periods(now)) this.covered[period] = (this.covered[period] ?? 0) + free;
    let due = cost - free;
    for (const topUp of this.unspent(now).sort((a, b) => a.until - b.until || 0)) {
      const part = Math.min(due, topUp.left);
      [topUp.left, due] = [topUp.left - part, due - part];
    }
  }
}

const amount = fc.integer({ min: 1, max: 120 });
const stepOf = (kind, fields = {}) => fc.record({ kind: fc.constant(kind), process: fc.nat(1), ...fields });
const steps = fc.array(
  fc.oneof(
    { weight: 4, arbitrary: stepOf('charge', { cost: amount }) },
    {
      weight: 3,
      arbitrary: stepOf('hold', { estimate: amount, cost: amount, isLate: fc.boolean(), restarts: fc.boolean() }),
    },
    { weight: 3, arbitrary: stepOf('top-up', { amount, days: fc.constantFrom(Infinity, Infinity, 1, 20, 45) }) },
    { weight: 1, arbitrary: stepOf('cancel', { which: fc.nat() }) },
    { weight: 2, arbitrary: stepOf('plan', { plan: fc.constantFrom(...Object.keys(PLANS)) }) },
    { weight: 2, arbitrary: stepOf('wait', { ms: fc.constantFrom(HOUR, DAY, 16 * DAY, 40 * DAY, 500 * DAY) }) },
    { weight: 1, arbitrary: stepOf('restart', { losesRedis: fc.boolean() }) },
  ),
  { minLength: 25, maxLength: 40, size: 'max' },
);

/** `stores(now)` gives a function that opens the processes, again after each restart, and perhaps one that empties Redis. */
function agreesWithLedger(stores, numRuns) {
  test.each(Object.keys(CUSTOMERS))(
    "a %s's credit is neither lost nor invented",
    { timeout: 120_000 },
    async (name) => {
      const { policy, target, caller } = CUSTOMERS[name];
      const property = fc.asyncProperty(steps, async (history) => {
        const [ledger, clock] = [new Ledger(), { now: START }];
        const { open, loseRedis } = stores(() => clock.now);
        let fleet = await open(policy);
        async function restart(losesRedis) {
          if (fleet[0].durable === false) return;
          for (const quotas of fleet) await quotas.close();
          if (losesRedis) await loseRedis?.();
          clock.now += 1;
          fleet = await open(policy);
        }
        try {
          for (const step of history) {
            // Long enough for each process to hear of the other's changes.
            clock.now += 5000;
            const quotas = () => fleet[step.process % fleet.length];
            await quotas().adjustments();
            const at = clock.now;
            if (step.kind === 'charge') {
              const { allowed } = await quotas().charge(caller, { cost: { microusd: step.cost } });
              expect(allowed).toBe(step.cost <= ledger.most(at));
              if (allowed) ledger.use(step.cost, at);
            } else if (step.kind === 'hold') {
              const hold = await quotas().hold(caller, { cost: { microusd: step.estimate } });
              expect(hold.allowed).toBe(step.estimate <= ledger.most(at));
              if (!hold.allowed) {
                await quotas().pools({ tenant: 'acme' });
                continue;
              }
              const cost = Math.min(step.cost, ledger.most(at));
              const id = await hold.detach(DAY);
              // Credit that ends during a call cannot pay for what is reported afterwards.
              if (step.isLate && ledger.unspent(at).every(({ until }) => until > at + DAY)) clock.now += DAY - HOUR;
              if (step.restarts) await restart(false);
              expect(await fleet.at(-1).settle(id, { microusd: cost })).toBe(true);
              ledger.use(cost, at);
            } else if (step.kind === 'top-up') {
              const topUp = { id: `p${ledger.topUps.length}`, until: at + step.days * DAY, left: step.amount };
              const until = Number.isFinite(topUp.until) ? topUp.until : undefined;
              await quotas().topUp(target, { microusd: step.amount }, { id: topUp.id, until });
              ledger.topUps.push(topUp);
            } else if (step.kind === 'cancel') {
              const topUp = ledger.unspent(at)[step.which % ledger.unspent(at).length];
              if (topUp === undefined) continue;
              expect((await quotas().cancelTopUp(topUp.id)).takenBack).toEqual({ microusd: topUp.left });
              topUp.left = 0;
            } else if (step.kind === 'plan') {
              await quotas().override(target, { plan: step.plan });
              ledger.plan = step.plan;
            } else if (step.kind === 'wait') clock.now += step.ms;
            else await restart(step.losesRedis);

            // A refused call's leased units go back after it has been answered.
            if (name === 'tenant') await quotas().pools({ tenant: 'acme' });
            const listed = (await quotas().adjustments()).filter(({ kind }) => kind === 'top-up');
            expect(Object.fromEntries(listed.map(({ id, left }) => [id, left.microusd]))).toEqual(
              Object.fromEntries(ledger.unspent(clock.now).map(({ id, left }) => [id, left])),
            );
          }
        } finally {
          for (const quotas of fleet) await quotas.close();
        }
      });
      await fc.assert(property, { seed: 26, numRuns });
    },
  );
}

describe('in memory', () => {
  agreesWithLedger(
    (now) => ({ open: (policy) => [createQuotas({ policy, settings: memorySettings({ now }), now })] }),
    60,
  );
});

const sqliteFile = () => join(scratchFolder(), 'quotas.db');

describe('in memory, saved to SQLite', () => {
  agreesWithLedger((now) => {
    const url = sqliteFile();
    return { open: async (policy) => [createQuotas({ policy, settings: await sqlSettings({ url, now }), now })] };
  }, 5);
});

onRedisAndPostgres((store) => {
  agreesWithLedger((now) => {
    const [url, prefix] = [sqliteFile(), newPrefix()];
    async function start(policy) {
      const counters = countersAt({ url: store.url, prefix, now });
      return createQuotas({ policy, settings: await sqlSettings({ url, now }), counters, now });
    }
    return {
      open: async (policy) => [await start(policy), await start(policy)],
      loseRedis: store.name === 'Redis' ? () => callRedis(store.url, 'FLUSHALL') : undefined,
    };
  }, 5);
});
