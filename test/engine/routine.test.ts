import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { createQuotas } from '../../src/index.ts';
import { START } from '../support/stores.ts';

const rarely = (usual, ...others) => fc.oneof({ weight: 8, arbitrary: fc.constant(usual) }, fc.constantFrom(...others));

const callers = fc.record({
  user: rarely('u', 'v', '["t","u"]', ''),
  agent: rarely('a', 'b', 'c', '*', undefined),
  tenant: rarely(undefined, 't'),
  plan: rarely(undefined, 'pro', 'none'),
  operator: rarely(undefined, 'acme', null, ''),
  agentName: rarely(undefined, 'Ada’s helper'),
  person: rarely(undefined, true),
});

const changes = rarely(
  () => {},
  (quotas) => quotas.pause({ user: 'u', agent: 'a' }),
  (quotas) => quotas.resume({ user: 'u', agent: 'a' }),
  (quotas) => quotas.setShare({ user: 'u', agent: 'a' }, '90%'),
  (quotas) => quotas.forget({ user: 'u' }),
  (quotas) => quotas.setPolicy(policyOf({ limit: 30, period: { per: '1m' } })),
);

const policyOf = ({ limit, period }) => ({
  user: [{ limit, ...period }],
  plans: { pro: { user: [{ limit: 2 * limit, ...period }] } },
  operators: { acme: { clients: ['a'], limits: [{ limit: 60, per: '1m' }], maxShare: '70%' } },
  unverified: { limits: [{ limit: 45, per: '2m' }] },
});

test('the short cut for usual calls changes no decision, error or figure', async () => {
  let shortCuts = 0;
  class Counting extends MemoryCounters {
    admit(...call) {
      const reading = super.admit(...call);
      if (reading) shortCuts++;
      return reading;
    }
  }
  const setUps = fc.record({
    limit: fc.integer({ min: 5, max: 120 }),
    period: fc.constantFrom({ per: '1m' }, { resets: 'daily' }),
  });
  const steps = fc.array(fc.tuple(fc.nat(20_000), changes, callers, fc.integer({ min: 1, max: 15 })), {
    maxLength: 40,
    size: 'max',
  });
  const property = fc.asyncProperty(setUps, steps, async (setUp, steps) => {
    let time = START;
    const now = () => time;
    const stores = [new Counting(now), Object.assign(new MemoryCounters(now), { admit: undefined })];
    const both = stores.map((counters) => createQuotas({ policy: policyOf(setUp), counters, now }));
    const agree = async (act) => {
      const [short, long] = await Promise.allSettled(both.map(act));
      expect(short).toEqual(long);
    };
    for (const [afterMs, change, caller, times] of steps) {
      time += afterMs;
      await agree(change);
      for (let i = 0; i < times; i++) await agree((quotas) => quotas.charge(caller));
    }
    await agree((quotas) => quotas.usage({ user: 'u' }));
    await agree((quotas) => quotas.history({ user: 'u' }));
    await Promise.all(both.map((quotas) => quotas.close()));
  });
  await fc.assert(property, { seed: 2027, numRuns: 150 });
  expect(shortCuts).toBeGreaterThan(2000);
});
