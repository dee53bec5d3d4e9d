import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parse } from 'yaml';
import { createMonitor } from '../../src/gateway/monitor.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { createMetrics } from '../../src/monitoring/index.ts';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

function setUp(policy, metrics = createMetrics(), options = {}) {
  const quotas = createQuotas({ policy, ...options });
  onTestFinished(() => quotas.close());
  metrics.observe(quotas);
  const series = async (name = '') =>
    (await metrics.registry.metrics()).split('\n').filter((line) => line.startsWith(`grantquota_${name}`));
  return { quotas, series };
}

test('decisions are counted by outcome, caller and cause, and a scrape changes nothing', async () => {
  const { quotas, series } = setUp({ user: [{ limit: 4, per: '1h' }] });
  for (let n = 0; n < 5; n++) await quotas.charge({ user: 'u1', agent: 'a1' });
  await series();
  await quotas.charge({ user: 'u1', person: true });
  await quotas.pause({ user: 'u1', agent: 'a1' });
  await quotas.charge({ user: 'u1', agent: 'a1' });
  expect(await series('decisions')).toEqual([
    'grantquota_decisions_total{outcome="allowed",caller="agent",reason="",scope="",limit=""} 2',
    'grantquota_decisions_total{outcome="refused",caller="agent",reason="exhausted",scope="grant",limit="1h"} 3',
    'grantquota_decisions_total{outcome="allowed",caller="person",reason="",scope="",limit=""} 1',
    'grantquota_decisions_total{outcome="refused",caller="agent",reason="paused",scope="grant",limit=""} 1',
  ]);
});

test('a shadow limit of 5 reports 7 of 12 calls', async () => {
  const { quotas, series } = setUp({ user: [{ limit: 5, per: '1h', shadow: true }] });
  for (let n = 0; n < 12; n++) await quotas.charge({ user: 'u1', person: true });
  expect(await series('shadow')).toEqual([
    'grantquota_shadow_refusals_total{caller="person",reason="exhausted",scope="user",limit="1h"} 7',
  ]);
});

test('100,000 refused one-off grants make one series and a few log lines', async () => {
  const logs = [];
  const monitor = createMonitor(pino({}, { write: (line) => logs.push(line) }));
  const { quotas, series } = setUp({ user: [{ limit: 4, per: '1h' }], unverified: { access: 'deny' } }, monitor);
  for (let n = 0; n < 100_000; n++) await quotas.charge({ tenant: `t${n}`, user: `u${n}`, agent: `a${n}` });
  expect(await series('decisions')).toEqual([expect.stringMatching(/ 100000$/)]);
  expect(logs).toHaveLength(21);
});

test('the settings store is down from its failure until it is back', async () => {
  const metrics = createMetrics();
  const { series } = setUp({ user: [{ limit: 4, per: '1h' }] }, metrics);
  metrics.onSettingsHealth(new Error('away'));
  expect(await series('settings')).toEqual(['grantquota_settings_up 0']);
  metrics.onSettingsHealth();
  expect(await series('settings')).toEqual(['grantquota_settings_up 1']);
});

const ANN = { user: 'ann', person: true };

test('a wait is counted by how it ended, and is no part of the time to decide', async () => {
  let clockMs = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => clockMs);
  onTestFinished(() => clock.mockRestore());
  const { quotas, series } = setUp({ user: [{ concurrent: 1 }] });
  const first = await quotas.hold(ANN);
  const abort = new AbortController();
  const [second, third] = [undefined, abort.signal].map((signal) => quotas.hold(ANN, { waitMs: 60_000, signal }));
  clockMs += 2000;
  abort.abort();
  await expect(third).rejects.toThrow('aborted');
  clockMs += 1000;
  await first.release();
  await second;
  expect([...(await series('wait_duration_seconds_sum')), ...(await series('decision_duration'))]).toEqual(
    expect.arrayContaining([
      'grantquota_wait_duration_seconds_sum{outcome="aborted"} 2',
      'grantquota_wait_duration_seconds_sum{outcome="allowed"} 3',
      'grantquota_decision_duration_seconds_sum 0',
      'grantquota_decision_duration_seconds_count 2',
    ]),
  );
});

test('spend never falls: a refund after a scrape comes off later spend', async () => {
  const { quotas, series } = setUp({ user: [{ limit: '$20', resets: 'monthly' }] });
  const hold = await quotas.hold(ANN, { cost: '$1' });
  await hold.finish();
  const dollars = () => series('spend_dollars');
  expect(await dollars()).toEqual(['grantquota_spend_dollars_total{caller="person"} 1']);
  hold.report({ microusd: 700_000 });
  expect(await dollars()).toEqual(['grantquota_spend_dollars_total{caller="person"} 1']);
  await quotas.charge(ANN, { cost: '$0.50' });
  expect(await dollars()).toEqual(['grantquota_spend_dollars_total{caller="person"} 1.2']);
  expect(await series('spend_units')).toEqual(['grantquota_spend_units_total{caller="person",unit="requests"} 2']);
});

test('the backlog is the age of unwritten use, also while its write fails', async () => {
  let time = 1_800_000_000_000;
  const now = () => time;
  const settings = memorySettings({ now });
  const { quotas, series } = setUp({ user: [{ limit: 4, per: '1h' }] }, createMetrics(), { settings, now });
  const write = vi.spyOn(settings.store, 'write').mockRejectedValue(new Error('away'));
  expect(await series('backlog')).toEqual(['grantquota_backlog_seconds 0']);
  await quotas.charge(ANN);
  time += 5000;
  expect(await series('backlog')).toEqual(['grantquota_backlog_seconds 5']);
  await expect(settings.flush()).rejects.toThrow('away');
  time += 5000;
  expect(await series('backlog')).toEqual(['grantquota_backlog_seconds 10']);
  write.mockRestore();
  await settings.flush();
  expect(await series('backlog')).toEqual(['grantquota_backlog_seconds 0']);
});

const known = new Map(
  createMonitor(pino({ enabled: false }))
    .registry.getMetricsAsArray()
    .map(({ name, labelNames }) => [name, labelNames]),
);

test('every alert rule uses only metrics and labels that exist', () => {
  const [{ rules }] = parse(read('deploy/alerts.yml')).groups;
  expect(rules).not.toEqual([]);
  for (const { alert, expr } of rules) {
    const selectors = [...expr.matchAll(/\b([a-z]+_\w+)(?:\{(.*?)\})?/g)];
    expect(selectors, alert).not.toEqual([]);
    for (const [, name, matchers = ''] of selectors) {
      expect(known.get(name), `${alert}: ${name}`).toEqual(expect.arrayContaining(matchers.match(/\w+(?==)/g) ?? []));
    }
  }
});

test('the manual lists exactly the metrics that exist', () => {
  expect(
    read('docs/production/monitoring.md')
      .match(/grantquota_\w+/g)
      .sort(),
  ).toEqual([...known.keys()].sort());
});
