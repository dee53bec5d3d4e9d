import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { createMonitor } from '../../src/gateway/monitor.ts';
import { createQuotas } from '../../src/index.ts';
import { createMetrics } from '../../src/monitoring/index.ts';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

function setUp(policy, metrics = createMetrics()) {
  const quotas = createQuotas({ policy });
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
