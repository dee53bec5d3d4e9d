import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { CLIENTS, connectMcp, SERVERS, said, startMcpServer } from '../support/mcp.ts';
import { startJobs } from '../support/mcp-jobs.ts';

const eventually = (read) => expect.poll(read, { timeout: 10_000 });
const grant = { user: 'u1', agent: 'a1' };

describe.each(SERVERS.flatMap((sdk) => CLIENTS.map((kind) => [sdk, kind])))(
  'a %s server and a %s client',
  (sdk, kind) => {
    async function setUp(options = {}) {
      const quotas = createQuotas({ policy: { user: [{ concurrent: 10 }] } });
      onTestFinished(() => quotas.close());
      const signals: AbortSignal[] = [];
      const work = (...args) => {
        const { signal } = args.at(-1).mcpReq ?? args.at(-1);
        signals.push(signal);
        return new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
      };
      const server = await startMcpServer(sdk, (made) => {
        const caller = (auth) => ({ user: 'u1', agent: auth.token });
        guardMcp(made, { quotas, caller, tools: { free: { cost: 0 } }, ...options });
        made.registerTool('paid', {}, work);
        made.registerTool('free', {}, work);
        made.registerResource('notes', 'notes://all', {}, work);
        made.registerPrompt('draft', {}, work);
      });
      const used = async () => (await quotas.usage({ user: 'u1' })).limits[0].used;
      return { quotas, signals, server, used, connect: (agent) => connectMcp(kind, server.url, agent) };
    }

    test("a pause aborts the agent's tools, resources and prompts, and tells its client why", async () => {
      const { quotas, signals, used, connect } = await setUp();
      (await connect('a2')).call('paid').catch(() => {});
      await eventually(() => signals.length).toBe(1);
      const { call, client } = await connect('a1');
      const calls = [
        call('paid'),
        call('free'),
        client.readResource({ uri: 'notes://all' }),
        client.getPrompt({ name: 'draft' }),
      ];
      const outcomes = Promise.allSettled(calls);
      await eventually(() => signals.length).toBe(5);

      await quotas.pause(grant);
      const reason = { code: 403, message: expect.stringContaining('paused this agent'), data: { reason: 'paused' } };
      expect(await outcomes).toMatchObject(calls.map(() => ({ reason })));
      expect(signals.map(({ aborted }) => aborted)).toEqual([false, true, true, true, true]);
      expect(await used()).toBe(1);
    });

    test('a tool that ignores its signal keeps its slot, but not its client waiting', async () => {
      const { quotas, server, used, connect } = await setUp({ refusal: 'tool-result' });
      const { call } = await connect('a1');
      const result = call('slow');
      await eventually(() => server.calls).toEqual(['slow']);
      await quotas.pause(grant);
      expect(await result).toMatchObject({ isError: true, _meta: { 'grantquota/refusal': { reason: 'paused' } } });
      expect(await used()).toBe(1);
      server.finish();
      await eventually(used).toBe(0);
      await quotas.resume(grant);
      expect(await call('echo')).toMatchObject(said('echo ran'));
    });
  },
);

test('a pause aborts the signal of a v1 task, and cancels the task', async () => {
  const { connect, quotas, jobs, used } = await startJobs('guardMcp', 'v1 tasks');
  const { begin, client } = await connect();
  const id = await begin();
  await quotas.pause(grant);
  await eventually(used).toBe(0);
  expect(jobs[0].signal.aborted).toBe(true);
  await quotas.resume(grant);
  expect(await client.experimental.tasks.getTask(id)).toMatchObject({ status: 'cancelled' });
});

test("a policy that denies the agent's operator aborts its tool", async () => {
  const operator = { clients: ['a1'] };
  const policy = { user: [{ concurrent: 4 }], operators: { acme: operator } };
  const { connect, quotas, jobs } = await startJobs('guardMcp', 'v2 calls', { policy });
  const outcome = (await connect()).begin().catch((error) => error);
  await eventually(() => jobs.length).toBe(1);
  quotas.setPolicy({ ...policy, operators: { acme: { ...operator, access: 'deny' } } });
  expect([await outcome, jobs[0].signal.aborted]).toMatchObject([{ code: 403, data: { reason: 'denied' } }, true]);
});

test('a call that is paused before its tool starts pays nothing in a budget', async () => {
  const quotas = createQuotas({ policy: { user: [{ limit: 10, resets: 'monthly' }] } });
  onTestFinished(() => quotas.close());
  const { hold } = internalsOf(quotas);
  internalsOf(quotas).hold = async (...args) => {
    const held = await hold(...args);
    await Promise.all([new Promise((resolve) => quotas.onPause(grant, resolve)), quotas.pause(grant)]);
    return held;
  };
  const server = await startMcpServer('v2', (made) => {
    guardMcp(made, { quotas, caller: () => grant }).registerTool('paid', {}, () => said('done'));
  });
  const { call } = await connectMcp('v2-auto', server.url, 'a1');
  await expect(call('paid')).rejects.toMatchObject({ code: 403 });
  expect((await quotas.usage({ user: 'u1' })).limits[0].used).toBe(0);
});
