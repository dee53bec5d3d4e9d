// An MCP server over stdio, in which the agent has 50 requests a minute and 10,000 tokens a day.
// Give a host this command: node examples/mcp-server.js
import { McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { createQuotas } from 'grantquota';
import { guardMcp, reportCost } from 'grantquota/mcp';
import { z } from 'zod';

const notes = ['Water the ferns on Friday.', 'The spare key is with Sam.', 'Ferns like shade.'];

const quotas = createQuotas({
  policy: {
    user: [
      { limit: 100, per: '1m' },
      { limit: 20_000, per: '1d', unit: 'tokens' },
    ],
    agentShare: '50%',
  },
});

serveStdio(() => {
  const server = guardMcp(new McpServer({ name: 'notes', version: '1.0.0' }), {
    quotas,
    // Over stdio there is one caller. Over HTTP, read it from the argument, which is the SDK's auth info.
    caller: () => ({ user: 'local', agent: 'host' }),
    tools: { search: { cost: { requests: 10, tokens: 500 } } },
    refusal: 'tool-result',
    statusTool: 'quota_status',
  });

  server.registerTool(
    'search',
    { description: 'Finds the notes that contain a word.', inputSchema: z.object({ word: z.string() }) },
    ({ word }) => {
      const text = notes.filter((note) => note.toLowerCase().includes(word.toLowerCase())).join('\n');
      reportCost({ tokens: Math.ceil(text.length / 4) });
      return { content: [{ type: 'text', text }] };
    },
  );
  return server;
});
