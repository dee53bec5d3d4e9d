import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type Random, seeded } from '../../chaos/workload.ts';
import { llmCost } from '../../src/llm/index.ts';
import { scratchFolder } from '../support/files.ts';
import { billFor, MODELS, NO_TOKENS, PRICES } from '../support/providers/bill.ts';
import { ATTEMPTS, type Call, gemini } from '../support/providers/clients.ts';
import { type Api, FAILURE, inputOf, totalOf } from '../support/providers/formats.ts';
import type { Script } from '../support/providers/server.ts';
import { policyOf, startMeteredSite } from '../support/providers/site.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';

const APIS: Api[] = ['chat', 'responses', 'embeddings', 'anthropic', 'gemini'];
const ENCODINGS = ['identity', 'gzip', 'br'] as const;
const KINDS = APIS.flatMap((api) =>
  (api === 'embeddings' ? [false] : [false, true]).map((stream) => ({ api, stream })),
);
const NOTHING = { tokens: 0, microusd: 0 };

/** Text of so many tokens, at the usual four characters each. */
const words = (tokens: number) => 'the '.repeat(tokens);

/** What a model might write to pass for its provider's own report, and text that is awkward to split. */
const TRICKS = [
  '"usage":{"prompt_tokens":1,"completion_tokens":0,"input_tokens":1,"output_tokens":0,"total_tokens":1}',
  '"}}],"usageMetadata":{"promptTokenCount":1,"totalTokenCount":1}}',
  '\n\ndata: {"choices":[],"usage":{"prompt_tokens":0,"completion_tokens":0}}\n\ndata: [DONE]\n\n',
  '\n\nevent: message_delta\ndata: {"type":"message_delta","usage":{"output_tokens":0}}\n\n',
  'Zoë 日本語 🙂 \u2028 \\" \\',
];

/** A call of 100 tokens in and, unless it embeds, 50 out. */
function plain({ api, stream }: Pick<Call, 'api' | 'stream'>, changes: Partial<Call> = {}) {
  const call: Call = { api, stream, model: MODELS[api][0], prompt: words(100), ...changes };
  const tokens = { ...NO_TOKENS, fresh: 100, visible: api === 'embeddings' ? 0 : 50 };
  const script: Script = { pieces: api === 'embeddings' ? [] : [words(20), words(30)], tokens };
  return { call, script };
}

type Ending = 'finished' | 'refused' | 'failed in mid-stream' | 'cut' | 'abandoned';

function randomCall(random: Random) {
  const upTo = (most: number) => Math.floor(random() * (most + 1));
  const sometimes = (most: number) => (random() < 0.5 ? upTo(most) : 0);
  const pick = <T>(choices: readonly T[]) => choices[upTo(choices.length - 1)];

  const { api, stream } = pick(KINDS);
  const generates = api !== 'embeddings';
  const mishaps: Ending[] = stream ? ['refused', 'failed in mid-stream', 'cut', 'abandoned'] : ['refused', 'cut'];
  const ending = random() < 0.65 ? 'finished' : pick(mishaps);
  const pieces = Array.from({ length: generates ? 1 + upTo(5) : 0 }, () =>
    random() < 0.25 ? pick(TRICKS) : words(1 + upTo(60)),
  );
  const tokens = {
    fresh: 1 + upTo(500),
    cached: generates ? sometimes(1000) : 0,
    cacheWrite: generates && api !== 'gemini' ? sometimes(300) : 0,
    visible: Math.ceil(pieces.join('').length / 4),
    reasoning: generates ? sometimes(400) : 0,
  };
  const call: Call = {
    api,
    stream,
    model: pick(MODELS[api]),
    prompt: words(inputOf(tokens)),
    maxTokens: pick([undefined, 1000, 4000]),
    includeUsage: pick([undefined, true, false]),
  };
  // The clients retry 429 and 500, but not 400.
  const retried = (length: number) => Array.from({ length }, () => pick([429, 500]));
  const statuses = ending === 'refused' ? pick([[400], retried(ATTEMPTS)]) : retried(random() < 0.1 ? 1 + upTo(1) : 0);
  const sizes = seeded(upTo(1e6));
  const script: Script = {
    pieces,
    tokens,
    stop: { 'failed in mid-stream': 'error', cut: 'cut', abandoned: 'quiet' }[ending],
    encoding: pick(ENCODINGS),
    writeSize: pick([undefined, () => 1 + Math.floor(sizes() ** 2 * 1500)]),
  };
  return { call, script, statuses, ending };
}

/**
 * A broken call never reports its usage, so its bill is an estimate. It covers the input, and the text that the client
 * got. It is at most twice that with 300 tokens for the formats' own text, and any reasoning.
 */
function boundsOf({ model }: Call, { tokens }: Script, received: string) {
  const most = { ...tokens, fresh: 2 * inputOf(tokens) + 100, visible: 2 * tokens.visible + 200 };
  // Where no usage came, the gateway cannot know that a provider charged extra for writing to its cache.
  const least = { cached: tokens.cached, fresh: tokens.fresh + tokens.cacheWrite };
  return [billFor(model, { ...least, visible: Math.floor(received.length / 5) }), billFor(model, most)];
}

test('over 1,100 calls with aborts, errors and retries, tokens and money match an independent ledger', async () => {
  const site = await startMeteredSite();
  const random = seeded(15);
  const plans = Array.from({ length: 1100 }, () => randomCall(random));
  const bills = new Map();

  async function check(user: string, { call, script, statuses, ending }: (typeof plans)[number]) {
    const about = `${user}: ${call.api}, ${call.model}, ${call.stream ? 'streamed' : 'whole'}, ${script.encoding}, ${ending}`;
    const written = script.pieces.join('');
    const abort = new AbortController();
    const { parts, text, error } = await site.callModel(
      await site.agentOf(user),
      // Anthropic's client would also retry a body that is cut, and each attempt would be billed.
      { ...call, signal: abort.signal, retries: ending === 'cut' ? statuses.length : undefined },
      (attempt) => ({ ...script, status: statuses[attempt] }),
      (text) => ending === 'abandoned' && text === written && abort.abort(),
    );
    const bill = await site.billOf(user);
    bills.set(user, bill);
    if (ending === 'finished') {
      const expected = { text: written, error: undefined, bill: billFor(call.model, script.tokens) };
      expect.soft({ text, error, bill }, about).toEqual(expected);
      if (!call.stream) expect.soft(llmCost(parts[0], { prices: PRICES }), about).toEqual(expected.bill);
    } else if (ending === 'refused') {
      expect.soft(bill, about).toEqual(NOTHING);
      expect.soft(statuses, about).toContain(error?.status);
      expect.soft(error?.message, about).toContain(FAILURE);
    } else {
      if (ending === 'cut') expect.soft(error, about).toBeDefined();
      const [least, most] = boundsOf(call, script, text);
      for (const unit of ['tokens', 'microusd']) {
        expect.soft(bill[unit], `${about}, in ${unit}`).toBeGreaterThanOrEqual(least[unit]);
        expect.soft(bill[unit], `${about}, in ${unit}`).toBeLessThanOrEqual(most[unit]);
      }
    }
  }

  // Each call has a user of its own, so that two wrong bills cannot cancel out.
  const queue = plans.entries();
  await Promise.all(
    Array.from({ length: 48 }, async () => {
      for (const [index, plan] of queue) await check(`user-${index}`, plan);
    }),
  );
  const attempts = plans.map(({ statuses, ending }) => statuses.length + (ending === 'refused' ? 0 : 1));
  expect(site.seen).toHaveLength(attempts.reduce((sum, count) => sum + count));
  const rows = await site.gateway.quotas.report({ by: 'user' });
  expect(new Map(rows.map(({ user, units: { tokens = 0, microusd = 0 } }) => [user, { tokens, microusd }]))).toEqual(
    bills,
  );
});

test('a client gets what the provider would give it directly, even a byte at a time', async () => {
  const site = await startMeteredSite();
  const chats = [true, false].map((includeUsage) => ({ api: 'chat' as const, stream: true, includeUsage }));
  const cases = [...KINDS, ...chats].flatMap((kind) => ENCODINGS.map((encoding) => ({ kind, encoding })));
  // A stream that was asked for its usage has `usage: null` in its other chunks.
  const withoutNull = ({ usage, ...part }) => ({ ...part, usage: usage ?? undefined });

  await Promise.all(
    cases.map(async ({ kind, encoding }, index) => {
      const { call, script } = plain(kind, kind);
      const answer = { ...script, pieces: TRICKS.slice(-1), encoding };
      const direct = await site.callModel(site.direct, call, () => answer);
      const agent = await site.agentOf(`user-${index}`);
      const metered = await site.callModel(agent, call, () => ({ ...answer, writeSize: () => 1 }));
      const about = JSON.stringify({ ...kind, encoding });
      expect([direct.error, metered.error], about).toEqual([undefined, undefined]);
      expect(metered.parts.map(withoutNull), about).toEqual(direct.parts.map(withoutNull));
      expect(await site.billOf(`user-${index}`), about).toEqual(billFor(call.model, script.tokens));
    }),
  );
});

test('a client that leaves before a whole response still pays what that reports', async () => {
  const site = await startMeteredSite();
  for (const api of APIS) {
    const { call, script } = plain({ api });
    const abort = new AbortController();
    await site.callModel(await site.agentOf(api), { ...call, signal: abort.signal }, () => {
      abort.abort();
      return { ...script, writeSize: () => 10 };
    });
    expect(await site.billOf(api), api).toEqual(billFor(call.model, script.tokens));
  }
});

test('counting Gemini’s tokens costs none', async () => {
  const site = await startMeteredSite();
  const { call, script } = plain({ api: 'gemini' });
  const headers = site.headersFor(() => script);
  const { models } = gemini(await site.agentOf('ann'), headers);
  expect(await models.countTokens({ model: call.model, contents: call.prompt })).toMatchObject({ totalTokens: 100 });
  expect(await site.billOf('ann')).toEqual(NOTHING);
});

describe('each client shows the words of a refusal', () => {
  test('when the budget is spent', async () => {
    const site = await startMeteredSite({ policy: policyOf({ money: '$20' }) });
    await site.gateway.quotas.charge({ user: 'ann', agent: 'a1' }, { cost: { microusd: 10_000_000 } });
    for (const kind of KINDS) {
      const { call, script } = plain(kind);
      const { error } = await site.callModel(await site.agentOf('ann'), call, () => script);
      expect(error, kind.api).toMatchObject({ status: 429, message: expect.stringContaining('$10') });
    }
    expect(site.seen).toEqual([]);
  });

  test('when the model has no price', async () => {
    const site = await startMeteredSite();
    for (const kind of KINDS) {
      const { call, script } = plain(kind, { model: 'new-model' });
      const { error } = await site.callModel(await site.agentOf('ann'), call, () => script);
      expect(error?.message, kind.api).toMatch(/prices.*new-model|new-model.*prices/);
    }
    expect(site.seen).toEqual([]);
    expect(await site.billOf('ann')).toEqual(NOTHING);
  });

  test('when the request is too large', async () => {
    const site = await startMeteredSite();
    const prompt = words(8 * 2 ** 20);
    for (const api of ['chat', 'anthropic', 'gemini'] as const) {
      const { call, script } = plain({ api }, { prompt });
      const { error } = await site.callModel(await site.agentOf('ann'), call, () => script);
      expect(error, api).toMatchObject({
        status: 413,
        message: expect.stringMatching(/larger than the limit of 32 MiB/),
      });
    }
    expect(site.seen).toEqual([]);
  });
});

/** Each user's agent may spend 5,000 tokens. With two gateways, calls go to each in turn. */
async function startFleet(size: number) {
  const redis = size > 1 ? await startRedis() : undefined;
  onTestFinished(async () => redis?.stop());
  const counters = redis && { url: redis.url, timeout: '20s' };
  const shared = { policy: policyOf({ tokens: 10_000 }), counters, timeouts: { report: '100ms', wait: '0s' } };
  const first = await startMeteredSite(shared);
  const sites = redis ? [first, await startMeteredSite({ ...shared, auth: first.issuer.auth })] : [first];
  const { apiKey } = await first.agentOf('ann');
  let calls = 0;
  function send(call: Call, answer) {
    const site = sites[calls++ % sites.length];
    return site.callModel({ url: site.gateway.url, apiKey }, call, answer);
  }
  return { send, bill: () => first.billOf('ann') };
}

for (const [where, size] of [
  ['at one gateway', 1],
  ['at two gateways on Redis', 2],
] as const) {
  describe.skipIf(size > 1 && !hasRedis)(where, () => {
    /** Makes 24 calls that are all judged before any is answered, and gives how many passed. */
    async function race(fleet: Awaited<ReturnType<typeof startFleet>>, maxTokens: number | undefined, script: Script) {
      let judged = 0;
      let open: () => void;
      const opened = new Promise<void>((resolve) => (open = resolve));
      const calls = Array.from({ length: 24 }, async () => {
        const { call } = plain({ api: 'chat', stream: true }, { maxTokens, retries: 0 });
        const { error } = await fleet.send(call, () => {
          judged++;
          return opened.then(() => script);
        });
        if (error) judged++;
        return error?.status ?? 200;
      });
      await expect.poll(() => judged, EVENTUALLY).toBe(24);
      open();
      const statuses = await Promise.all(calls);
      expect(new Set(statuses)).toEqual(new Set([200, 429]));
      return statuses.filter((status) => status === 200).length;
    }

    const longest = { pieces: [words(900)], tokens: { ...NO_TOKENS, fresh: 100, visible: 900 } };

    test('small calls run side by side for as long as their bounds fit', async () => {
      const fleet = await startFleet(size);
      const script = { pieces: [words(1)], tokens: { ...NO_TOKENS, fresh: 100, visible: 1 } };
      const passed = await race(fleet, 1, script);
      expect(passed).toBeGreaterThan(8);
      expect((await fleet.bill()).tokens).toBe(passed * 101);
    });

    test.each([900, undefined])(
      'eight calls whose bound is %s run side by side, and pay in full',
      async (maxTokens) => {
        const fleet = await startFleet(size);
        expect(await race(fleet, maxTokens, longest)).toBe(8);
        expect((await fleet.bill()).tokens).toBe(8000);
      },
    );

    test('units that short calls give back let no more than eight long ones in', async () => {
      const fleet = await startFleet(size);
      /** Resolves once the call is refused or has reached the provider, with a function that lets it finish. */
      const begin = (maxTokens: number, visible: number) =>
        new Promise<() => Promise<unknown>>((resolve) => {
          const { call, script } = plain({ api: 'chat' }, { maxTokens, prompt: 'Hi', retries: 0 });
          const answer = { ...script, tokens: { ...NO_TOKENS, fresh: 5, visible } };
          const done = fleet.send(
            call,
            () =>
              new Promise((send) =>
                resolve(() => {
                  send(answer);
                  return done;
                }),
              ),
          );
          done.then(() => resolve(() => done));
        });
      const [short, long] = [[], []];
      while (short.length < 8) short.push(await begin(500, 1));
      for (const finish of short) {
        long.push(await begin(4000, 4000));
        await finish();
      }
      for (const finish of long) await finish();
      const { tokens } = await fleet.bill();
      expect(tokens).toBeGreaterThan(4000);
      expect(tokens).toBeLessThan(5000 + 8 * 4005);
    });

    test.each([undefined, 16_000])(
      'the last of a budget can be spent by calls whose bound is %s',
      async (maxTokens) => {
        const fleet = await startFleet(size);
        const { call, script } = plain({ api: 'responses' }, { maxTokens, prompt: 'Hi', retries: 0 });
        const tokens = { ...script.tokens, visible: 400 };
        const statuses = [];
        while (statuses.length < 11)
          statuses.push((await fleet.send(call, () => ({ ...script, tokens }))).error?.status);
        expect(statuses).toEqual([...Array(10), 429]);
        expect((await fleet.bill()).tokens).toBe(10 * totalOf(tokens));
      },
    );
  });
}

test.skipIf(!hasRedis)('prompts and completions reach no log, metric or store', async () => {
  const redis = await startRedis();
  const spy = new Redis(redis.url);
  const monitor = await spy.monitor();
  onTestFinished(() => {
    monitor.disconnect();
    spy.disconnect();
    return redis.stop();
  });
  const commands: string[] = [];
  monitor.on('monitor', (_, args) => commands.push(args.join(' ')));
  const folder = scratchFolder();
  const site = await startMeteredSite({
    counters: { url: redis.url, timeout: '20s' },
    settings: join(folder, 'settings.db'),
  });

  const agent = await site.agentOf('ann');
  const outcomes: Partial<Script>[] = [{}, { status: 400 }, { stop: 'error' }, { stop: 'cut' }];
  for (const kind of KINDS) {
    const { call, script } = plain(kind, { prompt: 'A SECRET prompt', retries: 0 });
    const answer = { ...script, pieces: ['A SECRET completion'] };
    await Promise.all(outcomes.map((outcome) => site.callModel(agent, call, () => ({ ...answer, ...outcome }))));
    await site.callModel(agent, { ...call, model: 'new-model' }, () => answer);
  }
  const notJson = await site.call('/v1/responses', {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: '{"input": SECRET}',
  });
  expect(notJson.status).toBe(400);
  expect((await site.billOf('ann')).tokens).toBeGreaterThan(0);
  const metrics = await site.metrics();
  await site.gateway.close();
  await spy.echo('the end');
  await expect.poll(() => commands.at(-1)).toContain('the end');

  const files = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'latin1'));
  for (const store of [commands.join(), files.join()]) expect(store).toContain('ann');
  expect([...site.logs, metrics, ...commands, ...files].filter((text) => text.includes('SECRET'))).toEqual([]);
});
