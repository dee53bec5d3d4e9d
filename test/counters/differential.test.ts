import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { Links } from '../../src/counters/redis/links.ts';
import { readUsage, readVerdict } from '../../src/counters/redis/protocol.ts';
import { allowanceOf, ceilingOf } from '../../src/model/limit.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { PATIENT, START } from '../support/stores.ts';

const HOUR = 3_600_000;
const PERIODS = [
  { kind: 'rolling', perMs: 6 * HOUR },
  { kind: 'rolling', perMs: 25 * HOUR + 7 },
  { kind: 'calendar', resets: 'daily', timeZone: 'Asia/Kathmandu' },
  { kind: 'calendar', resets: 'monthly', timeZone: 'America/New_York' },
  { kind: 'rolling', perMs: 5 * HOUR, aligned: true },
  { kind: 'concurrent', perMs: 3 * HOUR },
];

const limits = fc.uniqueArray(
  fc
    .record({
      period: fc.nat(PERIODS.length - 1),
      size: fc.integer({ min: 1, max: 150 }),
      reserve: fc.nat(5000),
      shadow: fc.constantFrom(false, false, false, true),
    })
    .map(({ period, size, reserve, shadow }) => {
      const name = `limit${period}`;
      return { key: name, name, unit: 'u', period: PERIODS[period], size, ceiling: ceilingOf(size, reserve), shadow };
    }),
  { minLength: 1, maxLength: 3, selector: ({ key }) => key },
);

const steps = fc.array(
  fc.record({
    afterMs: fc.oneof(fc.constant(0), fc.nat(HOUR / 4), fc.nat(HOUR), fc.nat(8 * HOUR)),
    op: fc.constantFrom('charge', 'charge', 'charge', 'charge', 'peek', 'amend', 'amend'),
    holder: fc.constantFrom(undefined, 'a', 'b', 'c', 'd', 'e e'),
    minted: fc.constantFrom(false, false, false, false, false, true),
    share: fc.constantFrom(500, 5000, 5000, 10_000),
    units: fc.oneof(fc.constant(1), fc.nat(3), fc.nat(40)),
    times: fc.integer({ min: 1, max: 20 }),
  }),
  { minLength: 20, maxLength: 60, size: 'max' },
);

describe.skipIf(!hasRedis)('the Lua script', () => {
  let redis;
  let link;
  let now = START;
  beforeAll(async () => {
    redis = await startRedis();
    link = new Links({ url: redis.url, ...PATIENT, prefix: '', now: () => now, onBudget() {} });
  });
  afterAll(async () => {
    link.close();
    await redis.stop();
  });

  test('gives the same verdicts, figures and waits as the TypeScript model', async () => {
    const scopes = new Set();
    const property = fc.asyncProperty(limits, steps, async (limits, steps) => {
      now = START;
      const key = randomUUID();
      const model = new MemoryCounters(() => now);
      let mints = 0;
      const past = [];
      for (const { afterMs, op, holder: named, minted, share, units, times } of steps) {
        now += afterMs;
        past.push(now);
        if (op === 'amend') {
          const at = past.at(-Math.min(past.length, 1 + (times % 4)));
          const claims = limits.map((limit) => ({ limit, units: times % 3 ? -units : units, allowance: 0, at }));
          const corrections = claims.map((claim) => ({ claim, units: claim.units }));
          await model.amend({ user: key, holder: named }, { at }, corrections);
          await link.ask({ op, key, holder: named, claims });
          continue;
        }
        const calls = Array.from({ length: times }, async () => {
          const holder = minted ? `minted-${mints++}` : named;
          const claims = limits.map((limit) => {
            return { limit, units, allowance: holder ? allowanceOf(limit, share) : limit.size };
          });
          const expected = model.decide({ user: key, holder, claims, shared: [] }, op);
          for (const { scope } of expected.violations) scopes.add(scope);
          expect(readVerdict(await link.ask({ op, key, holder, claims }), claims)).toEqual(expected);
        });
        await Promise.all(calls);
      }
      const claims = limits.map((limit) => ({ limit, units: 0, allowance: 0 }));
      expect(readUsage(await link.ask({ op: 'usage', key, claims }))).toMatchObject(await model.usage(key, limits));
      await model.close();
    });
    await fc.assert(property, { seed: Number(process.env.SEED ?? 2027), numRuns: 80, endOnFailure: true });
    expect([...scopes].sort()).toEqual(['agents', 'grant', 'user']);
  });
});
