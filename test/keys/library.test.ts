import { createHash, randomBytes } from 'node:crypto';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases, open, outcome, query, quotasOn, shown } from '../settings/databases.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';

const WRITER = { user: 'ann', agent: 'writer' };
const { all: DATABASES, sqlite } = databases();
const STORES = [
  { name: 'memory', start: async (now?) => quotasOn(memorySettings({ now }), now) },
  ...DATABASES.map(({ name, create }) => ({ name, start: async (now?) => open(await create(), { now }) })),
];
const wrongKey = () => `gqk_${randomBytes(32).toString('hex')}`;

describe.for(STORES)('in $name', ({ start }) => {
  test('a key stands for its grant, with no plan and no operator, until it is deleted', async () => {
    const quotas = await start();
    const grant = { user: 'Ann@Example.com', tenant: 'acme', agent: 'a\0"1', plan: 'pro' };
    const { secret, ...key } = await quotas.createKey(grant, { share: '25%', by: 'sam' });
    const ids = { user: 'ann@example.com', tenant: 'acme', agent: grant.agent };
    expect(secret).toMatch(/^gqk_[\da-f]{64}$/);
    expect(key).toEqual({ id: expect.stringMatching(/^key_/), ...ids, at: expect.any(Number) });
    expect(await quotas.keys(grant)).toEqual([key]);
    expect(await shown(quotas, ids)).toMatchObject({ share: '25%' });
    for (const text of [secret, `Bearer ${secret}`])
      expect(await quotas.callerOfKey(text)).toEqual({ ...ids, operator: null, keyId: key.id });
    for (const text of [undefined, null, '', key.id, wrongKey(), secret.slice(0, -1), `${secret}0`, {}])
      expect(await quotas.callerOfKey(text)).toBeUndefined();

    expect([await quotas.deleteKey(key.id), await quotas.deleteKey(key.id)]).toEqual([true, false]);
    expect([await quotas.callerOfKey(secret), await quotas.keys(grant)]).toEqual([undefined, []]);
    expect(await quotas.auditLog()).toMatchObject([
      { action: 'deleteKey', id: key.id, target: ids },
      { action: 'setShare' },
      { action: 'createKey', id: key.id, by: 'sam' },
    ]);
  });

  test('a key ends at its time, and then makes room for another', async () => {
    let now = Date.UTC(2030, 0, 1);
    const quotas = await start(() => now);
    const { secret } = await quotas.createKey(WRITER, { until: '2030-01-02' });
    const made = await Promise.allSettled(
      Array.from({ length: 102 }, (_, i) => quotas.createKey({ ...WRITER, tenant: `t${i % 2}` })),
    );
    expect(made.flatMap(({ reason }) => reason?.code ?? [])).toEqual(Array(3).fill('too-many-keys'));
    now += 86_399_999;
    expect(await quotas.callerOfKey(secret)).toMatchObject(WRITER);
    now += 1;
    expect(await quotas.callerOfKey(secret)).toBeUndefined();
    await quotas.createKey(WRITER);
    expect(await quotas.keys(WRITER)).toHaveLength(100);
  });

  test('revoking and erasing reach the keys that a choice in that account applies to', async () => {
    const quotas = await start();
    const grants = [WRITER, { ...WRITER, tenant: 'a' }, { ...WRITER, tenant: 'b' }, { ...WRITER, agent: 'other' }];
    async function leftAfter(end) {
      await quotas.forget(WRITER);
      const keys = await Promise.all([...grants, { ...WRITER, user: 'bob' }].map((grant) => quotas.createKey(grant)));
      const works = () => Promise.all(keys.map(async ({ secret }) => Number(!!(await quotas.callerOfKey(secret)))));
      expect((await works()).join('')).toBe('11111');
      await end();
      return (await works()).join('');
    }
    expect(await leftAfter(() => quotas.revoke(WRITER))).toBe('00011');
    expect(await leftAfter(() => quotas.revoke(grants[1]))).toBe('00111');
    expect(await leftAfter(() => internalsOf(quotas).administrator.revoke(grants[1], 'boss'))).toBe('10111');
    expect(await leftAfter(() => quotas.forget({ user: 'ann', tenant: 'a' }))).toBe('10111');
    expect(await leftAfter(() => quotas.forget({ user: 'ann' }))).toBe('00001');
  });
});

test("a new key leaves an agent's share and pause alone, and every keyed agent has an allowance of its own", async () => {
  const quotas = quotasOn(memorySettings());
  await quotas.setShare(WRITER, '10%');
  await quotas.pause(WRITER);
  const { secret } = await quotas.createKey(WRITER);
  expect(await shown(quotas, WRITER)).toMatchObject({ share: '10%', paused: true });
  expect(await outcome(quotas, await quotas.callerOfKey(secret))).toBe('paused');

  for (let i = 0; i < 12; i++) {
    const key = await quotas.createKey({ user: 'ann', agent: `a${i}` });
    expect(await shown(quotas, key)).toMatchObject({ share: '50%' });
    await quotas.charge(await quotas.callerOfKey(key.secret));
    expect(await shown(quotas, key)).toMatchObject({ surplus: false });
  }
});

test('making and deleting keys cannot add agents without bound', async () => {
  let now = Date.UTC(2030, 0, 1);
  const quotas = quotasOn(memorySettings({ now: () => now }), () => now);
  for (let i = 0; i < 100; i++) await quotas.revoke(await quotas.createKey({ user: 'ann', agent: `a${i}` }));
  await expect(quotas.createKey(WRITER)).rejects.toThrow('100 new agents in a day');
  await quotas.createKey({ user: 'ann', agent: 'a0' });
  now += 86_400_000;
  await quotas.createKey(WRITER);
  expect(await quotas.keys(WRITER)).toMatchObject([WRITER, { agent: 'a0' }]);
});

test("a key gets its plan from an override, and never spends the quota of an operator's client", async () => {
  const plans = { pro: { user: [{ limit: 1000, per: '1h' }] } };
  const operators = { acme: { clients: ['writer'], limits: [{ limit: 1, per: '1h' }] } };
  const quotas = createQuotas({ policy: { user: [{ limit: 100, per: '1h' }], plans, operators } });
  const caller = await quotas.callerOfKey((await quotas.createKey(WRITER)).secret);
  expect((await quotas.charge(caller, { cost: 10 })).remaining).toBe(40);
  await quotas.override({ user: 'ann' }, { plan: 'pro' });
  expect((await quotas.charge(caller, { cost: 10 })).remaining).toBe(480);
});

test('bad arguments are errors that make no key, and never repeat a secret', async () => {
  const quotas = quotasOn(memorySettings());
  for (const grant of [undefined, { user: 'ann' }, { ...WRITER, person: true }, { ...WRITER, user: '(machine)m' }])
    await expect(quotas.createKey(grant)).rejects.toMatchObject({ code: 'invalid-caller' });
  for (const options of [{ until: '2001-01-01' }, { until: 'soon' }, { share: '150%' }, { plan: 'pro' }])
    await expect(quotas.createKey(WRITER, options)).rejects.toMatchObject({ code: 'invalid-options' });
  expect(await quotas.keys(WRITER)).toEqual([]);
  await expect(quotas.deleteKey(wrongKey())).rejects.toThrow(/^(?!.*gqk_).*not its secret/);
});

test('a deleted key cuts its own streams, also one that opens later, and no others', async () => {
  const quotas = quotasOn(memorySettings());
  const keys = [await quotas.createKey(WRITER), await quotas.createKey(WRITER)];
  const [old, current] = await Promise.all(keys.map(({ secret }) => quotas.callerOfKey(secret)));
  const cut = [];
  const callers = { old: { ...old, plan: undefined }, current, token: WRITER, unrelated: { ...WRITER, keyId: 'k1' } };
  for (const [name, caller] of Object.entries(callers)) quotas.onPause(caller, (why) => cut.push(`${name} ${why}`));
  await quotas.deleteKey(keys[0].id);
  quotas.onPause(old, (why) => cut.push(`late ${why}`));
  await expect.poll(() => cut, EVENTUALLY).toEqual(['old denied', 'late denied']);
});

test.for(['deleteKey', 'revoke', 'forget'])('%s ends a waiting call, which brings nothing back', async (method) => {
  const quotas = createQuotas({ policy: { user: [{ concurrent: 1 }], agentShare: '100%', reserve: '0%' } });
  const { id, secret } = await quotas.createKey(WRITER);
  const running = await quotas.hold({ user: 'ann', person: true });
  const waiting = quotas.hold(await quotas.callerOfKey(secret), { waitMs: 600_000 });
  await quotas.usage(WRITER);
  await quotas[method](method === 'deleteKey' ? id : WRITER);
  expect(await waiting).toMatchObject({ allowed: false, reason: 'denied' });
  await running.release();
  expect((await quotas.usage(WRITER)).grants).toHaveLength(method === 'deleteKey' ? 1 : 0);
});

test("a key's streams end when it expires, even months later", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const quotas = createQuotas({ policy: { user: [{ limit: 1, per: '1h' }] } });
  const lifeMs = 90 * 86_400_000;
  const { secret } = await quotas.createKey(WRITER, { until: Date.now() + lifeMs });
  const end = vi.fn();
  quotas.onPause(await quotas.callerOfKey(secret), end);
  await vi.advanceTimersByTimeAsync(lifeMs - 1);
  expect(end).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(1);
  expect(end.mock.calls).toEqual([['denied']]);
});

describe.for(DATABASES)('on $name', ({ create }) => {
  test('only the hash is stored', async () => {
    const url = await create();
    const { secret } = await (await open(url)).createKey(WRITER);
    const tables = ['keys', 'audit', 'changes', 'grants'];
    const stored = JSON.stringify(
      await Promise.all(tables.map((name) => query(url, `select * from grantquota_${name}`))),
    );
    expect(stored).toContain(createHash('sha256').update(secret).digest('hex'));
    expect(stored).not.toContain(secret.slice(4, 20));
  });

  test.for(['deleteKey', 'revoke', 'forget'])('%s ends a key and its stream in another process', async (method) => {
    const url = await create();
    let now = Date.now();
    const [here, there] = [await open(url), await open(url, { now: () => now })];
    const { id, secret } = await here.createKey(WRITER);
    const end = vi.fn();
    there.onPause(await there.callerOfKey(secret), end);
    await here[method](method === 'deleteKey' ? id : WRITER);
    // No answer is older than a second, even if no timer has run.
    now += 1001;
    expect(await there.callerOfKey(secret)).toBeUndefined();
    await expect.poll(() => end.mock.calls, EVENTUALLY).toEqual([['denied']]);
  });
});

test('a key that is deleted while it is being read does not stay in the cache', async () => {
  const quotas = await open(await sqlite.create());
  const { id, secret } = await quotas.createKey(WRITER);
  const { keys } = quotas.settings.store;
  const find = keys.find;
  vi.spyOn(keys, 'find').mockImplementationOnce(async (ids) => {
    const found = await find(ids);
    await quotas.deleteKey(id);
    return found;
  });
  expect(await quotas.callerOfKey(secret)).toBeUndefined();
});

test('a key is read once, and a flood of wrong keys takes few reads and refuses no good key', async () => {
  const quotas = quotasOn(await sqlSettings({ url: await sqlite.create() }));
  const { secret } = await quotas.createKey(WRITER);
  const find = vi.spyOn(quotas.settings.store.keys, 'find');
  const found = await Promise.all([...Array.from({ length: 4999 }, wrongKey), secret].map(quotas.callerOfKey));
  expect(found.filter(Boolean)).toMatchObject([WRITER]);
  await quotas.callerOfKey(secret);
  await quotas.callerOfKey('not the shape of a key');
  expect(find).toHaveBeenCalledTimes(10);
});

test('wrong keys that come one by one are slowed, and past a bound they fail at once', async () => {
  vi.useFakeTimers();
  try {
    const quotas = createQuotas({ policy: { user: [{ limit: 1, per: '1h' }] } });
    let lookUps = 0;
    const loop = (async () => {
      while (lookUps < 150) lookUps += (await quotas.callerOfKey(wrongKey())) ? 0 : 1;
    })();
    await vi.advanceTimersByTimeAsync(0);
    expect(lookUps).toBe(100);
    const flood = Promise.allSettled(Array.from({ length: 10_000 }, () => quotas.callerOfKey(wrongKey())));
    await vi.advanceTimersByTimeAsync(5000);
    await loop;
    expect((await flood).flatMap(({ reason }) => reason?.code ?? [])).toEqual(['settings-unavailable']);
  } finally {
    vi.useRealTimers();
  }
});
