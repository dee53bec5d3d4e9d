import { expect, onTestFinished, test } from 'vitest';
import { reportCost, withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/index.ts';
import { guardMcp, reportCost as reportToolCost } from '../../src/mcp/index.ts';
import { connectMcp, startMcpServer } from '../support/mcp.ts';

const caller = () => ({ user: 'u', person: true });

function setUp() {
  const quotas = createQuotas({ policy: { user: [{ limit: 10_000, unit: 'tokens', per: '1h' }] } });
  onTestFinished(() => quotas.close());
  return { quotas, used: async () => (await quotas.usage({ user: 'u' })).limits[0].used };
}

const REPORTS = [
  [{ tokens: 5000, usd: 0.02 }, 'microusd: 10000'],
  [{ requests: 1.5, tokens: 5000 }, 'cost.requests must be a whole number'],
];

test.each(REPORTS)('in middleware, the report %j throws, and its tokens count', async (cost, message) => {
  const { quotas, used } = setUp();
  const handler = withQuotas({ quotas, caller }, (request) => {
    reportCost(request, cost);
    return new Response();
  });
  await expect(handler(new Request('https://app.example'))).rejects.toThrow(message);
  await expect.poll(used).toBe(5000);
});

test.each(REPORTS)('in an MCP tool, the report %j throws, and its tokens count', async (cost, message) => {
  const { quotas, used } = setUp();
  const { url } = await startMcpServer('v2', (server) =>
    guardMcp(server, { quotas, caller }).registerTool('report', {}, () => reportToolCost(cost)),
  );
  const result = await (await connectMcp('v2', url)).call('report');
  expect(result).toMatchObject({ isError: true, content: [{ text: expect.stringContaining(message) }] });
  expect(await used()).toBe(5000);
});
