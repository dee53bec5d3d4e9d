import { beforeAll, describe, expect, test } from 'vitest';
import { check } from '../chaos/checks.ts';
import { killGateway } from '../chaos/gateway.ts';
import { runStage } from '../chaos/run.ts';
import { LIMITS, METER, SAVER, SPENDERS, WINDOW_MS, WORKERS } from '../chaos/workload.ts';
import { hasPostgres } from './support/postgres.ts';
import { hasRedis } from './support/redis.ts';

const broken = (findings) => findings.filter(({ kept }) => !kept);

describe.skipIf(!hasRedis || !hasPostgres)('the short chaos run', () => {
  const records = {};
  let gateway;

  beforeAll(async () => {
    [records.single, records['one-database'], gateway] = await Promise.all([
      runStage('single', 1),
      runStage('one-database', 1),
      killGateway('redis').then(({ findings }) => findings),
    ]);
  }, 180_000);

  test('four processes keep every promise through faults of Redis and PostgreSQL', () => {
    expect(broken(check(records.single))).toEqual([]);
  });

  test('they do so too with their counters in PostgreSQL', () => {
    expect(broken(check(records['one-database']))).toEqual([]);
  });

  test('a killed gateway’s leases and slots do no lasting harm', () => {
    expect(broken(gateway)).toEqual([]);
  });

  const admit = (calls, start, count) => {
    const call = { worker: 0, user: 'looper-7', agent: 'b', outcome: 'allowed', start, end: start };
    calls.push(...Array(count).fill(call));
    calls.sort((a, b) => a.start - b.start);
  };

  const spoilers = [
    ['a call that hangs', /hangs/, ({ calls }) => Object.assign(calls[0], { outcome: 'hung' })],
    ['a token too many', /charged once/, ({ audit }) => audit.tokens[SPENDERS[0]]++],
    ['a token too few', /charged once/, ({ audit }) => audit.tokens[SPENDERS[0]]--],
    ['an operator’s token too few', /charged once/, ({ audit }) => audit.tokens[METER]--],
    ['a process that sees other use', /same use/, ({ views }) => views[1][SPENDERS[0]].agents++],
    ['a slot left taken', /slot/, ({ audit }) => audit.slots++],
    ['a call too many', /healthy/, ({ calls }) => admit(calls, calls[0].start - 2 * WINDOW_MS, LIMITS.grant + 1)],
    [
      'too many in an outage',
      /bound/,
      ({ calls, outages }) => admit(calls, outages[0].start, (WORKERS + 1) * LIMITS.grant + 1),
    ],
    [
      'a spent budget that admits',
      /spent/,
      ({ calls }) =>
        Object.assign(
          calls.findLast(({ user }) => user === SAVER),
          { outcome: 'allowed' },
        ),
    ],
    ['a lost setting', /setting/, ({ audit, settings }) => delete audit.shares[settings[0].user]],
    ['a process that never returns', /returns/, ({ faults }) => Object.assign(faults[1], { recoveryMs: Infinity })],
  ];

  test.each([
    ...['single', 'one-database'].flatMap((stage) => spoilers.map(([what, ...rest]) => [what, stage, ...rest])),
    ['a deadlock', 'one-database', /deadlock/, ({ audit }) => audit.deadlocks++],
  ])('the checks notice %s, in the stage %s', (_, stage, promise, spoil) => {
    const spoiled = structuredClone(records[stage]);
    spoil(spoiled);
    expect(broken(check(spoiled)).map((finding) => finding.promise)).toContainEqual(expect.stringMatching(promise));
  });
});
