import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { expect, test } from 'vitest';
import { CLIENTS, mcpClient } from '../support/mcp.ts';

test.each(CLIENTS)(
  'the example serves a %s client over stdio until its share is spent',
  async (kind) => {
    const { client, call } = mcpClient(kind);
    await client.connect(new StdioClientTransport({ command: process.execPath, args: ['examples/mcp-server.js'] }));
    const search = () => client.callTool({ name: 'search', arguments: { word: 'key' } });
    for (let count = 0; count < 5; count++) expect((await search()).content[0].text).toBe('The spare key is with Sam.');
    expect(await search()).toMatchObject({
      isError: true,
      content: [{ text: expect.stringMatching(/Retry in \d+ sec/) }],
    });
    expect((await call('quota_status')).structuredContent.limits).toMatchObject([
      { unit: 'requests', remaining: 0 },
      { unit: 'tokens', spent: 35, remaining: 9965 },
    ]);
  },
  20_000,
);
