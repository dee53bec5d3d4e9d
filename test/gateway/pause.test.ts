import { once } from 'node:events';
import { createServer, ServerResponse } from 'node:http';
import express from 'express';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { MemoryCounters } from '../../src/counters/memory/memory-counters.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';

const A1 = { user: 'u1', agent: 'a1' };

/** Each way in gives a server whose responses stay open, and which echoes WebSocket messages. */
const WAYS = {
  async gateway(handler) {
    const { gateway, upstream, bearer } = await startSite({}, handler);
    new WebSocketServer({ server: upstream }).on('connection', echo);
    const as = async (client, user) => ({ authorization: await bearer(client, user) });
    return { url: gateway.url, quotas: gateway.quotas, as };
  },
  async middleware(handler, counters?) {
    const quotas = createQuotas({ policy: { user: [{ limit: 100, per: '1h' }] }, counters });
    const caller = ({ headers: { user, agent } }) => (agent === 'web-app' ? { user, person: true } : { user, agent });
    const limit = quotaMiddleware({ quotas, caller });
    const sockets = new WebSocketServer({ noServer: true });
    const server = createServer(express().use(limit, handler)).on('upgrade', (request, socket, head) => {
      const response = new ServerResponse(request);
      response.assignSocket(socket);
      limit(request, response, () => sockets.handleUpgrade(request, socket, head, echo));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => server.close().closeAllConnections());
    return { url: `http://127.0.0.1:${server.address().port}`, quotas, as: (agent, user = 'u1') => ({ user, agent }) };
  },
};

const echo = (socket) => socket.on('message', (data) => socket.send(data));

test.for(Object.keys(WAYS))(
  "in the %s, a pause cuts that grant's responses, begun or not, and no others",
  async (way) => {
    const held = [];
    const { url, quotas, as } = await WAYS[way]((request, response) => {
      held.push(response);
      if (request.url === '/events')
        response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n');
    });
    const read = async (path, ...who) =>
      fetch(url + path, { headers: await as(...who) })
        .then((response) => response.text())
        .catch(() => 'cut');
    const paused = [read('/events', 'a1'), read('/slow', 'a1')];
    const others = [read('/events', 'a2'), read('/events', 'a1', 'u2'), read('/events', 'web-app')];
    await vi.waitFor(() => expect(held).toHaveLength(5), 10_000);

    await quotas.pause(A1);
    expect(await Promise.all(paused)).toEqual(['cut', 'cut']);
    await vi.waitFor(() => expect(held.filter(({ destroyed }) => destroyed)).toHaveLength(2), 10_000);
    for (const response of held) response.end();
    expect(await Promise.all(others)).toEqual(Array(3).fill('data: 1\n\n'));
  },
);

test.for(Object.keys(WAYS))("in the %s, a pause closes that grant's WebSocket and no other", async (way) => {
  const { url, quotas, as } = await WAYS[way](() => {});
  const [paused, other] = await Promise.all(
    ['a1', 'a2'].map(async (agent) => {
      const socket = new WebSocket(url, { headers: await as(agent) });
      await once(socket, 'open');
      return socket;
    }),
  );
  await Promise.all([once(paused, 'close'), quotas.pause(A1)]);
  other.send('still here');
  expect(String(await once(other, 'message').then(([data]) => data))).toBe('still here');
  other.terminate();
});

test('a pause that lands while the counters are deciding leaves no stream open', async () => {
  class Slow extends MemoryCounters {
    async judge(call) {
      await quotas.pause(A1);
      return super.judge(call);
    }
  }
  const handler = (_, response) => response.write('data: 1\n\n');
  const { url, quotas, as } = await WAYS.middleware(handler, new Slow(Date.now));
  await expect(fetch(url, { headers: as('a1') }).then((response) => response.text())).rejects.toThrow();
});

test.for(Object.keys(WAYS))('in the %s, a call that passed or was refused leaves no watch behind', async (way) => {
  const { url, quotas, as } = await WAYS[way]((_, response) => response.end());
  const stop = vi.fn();
  vi.spyOn(quotas, 'onPause').mockReturnValue(stop);
  const headers = await as('a1');
  expect((await fetch(url, { headers })).status).toBe(200);
  await quotas.pause(A1);
  expect((await fetch(url, { headers })).status).toBe(403);
  await vi.waitFor(() => expect(stop).toHaveBeenCalledTimes(2), 5000);
});
