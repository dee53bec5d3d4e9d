import { expect, onTestFinished, test } from 'vitest';
import { describeConfig } from '../../src/cli/check.ts';
import { describeUsage } from '../../src/cli/support/usage-table.ts';
import { parseConfig } from '../../src/config/load.ts';
import { createQuotas } from '../../src/index.ts';

const config = parseConfig(
  `upstream: http://127.0.0.1:3000
auth: { issuer: https://login.example.com/, audience: api, firstParty: [] }
policy:
  user: [{ limit: 100, per: 1m }, { limit: $25, resets: weekly }]
  service: [{ limit: $5000, resets: monthly }]
routes: [{ match: /search, cost: $0.005 }]
`,
  'grantquota.yaml',
);

test('check shows limits and costs in money as dollars', () => {
  const text = describeConfig(config);
  expect(text).toContain(`
  requests per 1m       100        20                80                 50
  money weekly (UTC)    $25        $5               $20             $12.50
`);
  expect(text).toContain('$5,000 monthly (UTC)');
  expect(text).toContain('1 requests, $0.005');
  expect(text).toContain('policy.user[1].limit: "$25"');
  expect(text).toContain('routes[0].cost.microusd: $0.005');
  expect(text).not.toMatch(/000000/);
});

test('usage shows what was spent to the millionth', async () => {
  const quotas = createQuotas({ policy: config.policy });
  onTestFinished(() => quotas.close());
  await quotas.charge({ user: 'ann', agent: 'bot' }, { cost: { microusd: 1_250_001 } });
  const text = describeUsage('user ann', await quotas.usage({ user: 'ann' })).join('\n');
  expect(text).toMatch(/money +\$25 +\$5 +\$1\.250001 +\$0 +\$1\.250001\n/);
  expect(text).toContain('$1.250001/$12.50');
  expect(text.match(/\w+_weekly/g)).toEqual(['money_weekly', 'money_weekly']);
});

test('usage shows what running calls hold, which explains why an agent with money left is refused', async () => {
  const quotas = createQuotas({ policy: config.policy });
  onTestFinished(() => quotas.close());
  await quotas.hold({ user: 'ann', agent: 'bot' }, { cost: { microusd: 500_000 }, upTo: { microusd: Infinity } });
  expect(describeUsage('user ann', await quotas.usage({ user: 'ann' })).join('\n')).toContain(
    '$0.50/$12.50 + $12 held by running calls',
  );
});
