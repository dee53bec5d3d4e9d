import { expect, test, vi } from 'vitest';
import { setUp } from './in-process.ts';

const ann = { user: 'ann', tenant: 'acme' };
const looper = { ...ann, agent: 'looper' };
const limits = (times) => [
  { limit: 10 * times, per: '1h' },
  { limit: `$${20 * times}`, resets: 'monthly' },
];
const policy = {
  user: limits(1),
  plans: { pro: { user: limits(10) } },
  operators: { orbit: { clients: ['looper'], limits: [{ limit: 100, per: '1h' }] } },
};

test('an override and a top-up change the next decision, and usage shows them', async () => {
  const { post } = await setUp(policy);
  const terms = { plan: 'pro', limits: [{ limit: 40, per: '1h', unit: null }], until: '2999-01-31T09:00Z' };
  await post('override', { ...ann, operator: null, ...terms, by: 'sam' });
  expect((await post('charge', { caller: looper })).remaining).toBe(19);

  const payment = { ...ann, amounts: '$5', id: 'payment-1' };
  expect(await post('top-up', payment)).toMatchObject({ amounts: { microusd: 5e6 }, repeated: false });
  expect(await post('top-up', payment)).toMatchObject({ repeated: true });
  expect(await post('top-up', { ...payment, amounts: '$6' })).toMatchObject({ status: 409, code: 'top-up-conflict' });
  expect(await post('usage', ann)).toMatchObject({
    plan: 'pro',
    override: { by: 'sam', until: Date.UTC(2999, 0, 31, 9), limits: [{ limit: 40, per: '1h' }] },
    topUps: [{ id: 'payment-1' }],
    limits: [{ limit: 40 }, { limit: 205e6, toppedUp: 5e6 }],
  });

  await post('clear-override', ann);
  expect((await post('charge', { caller: looper })).remaining).toBe(3);
});

test.each([{ agent: 'looper' }, { operator: 'orbit' }, { tenant: 'acme' }, ann])(
  'a block of %j is listed, and denies calls until it is lifted',
  async (target) => {
    const { post } = await setUp(policy);
    await post('block', { user: 'somebody-else' });
    await post('block', target);
    expect(await post('charge', { caller: looper })).toMatchObject({ reason: 'denied', status: 403 });
    expect((await post('adjustments', target)).adjustments).toMatchObject([{ kind: 'block', target }]);
    await post('unblock', target);
    expect((await post('charge', { caller: looper })).allowed).toBe(true);
  },
);

test('every change is in the audit log under its author, a page at a time', async () => {
  const { post } = await setUp(policy);
  await post('charge', { caller: looper });
  const changes = [
    ['share', { ...looper, share: '10%' }],
    ['share', { ...looper, share: null }],
    ['default-share', { ...ann, share: '5%' }],
    ['pause', looper],
    ['resume', looper],
    ['revoke', looper],
    ['override', { ...ann, plan: 'pro' }],
    ['clear-override', ann],
    ['top-up', { ...ann, amounts: { microusd: 1 } }],
    ['block', ann],
    ['unblock', ann],
  ];
  for (const [name, body] of changes) await post(name, { ...body, by: `${name} desk` });
  const first = (await post('audit-log', { tenant: 'acme', limit: 4 })).entries;
  const rest = (await post('audit-log', { user: 'ann', before: first.at(-1).number })).entries;
  expect([...first, ...rest].reverse().map(({ by }) => by)).toEqual(changes.map(([name]) => `${name} desk`));
  expect(await post('audit-log', { tenant: 'other' })).toEqual({ entries: [] });
});

test('reports, the timeline, pools and loops follow the calls', async () => {
  let time = Date.UTC(2027, 0, 15);
  const { post, send } = await setUp(policy, {}, { now: () => time });
  await post('charge', { caller: { user: '=bob', person: true }, cost: '$1.25' });
  for (let i = 0; i < 45; i++, time += 200) await post('charge', { caller: looper });

  expect((await post('report', { by: 'agent', tenant: 'acme', from: '2020-01-01' })).rows).toEqual([
    { agent: 'looper', allowed: 5, refused: 40, units: { requests: 5 } },
  ]);
  const csv = await send('report.csv', { body: JSON.stringify({ by: 'user', sort: 'microusd' }) });
  expect(csv.headers.get('content-type')).toBe('text/csv; charset=utf-8');
  expect(await csv.text()).toMatch(
    /,from,to,missing\r\n.*,'=bob,1,0,1.250000,1,\S+Z,\S+Z,Use from \S+ on is not all in yet.\r\n/s,
  );
  const { rows } = await post('timeline', { agent: 'looper' });
  expect(rows.reduce((sum, { refused }) => sum + refused, 0)).toBe(40);
  expect((await post('pools', {})).pools).toMatchObject([{ owner: 'orbit', limit: 100, used: 5 }]);
  await vi.waitFor(async () => expect((await post('loops', { tenant: 'acme' })).loops).toMatchObject([looper]), 5000);
});

test('demand says how many users would have met a size', async () => {
  const { post } = await setUp({ user: [{ limit: 10, per: '1h' }], shadow: true });
  for (const cost of [2, 30, 70]) await post('charge', { caller: { user: `u${cost}`, person: true }, cost });
  expect((await post('demand', { from: '2020-01-01', size: 50 })).limits).toMatchObject([
    { users: 3, present: { size: 10, met: 2 }, asked: { size: 50, met: 1 } },
  ]);
});

test.each([
  ['block', {}, /names nobody/],
  ['block', looper, /use pause/],
  ['override', { ...ann, limits: [{ limit: 5 }] }, /limits\[0\]: must be one of/],
  ['override', { ...ann, plan: 'pro', until: '2020-01-01' }, /in the future/],
  ['top-up', { ...ann, amounts: 5 }, /^amounts: must be amounts by unit/],
  ['top-up', { ...ann, amounts: '5' }, /dollars such as/],
  ['top-up', { ...ann, amounts: { tokens: 5 } }, /no daily, weekly or monthly budget/],
  ['audit-log', { limit: 0 }, /1 or more/],
  ['report', {}, /^by: must be one of/],
  ['report', { by: 'user', from: '01/02/2027' }, /from.* must be .*2027-01-31/],
  ['demand', { to: 'soon' }, /to.* must be .*2027-01-31/],
])("%s with %j is the client's mistake, and changes nothing", async (name, body, detail) => {
  const { post } = await setUp(policy);
  expect(await post(name, body)).toMatchObject({ status: 400, detail: expect.stringMatching(detail) });
  expect(await post('audit-log', {})).toEqual({ entries: [] });
});
