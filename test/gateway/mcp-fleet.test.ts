import { expect, test } from 'vitest';
import { startSite } from '../support/gateway.ts';
import { said } from '../support/mcp.ts';
import { connectJobs, startJobServer } from '../support/mcp-jobs.ts';
import { newPrefix, onRedisAndPostgres } from '../support/shared-stores.ts';

onRedisAndPostgres((store) => {
  test('a task keeps its slot at every gateway, and gives it up though its client polls at another', async () => {
    const server = await startJobServer('v2 tasks');
    const counters = { url: store.url, prefix: newPrefix(), timeout: '20s' };
    const config = {
      upstream: server.origin,
      policy: { user: [{ concurrent: 2 }] },
      counters,
      mcp: {},
      timeouts: { wait: '0s' },
    };
    const first = await startSite(config);
    const second = await startSite({ ...config, auth: first.issuer.auth });
    const connect = ({ gateway }) => connectJobs('v2 tasks', gateway.url, first.authorization);
    const [atFirst, atSecond] = [await connect(first), await connect(second)];

    const id = await atFirst.begin();
    await expect(atSecond.begin()).rejects.toThrow('Retry in 1 second');
    await server.jobs[0].finish();
    expect(await atSecond.result(id)).toMatchObject(said('done'));
    await expect.poll(() => atSecond.begin(), { timeout: 10_000, interval: 250 }).toEqual(expect.any(String));
  });
});
