import { expect, test } from 'vitest';
import { traceOf } from '../../src/gateway/trace.ts';
import { startSite } from '../support/gateway.ts';

const ID = '4bf92f3577b34da6a3ce929d0e0e4736';
const PARENT = '00f067aa0ba902b7';
const traceparent = `00-${ID}-${PARENT}-01`;
const headers = { traceparent };
const policy = { user: [{ limit: 2, per: '1h' }] };

const linesOf = ({ logs }) => logs.map((line) => JSON.parse(line));
const tracesOf = (site) => linesOf(site).map(({ msg, trace_id }) => [msg, trace_id]);

test('only a valid traceparent gives a trace id', () => {
  const read = (value) => traceOf({ header: () => value });
  for (const valid of [traceparent, `01-${ID}-${PARENT}-00`, `cc-${ID}-${PARENT}-09-more`])
    expect(read(valid), valid).toEqual({ trace_id: ID });
  for (const invalid of [
    undefined,
    traceparent.toUpperCase(),
    `${traceparent}-`,
    `${traceparent}-more`,
    `${traceparent}, ${traceparent}`,
    `ff-${ID}-${PARENT}-01`,
    `01-${ID}-${PARENT}-01more`,
    `00-${'0'.repeat(32)}-${PARENT}-01`,
    `00-${ID}-${'0'.repeat(16)}-01`,
    `00-${ID.slice(1)}-${PARENT}-01`,
  ])
    expect(read(invalid), invalid).toBeUndefined();
});

test('traceparent reaches your own upstream, and not a third party', async () => {
  const [own, thirdParty] = [await startSite(), await startSite({ upstreamHeaders: {} })];
  for (const { call } of [own, thirdParty]) await call('/', { headers });
  expect([own, thirdParty].map(({ seen }) => seen[0].headers.traceparent)).toEqual([traceparent, undefined]);
});

test('of refusals at once, each is logged with its own trace, and an invalid header leaves nothing', async () => {
  const site = await startSite({ policy: { ...policy, unverified: { access: 'deny' } } });
  const sent = { u1: traceparent, u2: traceparent.replace(ID, '1'.repeat(32)), u3: 'client-text' };
  await Promise.all(
    Object.entries(sent).map(async ([user, traceparent]) =>
      site.call('/', { headers: { traceparent, authorization: await site.bearer('a1', user) } }),
    ),
  );
  const logged = Object.fromEntries(linesOf(site).map(({ user, trace_id }) => [user, trace_id]));
  expect(logged).toStrictEqual({ u1: ID, u2: '1'.repeat(32), u3: undefined });
  expect(site.logs.join()).not.toContain('client-text');
});

test("lines about the upstream and about shadow mode have the request's trace", async () => {
  const site = await startSite({ policy: { ...policy, shadow: true } }, (request, response) =>
    request.url === '/broken' ? response.destroy() : response.setHeader('grantquota-cost', 'pages=1').end(),
  );
  await site.call('/', { headers });
  await site.call('/broken', { headers });
  await site.call('/', { headers: { ...headers, authorization: '' } });
  expect(tracesOf(site).sort()).toEqual([
    ['a call would have been refused', ID],
    [expect.stringContaining('Grantquota-Cost was ignored'), ID],
    ['a request would have been turned away', ID],
    ['the upstream failed', ID],
  ]);
});

test("a refusal through forward-auth or the decision API has the request's trace", async () => {
  const secret = 's'.repeat(32);
  const site = await startSite({
    policy: { ...policy, unverified: { access: 'deny' } },
    forwardAuth: { proxy: 'caddy' },
    trustedProxies: ['127.0.0.1'],
    admin: { listen: '127.0.0.1:0', secret },
  });
  await site.call('/_quota/check', { headers: { ...headers, 'x-forwarded-method': 'GET', 'x-forwarded-uri': '/' } });
  for (const name of ['charge', 'hold'])
    await fetch(`${site.gateway.adminUrl}/v1/${name}`, {
      method: 'POST',
      headers: { ...headers, authorization: `Bearer ${secret}` },
      body: JSON.stringify({ caller: { user: name, agent: 'a1' } }),
    });
  expect(tracesOf(site)).toEqual(Array(3).fill(['a call was refused', ID]));
});
