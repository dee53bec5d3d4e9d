import { describe, expect, onTestFinished, test } from 'vitest';
import { reportCost, withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/index.ts';
import { llmCost } from '../../src/llm/index.ts';
import { guardMcp, reportCost as reportToolCost } from '../../src/mcp/index.ts';
import { CLIENTS, connectMcp, SERVERS, said, startMcpServer } from '../support/mcp.ts';
import { USAGE } from '../support/metered.ts';

const TOKENS = { limit: 10_000, unit: 'tokens', resets: 'monthly' };
const MONEY = { limit: '$20', resets: 'monthly' };

const caller = () => ({ user: 'u', agent: 'a' });
const cost = () => llmCost({ model: 'house', usage: USAGE }, { prices: { house: { input: '$2', output: '$10' } } });

describe.each([
  ['tokens', [TOKENS], [150]],
  ['money', [MONEY], [700]],
  ['both', [TOKENS, MONEY], [150, 700]],
])('under a policy that counts %s', (_, user, bill) => {
  function setUp() {
    const quotas = createQuotas({ policy: { user } });
    onTestFinished(() => quotas.close());
    return { quotas, used: async () => (await quotas.usage({ user: 'u' })).limits.map((limit) => limit.used) };
  }

  test('middleware takes the result of llmCost as a report', async () => {
    const { quotas, used } = setUp();
    const handle = withQuotas({ quotas, caller }, (request) => {
      reportCost(request, cost());
      return new Response('done');
    });
    await (await handle(new Request('http://localhost/'))).text();
    await expect.poll(used).toEqual(bill);
  });

  test('so does an MCP tool', async () => {
    const { quotas, used } = setUp();
    const server = await startMcpServer(SERVERS[0], (made) => {
      guardMcp(made, { quotas, caller });
      made.registerTool('ask', {}, () => {
        reportToolCost(cost());
        return said('done');
      });
    });
    await (await connectMcp(CLIENTS[0], server.url, 'a')).call('ask');
    await expect.poll(used).toEqual(bill);
  });
});
