import { once } from 'node:events';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { context, metrics, propagation, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import express from 'express';
import { afterAll, afterEach, expect, onTestFinished, test } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { meteredFetch } from '../../src/llm/index.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { instrument } from '../../src/monitoring/otel.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { said } from '../support/mcp.ts';
import { agent, onMemoryAndRedis, openInMemory, person } from '../support/stores.ts';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const tracer = trace.getTracer('test');

afterEach(() => {
  exporter.reset();
  metrics.disable();
});

afterAll(() => {
  for (const api of [trace, context, propagation]) api.disable();
});

const inSpan = (name, work) => tracer.startActiveSpan(name, (span) => work().finally(() => span.end()));

const unprefixed = (attributes) =>
  Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name.replace(/^grantquota\./, ''), value]));

const span = (name) => unprefixed(exporter.getFinishedSpans().find((found) => found.name === name).attributes);

/** Registers a meter provider, and gives a function that reads a metric's points. */
function registerMeters() {
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  return async (name) =>
    (await reader.collect()).resourceMetrics.scopeMetrics
      .flatMap((scope) => scope.metrics.filter(({ descriptor }) => descriptor.name === `grantquota.${name}`))
      .flatMap(({ dataPoints }) => dataPoints.map(({ attributes, value }) => ({ ...unprefixed(attributes), value })));
}

const ONE = { user: [{ limit: 1, per: '1h', name: 'hourly' }] };
const ALLOWED = { allowed: true, caller: 'person' };
const REFUSAL = { caller: 'person', reason: 'exhausted', scope: 'user', limit: 'hourly' };
const REFUSED = { ...REFUSAL, allowed: false, shadow: false, retry_after_ms: expect.any(Number) };

onMemoryAndRedis((open) => {
  test('each of many calls at once has its decision on its own span', async () => {
    const { quotas } = open(ONE);
    instrument(quotas, { ids: true });
    const users = Array.from({ length: 30 }, (_, n) => `u${n % 10}`);
    const decisions = await Promise.all(users.map((user, n) => inSpan(`${n}`, () => quotas.charge(person(user)))));
    expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(10);
    for (const [n, { allowed }] of decisions.entries())
      expect(span(`${n}`)).toEqual({ ...(allowed ? ALLOWED : REFUSED), user: users[n] });
  });

  test('a call that waited has its wait on its own span, and not on that of the call that freed its slot', async () => {
    const read = registerMeters();
    const { quotas } = open({ user: [{ concurrent: 1 }] });
    instrument(quotas);
    const first = await quotas.hold(person());
    const waiting = ['a', 'b'].map((name) =>
      inSpan(name, async () => (await quotas.hold(person(), { waitMs: 60_000 })).release()),
    );
    // Its refusal comes after theirs, so both are waiting by then.
    await inSpan('impatient', () => quotas.hold(person()));
    await inSpan('release', () => first.release());
    await Promise.all(waiting);
    for (const name of ['a', 'b']) expect(span(name)).toEqual({ ...ALLOWED, waited_ms: expect.any(Number) });
    expect(span('impatient')).not.toHaveProperty('waited_ms');
    expect(span('release')).toEqual({});
    expect(await read('wait.duration')).toMatchObject([{ outcome: 'allowed', value: { count: 2 } }]);
    expect(await read('decision.duration')).toMatchObject([{ value: { count: 4 } }]);
  });

  test('spend is what reports say, however each call ends', async () => {
    const read = registerMeters();
    const { quotas } = open({
      user: [
        { limit: '$100', resets: 'monthly' },
        { limit: 1e6, unit: 'tokens', per: '1d' },
      ],
    });
    instrument(quotas);
    const cost = { microusd: 1_000_000, tokens: 1000 };
    const trueCost = { microusd: 250_000, tokens: 7 };
    const hold = (via = {}) => internalsOf(quotas).hold(agent('a'), { cost }, via);
    const endings = [
      (held) => held.settle(trueCost),
      (held) => held.release(),
      (held) => held.refund(),
      (held) => held.refundUnserved(),
      (held) => held.revise({ tokens: 5000 }).then(() => held.settle(trueCost)),
      async (held) => [await held.finish(), held.report(trueCost), held.report({ tokens: 3000 })],
      async (held) => [await held.finish(), await held.refund()],
      async (held) => [await held.finish(), await quotas.settle(await held.detach(1000), trueCost)],
      (held) => held.detach(1000).then((id) => Promise.all([quotas.settle(id, trueCost), quotas.settle(id, trueCost)])),
      async (held) => [await held.suspend('round'), await (await hold({ resumes: 'round' })).settle(trueCost)],
    ];
    for (const end of endings) await end(await hold());
    await quotas.charge(agent('a'), { cost: '$0.01' });
    expect(await quotas.charge(agent('a'), { cost: '$500' })).toMatchObject({ allowed: false });

    const [{ units }] = await quotas.report({ by: 'user' });
    expect(units.microusd).toBe(2_510_000);
    expect(await read('spend.dollars')).toEqual([{ caller: 'agent', value: 2.51 }]);
    expect(await read('spend.units')).toEqual(
      ['requests', 'tokens'].map((unit) => ({ caller: 'agent', unit, value: units[unit] })),
    );
  });
});

test('metrics begin once the SDK is registered, add up all quotas, name nobody, and end at stop', async () => {
  const [one, other] = [openInMemory(ONE).quotas, openInMemory(ONE).quotas];
  const stop = instrument(one, { ids: true });
  await one.charge(person('early'));
  const read = registerMeters();
  instrument(other);
  for (const quotas of [one, one, other]) await quotas.charge({ ...person(), tenant: 't' });
  stop();
  await inSpan('stopped', () => one.charge(person('late')));
  expect(await read('decisions')).toEqual([
    { ...ALLOWED, value: 2 },
    { ...REFUSAL, allowed: false, shadow: false, value: 1 },
  ]);
  expect(await read('spend.units')).toEqual([{ caller: 'person', unit: 'requests', value: 2 }]);
  expect(span('stopped')).toEqual({});
});

test('a span shows a shadow refusal, and of several decisions only the latest', async () => {
  const { quotas } = openInMemory({ ...ONE, shadow: true });
  instrument(quotas);
  await quotas.charge(person());
  await inSpan('shadow', () => quotas.charge(person()));
  await inSpan('two', () => quotas.charge(person()).then(() => quotas.charge(person('other'))));
  expect(span('shadow')).toEqual({ ...REFUSED, allowed: true, shadow: true });
  expect(span('two')).toEqual({ ...ALLOWED, shadow: false, reason: '', scope: '', limit: '', retry_after_ms: 0 });
});

/** Each gives a function that makes one call, whose decision belongs on the span of that name. */
const WAYS_IN = {
  async middleware(quotas) {
    const server = express()
      .use(
        (request, response, next) =>
          void inSpan(request.query.name, () => Promise.all([once(response, 'finish'), next()])),
      )
      .use(quotaMiddleware({ quotas, caller: () => person() }))
      .use((_request, response) => response.end())
      .listen(0, '127.0.0.1');
    onTestFinished(() => void server.close());
    await once(server, 'listening');
    return (name) => fetch(`http://127.0.0.1:${server.address().port}/?name=${name}`);
  },
  async guardMcp(quotas) {
    const server = guardMcp(new McpServer({ name: 'notes', version: '1' }), { quotas, caller: () => person() });
    server.registerTool('read', {}, () => said('read'));
    const [client, [near, far]] = [new Client({ name: 'reader', version: '1' }), InMemoryTransport.createLinkedPair()];
    await Promise.all([server.connect(far), client.connect(near)]);
    return (name) => inSpan(name, () => client.callTool({ name: 'read' }).catch(() => {}));
  },
  async meteredFetch(quotas) {
    const reply = async () => Response.json({ usage: { prompt_tokens: 1, completion_tokens: 1 } });
    const metered = meteredFetch({ quotas, caller: person(), fetch: reply });
    const init = {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ model: 'gpt-4o', messages: [{ role: 'user', content: 'Hi' }] }),
    };
    return (name) => inSpan(name, async () => (await metered('http://127.0.0.1/v1/chat/completions', init)).text());
  },
};

onMemoryAndRedis((open) => {
  test.each(Object.keys(WAYS_IN))('calls at once through %s each have a decision on their span', async (way) => {
    const { quotas } = open(ONE);
    instrument(quotas);
    const call = await WAYS_IN[way](quotas);
    const names = ['a', 'b', 'c'];
    await Promise.all(names.map(call));
    await expect.poll(() => exporter.getFinishedSpans()).toHaveLength(3);
    expect(names.map(span).sort((a, b) => b.allowed - a.allowed)).toEqual([ALLOWED, REFUSED, REFUSED]);
  });
});

test('bad arguments are named', async () => {
  const { quotas } = openInMemory(ONE);
  expect(() => instrument({ quotas })).toThrow(/quotas.*createQuotas/);
  expect(() => instrument(quotas, { ids: 'yes' })).toThrow(/ids.*must be true or false/);
  expect(() => instrument(quotas, { id: true })).toThrow(/did you mean "?ids/);
});
