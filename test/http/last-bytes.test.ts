import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import express from 'express';
import { describe, expect, onTestFinished, test } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { FRAMEWORKS, listen } from '../adapters/frameworks.ts';
import { startSite } from '../support/gateway.ts';
import { newPrefix, onRedisAndPostgres, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';

/*
 * In each test the first server's requests to the store are late from when its handler runs, and the second's are not. So
 * if the client had the whole response before the store had freed the slot, its call to the second server would be refused.
 */
const DELAY_MS = 40;

const policy = { user: [{ concurrent: 1 }] };
const caller = () => agent('a');
const MB = 1 << 20;

/** `chunks` are sizes. With `hasLength`, the response has a Content-Length. */
const RESPONSES = [
  { name: 'a small response', chunks: [5], hasLength: true },
  { name: 'a response of 4 MB', chunks: [MB, MB, MB, MB], hasLength: true },
  { name: '2 MB with a short last part', chunks: [2 * MB, 5], hasLength: true },
  { name: 'a chunked response', chunks: [5, 100_000, 5] },
  { name: 'an empty response', chunks: [], hasLength: true },
  { name: 'a 204', chunks: [], status: 204 },
  { name: 'a response to HEAD', chunks: [5], hasLength: true, method: 'HEAD' },
];

const sum = (sizes) => sizes.reduce((total, size) => total + size, 0);
const headersOf = ({ chunks, hasLength }) => (hasLength ? { 'content-length': String(sum(chunks)) } : {});
const expected = ({ status = 200, chunks, method }) => ({ status, bytes: method === 'HEAD' ? 0 : sum(chunks) });

async function* bodyOf({ chunks }) {
  for (const size of chunks) {
    yield Buffer.alloc(size, 'x');
    await nextTurn();
  }
}

async function readWhole(url, options) {
  const [response] = await once(request(url, options).end(), 'response');
  return { status: response.statusCode, bytes: (await buffer(response)).length };
}

onRedisAndPostgres((store) => {
  /** A slow and a quick way to the same counters. `slowDown` is for the first server's handler. */
  async function twoWays() {
    const [tap, prefix] = [await startTap(store.url), newPrefix()];
    const slowDown = () => {
      tap.delayMs = DELAY_MS;
    };
    return { ways: [tap.url, store.url].map((url) => ({ url, prefix })), slowDown };
  }

  describe('the only slot is free at a second gateway', () => {
    async function twoGateways(handler) {
      const { ways, slowDown } = await twoWays();
      const start = (way, upstream) => startSite({ policy, counters: { ...way, timeout: '20s' } }, upstream);
      const [first, second] = await Promise.all([
        start(ways[0], (incoming, response) => {
          slowDown();
          handler(incoming, response);
        }),
        start(ways[1]),
      ]);
      // The second gateway fetches its issuer's keys now, so that its next call is quick.
      await second.call();
      const headers = { authorization: first.authorization };
      return { readFirst: (method) => readWhole(first.gateway.url, { method, headers }), second };
    }

    test.each(RESPONSES)('once the client has read $name', async (shape) => {
      const { readFirst, second } = await twoGateways(async (_, response) => {
        response.writeHead(shape.status ?? 200, headersOf(shape));
        for await (const chunk of bodyOf(shape)) response.write(chunk);
        response.end();
      });
      expect(await readFirst(shape.method)).toEqual(expected(shape));
      expect((await second.call()).status).toBe(200);
    });

    test('once the client has read a 502', async () => {
      const { readFirst, second } = await twoGateways((_, response) => response.destroy());
      expect((await readFirst()).status).toBe(502);
      expect((await second.call()).status).toBe(200);
    });
  });

  /** `start(quotas, handle)` gives a server's address. */
  async function expectSlotFree(start, handle, shape) {
    const { ways, slowDown } = await twoWays();
    const [slow, quick] = ways.map((way) => openProcess(policy, way));
    await Promise.all([slow.ready(), quick.ready()]);
    const first = await start(slow, (...args) => {
      slowDown();
      return handle(...args);
    });
    const second = await start(quick, handle);
    expect(await readWhole(first, { method: shape.method })).toEqual(expected(shape));
    expect(await readWhole(second, { method: shape.method })).toEqual(expected(shape));
  }

  describe.each(Object.entries(FRAMEWORKS))('the only slot is free at a second server on %s', (_, framework) => {
    const start = (quotas, handle) =>
      framework([{ quotas, caller }], { quotas, user: caller, allowVolatileSettings: true }, handle);

    // An adapter does not know which store it waits for.
    test.each(store.name === 'Redis' ? RESPONSES : [RESPONSES[0]])('once the client has read $name', async (shape) => {
      const init = { status: shape.status, headers: headersOf(shape) };
      const handle = async () =>
        new Response(shape.chunks.length > 0 ? ReadableStream.from(bodyOf(shape)) : null, init);
      await expectSlotFree(start, handle, shape);
    });
  });

  if (store.name !== 'Redis') return;

  describe('the only slot is free at a second Express server', () => {
    const start = (quotas, handle) => listen(express().use(quotaMiddleware({ quotas, caller })).use(handle));
    const flushingHeaders = (shape) => (_, response) => {
      response.writeHead(shape.status ?? 200, headersOf(shape)).flushHeaders();
      setImmediate(() => response.end(Buffer.alloc(sum(shape.chunks))));
    };

    test('after `send` with 4 MB', async () => {
      await expectSlotFree(start, (_, response) => response.send(Buffer.alloc(4 * MB)), { chunks: [4 * MB] });
    });

    test('after a response with two holds, and the connection serves the next request', async () => {
      const { ways, slowDown } = await twoWays();
      const [slow, quick] = ways.map((way) => openProcess(policy, way));
      const other = openProcess(policy, { url: store.url, prefix: newPrefix() });
      await Promise.all([slow, quick, other].map((quotas) => quotas.ready()));
      const keepAlive = new Agent({ keepAlive: true, maxSockets: 1 });
      onTestFinished(() => keepAlive.destroy());
      for (const order of [
        [slow, other],
        [other, slow],
      ]) {
        const app = express().use(order.map((quotas) => quotaMiddleware({ quotas, caller })));
        const url = await listen(app.use((_, response) => void slowDown() || response.send('ok')));
        for (let call = 0; call < 2; call++) {
          expect(await readWhole(url, { agent: keepAlive })).toEqual({ status: 200, bytes: 2 });
          expect(await usedBy(quick)).toEqual([0]);
        }
      }
    });

    test('after the last byte of a response that the handler never ends', async () => {
      const handle = (_, response) => response.set('content-length', '6').write('ééé');
      await expectSlotFree(start, handle, { chunks: [6] });
    });

    test.each(RESPONSES.filter(({ chunks }) => sum(chunks) < 10))('after $name with early headers', async (shape) => {
      await expectSlotFree(start, flushingHeaders(shape), shape);
    });
  });
});
