import { expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases } from '../settings/databases.ts';
import { onMemoryAndRedis, START } from '../support/stores.ts';

const daily = (limit) => [{ limit, resets: 'daily' }];
const MIDNIGHT = START + 12 * 3_600_000;
const policy = {
  user: daily(10_000),
  operators: { bots: { clients: ['bot'], limits: [{ limit: 100, per: '1m' }] } },
  unverified: { limits: daily(1000) },
  tenant: { limits: daily(200), overrides: { idle: { limits: daily(5) } } },
  service: daily(5000),
};
const brief = (pools) => pools.map(({ scope, owner, used, limit }) => `${scope} ${owner} ${used}/${limit}`);
const { sqlite } = databases();

onMemoryAndRedis((open) => {
  test('a process that has had no calls sees the use of the others, fullest first', async () => {
    const { quotas, join, clock } = open(policy);
    await quotas.charge({ user: 'u', tenant: 'acme', agent: 'bot' }, { cost: 60 });
    await join().charge({ user: 'v', tenant: 'acme', person: true }, { cost: 30 });
    await join().charge({ user: 'w', agent: 'stranger' }, { cost: 100 });
    const pools = await join().pools();
    expect(brief(pools)).toEqual([
      'operator bots 60/100',
      'tenant acme 90/200',
      'operator undefined 100/1000',
      'service undefined 190/5000',
      'tenant idle 0/5',
    ]);
    expect(pools[0]).toMatchObject({ name: '1m', unit: 'requests', shadow: false, resetsAt: START + 60_000 });
    expect(pools[1]).toMatchObject({ person: 30, agents: 60, resetsAt: MIDNIGHT });
    expect(brief(await quotas.pools({ tenant: 'acme' }))).toEqual(['tenant acme 90/200']);

    clock.now += 60_000;
    expect((await quotas.pools()).find(({ owner }) => owner === 'bots')).toMatchObject({
      used: 0,
      resetsAt: undefined,
    });
  });
});

test('sizes follow overrides and top-ups', async () => {
  const quotas = createQuotas({ policy, now: () => START });
  await quotas.override({ operator: 'bots' }, { limits: [{ limit: 7, per: '1m' }] });
  await quotas.topUp({ tenant: 'quiet' }, { requests: 50 });
  expect(brief(await quotas.pools())).toEqual(expect.arrayContaining(['operator bots 0/7', 'tenant quiet 0/250']));
});

test('of many tenants, only the busiest are read', async () => {
  const now = () => START;
  const counters = memoryCounters({ now });
  const quotas = createQuotas({ policy: { user: daily(9000), tenant: { limits: daily(9000) } }, counters, now });
  for (let i = 1; i <= 1000; i++) await quotas.charge({ user: 'u', tenant: `t${i}`, person: true }, { cost: i });
  const read = vi.spyOn(counters, 'read');
  expect(brief(await quotas.pools())[0]).toBe('tenant t1000 1000/9000');
  expect(read.mock.calls.flat(2)).toHaveLength(100);
});

test('a process that does not charge reads the embedded counters that another has saved', async () => {
  const url = await sqlite.create();
  const now = () => START;
  const open = async () => createQuotas({ policy, settings: await sqlSettings({ url, now }), now });
  const server = await open();
  await server.charge({ user: 'u', tenant: 'acme', agent: 'bot' }, { cost: 60 });
  await server.close();
  const reader = await open();
  onTestFinished(() => reader.close());
  expect(brief(await reader.pools()).slice(0, 3)).toEqual([
    'operator bots 60/100',
    'tenant acme 60/200',
    'service undefined 60/5000',
  ]);
});

test('a misspelt or empty tenant is refused, and never taken for all tenants', async () => {
  const quotas = createQuotas({ policy });
  await expect(quotas.pools({ tenant: '' })).rejects.toThrow('pools.tenant');
  await expect(quotas.pools({ tennant: 'acme' })).rejects.toThrow('did you mean tenant?');
});
