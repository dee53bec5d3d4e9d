import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { scratchFolder } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';

const policy = { user: [{ limit: 200_000, unit: 'tokens', resets: 'monthly' }, { concurrent: 2 }] };
const REPORT = { 'grantquota-cost': 'tokens=50000' };

/** Starts a call, and gives the upstream's response to it. */
async function startCall(report = '1h', config = {}) {
  const site = await startSite(
    {
      policy,
      routes: [{ match: '/', cost: { tokens: 100 } }],
      timeouts: { report, wait: '0s' },
      ...config,
    },
    () => {},
  );
  const atGateway = [];
  const onRequest = ({ response }) => atGateway.push(response);
  subscribe('http.server.request.start', onRequest);
  onTestFinished(() => void unsubscribe('http.server.request.start', onRequest));
  const request = site.open().on('error', () => {});
  request.end();
  const [, response] = await once(site.upstream, 'request');
  async function hangUp(how = () => request.destroy()) {
    await Promise.all([once(atGateway[0], 'close'), how()]);
  }
  return { ...site, request, response, hangUp };
}

test.for([
  ['closes', (request) => request.destroy()],
  ['resets', (request) => request.socket.resetAndDestroy()],
])('a client that %s its connection before the headers pays the cost in them', async ([, leave]) => {
  const { request, response, hangUp, used } = await startCall();
  await hangUp(() => leave(request));
  response.writeHead(200, REPORT).write('the rest is not needed');
  await once(response, 'close');
  await expect.poll(used).toEqual([50_000, 0]);
});

test.for([
  ['before the headers', 'announced'],
  ['before the headers', 'not announced'],
  ['after the headers', 'announced'],
  ['after the headers', 'not announced'],
])('a client that leaves %s pays the cost in a trailer that was %s', async ([when, trailer]) => {
  const { request, response, hangUp, used } = await startCall();
  if (trailer === 'announced') response.setHeader('trailer', 'Grantquota-Cost');
  if (when === 'after the headers') await Promise.all([once(request, 'response'), response.write('a')]);
  await hangUp();
  response.write(Buffer.alloc(1 << 20));
  response.addTrailers(REPORT);
  response.end();
  await expect.poll(used).toEqual([50_000, 0]);
});

test('the wait for a report ends, and the estimate stands', async () => {
  const { request, response, used } = await startCall('50ms');
  request.destroy();
  await once(response, 'close');
  await expect.poll(used).toEqual([100, 0]);
});

test('a pause cancels the call without that wait', async () => {
  const { gateway, response } = await startCall();
  await Promise.all([once(response, 'close'), gateway.quotas.pause({ user: 'u1', agent: 'a1' })]);
  expect(response.writableEnded).toBe(false);
});

test('a call keeps its slot for as long as the gateway waits for its report', async () => {
  const { response, hangUp, call, used, seen } = await startCall();
  await hangUp();
  expect(await used()).toEqual([100, 1]);
  expect([(await call()).status, seen.length]).toEqual([429, 1]);
  response.destroy();
  await expect.poll(used).toEqual([100, 0]);
});

test('a pause during that wait cancels the call', async () => {
  const { gateway, response, hangUp, used } = await startCall();
  await hangUp();
  await Promise.all([once(response, 'close'), gateway.quotas.pause({ user: 'u1', agent: 'a1' })]);
  await expect.poll(used).toEqual([100, 0]);
});

test('a gateway that is stopping still waits for the report, and saves it', async () => {
  const settings = `${scratchFolder()}/quotas.db`;
  const { gateway, response, hangUp } = await startCall('1h', { settings, timeouts: { report: '1h', drain: '20s' } });
  await hangUp();
  const closed = gateway.close();
  await expect(fetch(gateway.url)).rejects.toThrow();
  response.writeHead(200, REPORT).end();
  await closed;
  expect(await (await startSite({ policy, settings })).used()).toEqual([50_000, 0]);
});
