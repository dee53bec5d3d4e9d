import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { sqlSettings } from '../../src/sql.ts';
import { count, databases, outcome, passing, query, shown } from '../settings/databases.ts';
import { START } from '../support/stores.ts';

const { all, sqlite } = databases();
const policy = { user: [{ limit: 100, resets: 'daily' }] };
const ann = { user: 'ann' };
const person = { ...ann, person: true };
const grant = { ...ann, agent: 'a' };
const size = async (quotas, user = ann) => (await quotas.usage(user)).limits[0].limit;
const eventually = (read) => expect.poll(read, { timeout: 10_000, interval: 10 });

/** `start` opens one more process's quotas. They share counters, and with no database, their settings too. */
async function fleet(create) {
  const url = await create?.();
  const clock = { now: START };
  const now = () => clock.now;
  const [inMemory, counters] = [memorySettings({ now }), memoryCounters({ now })];
  async function start(changes = {}, options = {}) {
    const settings = url ? await sqlSettings({ url, now }) : inMemory;
    const quotas = createQuotas({ policy: { ...policy, ...changes }, settings, counters, now, ...options });
    onTestFinished(() => quotas.close());
    return quotas;
  }
  /** As after a freeze: each process polls before it next decides for an agent. */
  const thaw = () => {
    clock.now += 5000;
  };
  return { url, clock, start, thaw };
}

describe.each([{ name: 'memory' }, ...all])('with settings in $name', ({ create }) => {
  test("adjustments hold from a new process's first call, for the person too", async () => {
    const { start } = await fleet(create);
    const first = await start();
    const odd = { user: 'o\u0000"\'%', tenant: 't\u0000' };
    await first.override(ann, { limits: [{ limit: 3, resets: 'daily' }] });
    await first.topUp(ann, { requests: 2 });
    await first.block(odd, { by: 's\u0000"' });
    const second = await start();
    expect(await Promise.all([passing(second, person, 9), outcome(second, { ...odd, person: true })])).toEqual([
      5,
      'denied',
    ]);
    expect(await second.adjustments({ tenant: odd.tenant })).toEqual([
      { kind: 'block', target: odd, at: START, by: 's\u0000"' },
    ]);
    expect(await second.auditLog({ target: odd })).toMatchObject([{ target: odd, by: 's\u0000"' }]);
  });

  test('a top-up is made once for its id, by racing processes or long after, and never for other content', async () => {
    const { start, clock, thaw } = await fleet(create);
    const [one, other] = [await start(), await start()];
    const topUp = (quotas, target = ann, requests = 10) => quotas.topUp(target, { requests }, { id: 'pay' });
    const results = await Promise.all([one, other, one, other].map((quotas) => topUp(quotas)));
    expect(results.map(({ repeated }) => repeated).sort()).toEqual([false, true, true, true]);
    thaw();
    expect([await size(one), await size(other), (await one.auditLog()).length]).toEqual([110, 110, 1]);

    clock.now += 100 * DAY_MS;
    const later = await start({ user: [{ limit: 100, per: '1h' }] });
    expect(await topUp(later)).toMatchObject({ repeated: true, at: START });
    expect([(await topUp(one)).repeated, await size(one)]).toEqual([true, 110]);
    await expect(topUp(one, ann, 11)).rejects.toMatchObject({ code: 'top-up-conflict' });
    await expect(topUp(one, { user: 'bob' })).rejects.toMatchObject({ code: 'top-up-conflict' });
  });

  test('a revoked agent comes back with its use, its pause, and no more share than it had or a new one gets', async () => {
    const { start, thaw } = await fleet(create);
    const [one, other] = [await start(), await start()];
    const [low, high, paused] = ['low', 'high', 'paused'].map((agent) => ({ ...ann, agent }));
    await one.setShare(low, '10%');
    await one.setShare(high, '70%');
    await one.pause(paused);
    expect([await passing(other, low, 6), await passing(other, high, 45)]).toEqual([6, 45]);
    for (const each of [low, high, paused]) await one.revoke(each);
    thaw();
    for (const quotas of [one, other])
      expect(await quotas.usage(ann)).toMatchObject({ grants: [], limits: [{ used: 51 }] });

    expect([await passing(other, low, 9), await passing(other, high, 9)]).toEqual([4, 5]);
    expect(await outcome(other, paused)).toBe('paused');
    await eventually(async () => (await one.usage(ann)).grants.map(({ share }) => share)).toEqual([
      '50%',
      '10%',
      '50%',
    ]);
  });

  test('revoking withdraws approval, in a tenant too, and opens no way past the limit on new agents', async () => {
    const { start } = await fleet(create);
    const quotas = await start();
    const approved = { user: 'bob', tenant: 'acme', agent: 'a' };
    await quotas.setDefaultShare(approved, '0%');
    await quotas.setShare(approved, '20%');
    await quotas.revoke(approved);
    expect(await outcome(quotas, approved)).toBe('pending');

    const agents = Array.from({ length: 101 }, (_, i) => ({ ...ann, agent: `a${i}` }));
    for (const agent of agents) await quotas.charge(agent, { cost: 0 });
    for (const index of [0, 50, 100]) await quotas.revoke(agents[index]);
    expect([await outcome(quotas, agents[100]), await outcome(quotas, grant)]).toEqual(['pending', 'pending']);
    await quotas.charge(agents[50]);
    await eventually(() => shown(quotas, agents[50])).toMatchObject({ surplus: true });
  });

  test('revoking with no tenant does not approve an agent that waits in a tenant', async () => {
    const { start } = await fleet(create);
    const first = await start();
    const waiting = { ...grant, tenant: 'acme' };
    await first.setDefaultShare(waiting, '0%');
    await first.charge(waiting);
    await first.setNickname(waiting, 'Now stored');
    await first.setDefaultShare(ann, '50%');
    await first.charge(grant);
    await first.setDefaultShare(ann, '20%');
    await first.revoke(grant);
    const quotas = await start();
    expect([await outcome(quotas, waiting), await passing(quotas, grant, 30)]).toEqual(['pending', 19]);
  });

  test("the audit log has everyone's changes, by page, target and tenant", async () => {
    const { start } = await fleet(create);
    const quotas = await start();
    const inAcme = { ...grant, tenant: 'acme' };
    await quotas.charge(grant);
    await quotas.setShare(inAcme, '12.5%', { by: 'ann' });
    await quotas.pause({ ...inAcme, tenant: 'zed' });
    await quotas.block({ agent: 'a' }, { by: 'sam' });
    await quotas.override({ tenant: 'acme' }, { limits: policy.user }, { by: 'sam' });
    await quotas.unblock({ agent: 'a' });
    await quotas.revoke(inAcme, { by: 'ann' });
    const actions = async (filter) => (await quotas.auditLog(filter)).map(({ action }) => action).join(' ');
    expect(await actions()).toBe('revoke unblock override block pause setShare');
    expect(await actions({ tenant: 'acme' })).toBe('revoke override setShare');
    expect(await actions({ target: ann })).toBe('revoke pause setShare');
    expect(await actions({ tenant: 'acme', target: { agent: 'a' } })).toBe('revoke setShare');
    expect(await actions({ tenant: 'acme', target: { ...ann, tenant: 'zed' } })).toBe('');
    const page = await quotas.auditLog({ limit: 5 });
    expect(await quotas.auditLog({ before: page[4].number })).toEqual([
      { number: expect.any(Number), action: 'setShare', share: '12.5%', target: inAcme, at: START, by: 'ann' },
    ]);
  });

  test("forget erases a user's adjustments, entries and name everywhere, and a retried top-up brings none back", async () => {
    const { start, thaw } = await fleet(create);
    const [one, other] = [await start(), await start()];
    const inAcme = { ...ann, tenant: 'acme' };
    await one.override(inAcme, { limits: policy.user });
    await one.override(ann, { limits: policy.user });
    await one.topUp(ann, { requests: 5 }, { id: 'pay' });
    await one.block({ user: 'bob' }, { by: 'ann' });
    await one.forget(inAcme);
    expect((await one.adjustments({ target: ann })).map(({ kind }) => kind).sort()).toEqual(['override', 'top-up']);
    thaw();
    expect(await size(other)).toBe(105);
    await one.forget(ann);
    await other.topUp(ann, { requests: 5 }, { id: 'pay' });
    thaw();
    for (const quotas of [one, other, await start()]) {
      const kept = [await quotas.adjustments(), await quotas.auditLog()];
      expect(kept).toMatchObject([[{ target: { user: 'bob' } }], [{ target: { user: 'bob' } }]]);
      expect(JSON.stringify(kept)).not.toContain('ann');
    }
  });

  test.each([ann, { ...ann, tenant: 'acme' }])(
    'the block of %j outlasts forget, until it is lifted',
    async (target) => {
      const { start, thaw } = await fleet(create);
      const [one, other] = [await start(), await start()];
      await one.block(target, { by: 'sam' });
      await one.forget(ann);
      thaw();
      const caller = { ...target, agent: 'a' };
      for (const quotas of [one, other, await start()])
        expect(await quotas.charge(caller)).toMatchObject({ blocked: true });
      await one.unblock(target);
      expect(await one.charge(caller)).toMatchObject({ allowed: true });
    },
  );
});

test.each([{ name: 'memory' }, sqlite])(
  "in $name, a user's endless changes push out only their own",
  async ({ create }) => {
    const { start, clock } = await fleet(create);
    const quotas = await start();
    await quotas.block(ann, { by: 'sam' });
    for (let i = 0; i < 1002; i++) await quotas.pause(grant, { by: 'ann' });
    const newest = await quotas.auditLog({ limit: 1000 });
    expect(await quotas.auditLog({ before: newest.at(-1).number })).toMatchObject([{ action: 'block' }]);
    clock.now += 398 * DAY_MS;
    expect(await quotas.auditLog()).toEqual([]);
  },
);

describe.each(all)('processes on $name', ({ create }) => {
  test('the poll brings a change to the person, and a frozen process refuses a blocked agent or machine', async () => {
    const { start, thaw } = await fleet(create);
    const [one, other] = [await start(), await start()];
    await other.charge(grant);
    await one.block(ann);
    await eventually(() => outcome(other, person)).toBe('denied');
    for (const caller of [
      { user: 'bob', agent: 'b' },
      { user: 'job', machine: true },
    ]) {
      await other.charge(caller);
      await one.block({ agent: caller.agent ?? caller.user });
      thaw();
      expect(await outcome(other, caller)).toBe('denied');
    }
  });

  test('a block holds while the store fails, even in shadow mode, and a restored backup is read in full', async () => {
    const { url, start, thaw } = await fleet(create);
    const quotas = await start({ shadow: true });
    const run = (statement) => query(url, statement.replaceAll('$', 'grantquota_'));
    await quotas.block({ user: 'bob' });
    await run('create table $backup as select * from $adjustments');
    await quotas.unblock({ user: 'bob' });
    await quotas.block(ann);
    await run('alter table $state rename to $away');
    thaw();
    expect([await outcome(quotas, grant), await outcome(quotas, person)]).toEqual(['denied', 'denied']);
    await expect(quotas.unblock(ann)).rejects.toMatchObject({ code: 'settings-unavailable' });
    expect(await outcome(quotas, person)).toBe('denied');

    await run('delete from $adjustments');
    await run('insert into $adjustments select * from $backup');
    await run('update $away set last_change = 1');
    await run('alter table $away rename to $state');
    await eventually(async () => (await quotas.adjustments()).map(({ target }) => target.user)).toEqual(['bob']);
  });

  test('a revoked agent is listed again even if its process closes right after the call', async () => {
    const { start } = await fleet(create);
    const quotas = await start();
    await quotas.charge(grant);
    await quotas.revoke(grant);
    await quotas.charge(grant);
    await quotas.close();
    expect(await shown(await start(), grant)).toMatchObject({ agent: 'a' });
  });

  test('what has expired is deleted', async () => {
    const { url, start, clock } = await fleet(create);
    const quotas = await start();
    await quotas.override(ann, { limits: policy.user, until: START + 1 });
    await quotas.topUp(ann, { requests: 1 }, { until: START + 1 });
    await quotas.topUp(ann, { requests: 1 });
    await quotas.block(ann);
    clock.now += 398 * DAY_MS;
    await start();
    const counts = () => Promise.all(['adjustments', 'top_up_receipts', 'audit'].map((table) => count(url, table)));
    await eventually(counts).toEqual([2, 0, 0]);
  });
});

test('more adjustments than one read gives are all loaded', async () => {
  const { url, start } = await fleet(sqlite.create);
  await start();
  await query(
    url,
    `with recursive n(i) as (select 1 union all select i + 1 from n where i < 4001)
    insert into grantquota_adjustments (adjustment_key, expires_at, data)
    select i, 1e15, '{"kind":"block","at":0,"target":{"user":"u' || i || '"}}' from n`,
  );
  const quotas = await start();
  const callers = Array.from({ length: 4001 }, (_, i) => ({ user: `u${i + 1}`, person: true }));
  expect(new Set(await Promise.all(callers.map((caller) => outcome(quotas, caller))))).toEqual(new Set(['denied']));
});

test("on a host that freezes, the person's call keeps the process awake for an overdue poll", async () => {
  const { start, thaw } = await fleet(sqlite.create);
  const pending = [];
  const [one, other] = [await start(), await start({}, { waitUntil: (promise) => pending.push(promise) })];
  await one.block(ann);
  thaw();
  await other.charge(person);
  await Promise.all(pending);
  expect(await outcome(other, person)).toBe('denied');
});
