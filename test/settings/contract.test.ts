import { describe, expect, test, vi } from 'vitest';
import { memorySettings } from '../../src/index.ts';
import { DAY_MS, HOUR_MS } from '../../src/model/period.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases, outcome, passing, quotasOn, shown } from './databases.ts';

const stores = [
  { name: 'memory', make: async (now) => memorySettings({ now }) },
  ...databases().all.map(({ name, create }) => ({
    name,
    make: async (now) => sqlSettings({ url: await create(), now }),
  })),
];
const grant = { user: 'ann', agent: 'a' };
const START = Date.UTC(2030, 0, 1);

describe.each(stores)('settings in $name', ({ make }) => {
  async function setUp() {
    const clock = { ms: START + 0.5 };
    const now = () => clock.ms;
    return { clock, quotas: quotasOn(await make(now), now) };
  }

  test('a choice made with no tenant reaches a tenant that is in use, until a later one is made there', async () => {
    const { quotas } = await setUp();
    const [acme, beta] = ['acme', 'beta'].map((tenant) => ({ ...grant, tenant }));
    for (const caller of [acme, beta]) await quotas.charge(caller);
    await quotas.pause(grant);
    await quotas.resume(beta);
    await quotas.setShare(grant, '10%');
    expect([await outcome(quotas, acme), await outcome(quotas, beta)]).toEqual(['paused', 'allowed']);
    await quotas.resume(grant);
    expect(await passing(quotas, acme, 20)).toBe(9);
    expect(await passing(quotas, beta, 20)).toBe(8);
  });

  test('history outlasts the longest window, and a day', async () => {
    const { quotas, clock } = await setUp();
    await passing(quotas, grant, 70);
    await quotas.history(grant);
    for (let day = 0; day < 3; day++) {
      clock.ms += DAY_MS;
      // Adding accounts sweeps the idle ones.
      for (const user of ['bob', 'cy', 'di']) await quotas.charge({ user: user + day, agent: 'a' });
    }
    await quotas.charge(grant);
    expect((await quotas.history(grant, { hours: 96 })).get('a')).toEqual([
      { hour: START, allowed: 50, refused: 20, units: { requests: 50 } },
      { hour: START + 3 * DAY_MS, allowed: 1, refused: 0, units: { requests: 1 } },
    ]);
  });

  test('a share, a pause, a resume and a reset each apply from the next call', async () => {
    const { quotas } = await setUp();
    await quotas.setShare(grant, '10%');
    expect(await passing(quotas, grant, 20)).toBe(10);
    await quotas.pause(grant);
    expect(await outcome(quotas, grant)).toBe('paused');
    expect(await outcome(quotas, { ...grant, user: 'bob' })).toBe('allowed');
    await quotas.resume(grant);
    expect(await outcome(quotas, grant)).toBe('exhausted');
    await quotas.resetShare(grant);
    expect(await passing(quotas, grant, 100)).toBe(40);
  });

  test('a default share of 0% holds new agents for approval, and leaves known ones alone', async () => {
    const { quotas } = await setUp();
    const late = { ...grant, agent: 'late' };
    await quotas.charge(grant);
    await quotas.setDefaultShare(grant, '0%');
    expect([await outcome(quotas, grant), await outcome(quotas, late)]).toEqual(['allowed', 'pending']);
    await quotas.setDefaultShare(grant, undefined);
    expect(await shown(quotas, late)).toMatchObject({ pending: true });
    await quotas.setShare(late, '5%');
    expect(await outcome(quotas, late)).toBe('allowed');
  });

  test('an agent is shown with its names and times, and a nickname can be removed', async () => {
    const { quotas, clock } = await setUp();
    await quotas.charge({ ...grant, agentName: 'Bo\0t' });
    await quotas.setNickname(grant, `Ann's "\\n" 🦊`);
    clock.ms += 5000;
    await quotas.charge(grant);
    const times = { firstSeen: START + 0.5, lastSeen: START + 5000 };
    expect(await shown(quotas, grant)).toMatchObject({ name: 'Bo\0t', nickname: `Ann's "\\n" 🦊`, ...times });
    await quotas.setNickname(grant, '');
    expect((await shown(quotas, grant)).nickname).toBeUndefined();
  });

  test('history counts each call once, by the hour', async () => {
    const { quotas, clock } = await setUp();
    await passing(quotas, grant, 53);
    await quotas.setNickname(grant, 'Bot');
    await quotas.history(grant);
    clock.ms += 2 * HOUR_MS;
    await passing(quotas, grant, 2);
    const latest = { hour: START + 2 * HOUR_MS, allowed: 2, refused: 0, units: { requests: 2 } };
    expect((await quotas.history(grant)).get('a')).toEqual([
      { hour: START, allowed: 50, refused: 3, units: { requests: 50 } },
      latest,
    ]);
    expect((await quotas.history(grant, { hours: 1 })).get('a')).toEqual([latest]);
  });

  test('ids are any text, and never run together', async () => {
    const { quotas } = await setUp();
    const long = (from) => String.fromCharCode(...Array.from({ length: 512 }, (_, i) => from + ((i * 7919) % 9973)));
    const paused = [
      { tenant: long(0x4e00), user: long(0x5000), agent: long(0x6000) },
      { user: 'a\0b', agent: 'x\0' },
      { tenant: "'; drop table --", user: '$1?', agent: '\\u0000' },
    ];
    for (const one of paused) await quotas.pause(one);
    for (const one of paused)
      expect((await quotas.usage(one)).grants).toMatchObject([{ agent: one.agent, paused: true }]);
    for (const other of [
      { user: 'a', agent: 'x\0' },
      { user: 'a\0b', agent: 'x' },
      { ...paused[2], agent: '\0' },
    ]) {
      expect(await outcome(quotas, other)).toBe('allowed');
    }
  });

  test('a tenant inherits choices made with no tenant, until the user resumes or resets there', async () => {
    const { quotas } = await setUp();
    const inTenant = { ...grant, tenant: 'acme' };
    await quotas.setShare(grant, '10%');
    await quotas.pause(grant);
    expect(await outcome(quotas, inTenant)).toBe('paused');
    await quotas.resume(inTenant);
    expect(await shown(quotas, inTenant)).toMatchObject({ paused: false, share: '10%' });
    await quotas.resetShare(inTenant);
    expect(await shown(quotas, inTenant)).toMatchObject({ paused: false, share: '50%', shareChosen: false });
    expect(await shown(quotas, { ...grant, tenant: 'other' })).toMatchObject({ paused: true, share: '10%' });
  });

  test('past ten new agents in a day, the rest share one allowance until the user gives one a share', async () => {
    const { quotas, clock } = await setUp();
    await quotas.setDefaultShare(grant, '5%');
    const passed = [];
    for (let i = 0; i < 200; i++) passed.push(await passing(quotas, { ...grant, agent: `id-${i}` }, 1));
    expect(passed).toEqual([...Array(15).fill(1), ...Array(185).fill(0)]);
    expect((await quotas.usage(grant)).grants).toHaveLength(100);
    await quotas.setShare({ ...grant, agent: 'id-17' }, '10%');
    expect(await outcome(quotas, { ...grant, agent: 'id-17' })).toBe('allowed');
    clock.ms += DAY_MS;
    await quotas.charge({ ...grant, agent: 'tomorrow' });
    expect(await shown(quotas, { ...grant, agent: 'tomorrow' })).toMatchObject({ surplus: false });
  });

  test('every agent that spends is listed and can be paused, and past a hundred in a day the rest are refused', async () => {
    const { quotas } = await setUp();
    const callers = Array.from({ length: 500 }, (_, i) => ({ ...grant, agent: `id-${i}` }));
    const outcomes = [];
    for (const caller of callers) outcomes.push((await quotas.charge(caller, { cost: 0 })).reason ?? 'allowed');
    expect(outcomes).toEqual([...Array(100).fill('allowed'), ...Array(400).fill('pending')]);
    const { grants, tooManyNewAgents } = await quotas.usage(grant);
    const admitted = callers.slice(0, 100).map(({ agent }) => agent);
    expect([grants.map(({ agent }) => agent), tooManyNewAgents]).toEqual([admitted.sort(), true]);
    for (const caller of [callers[20], callers[99]]) {
      expect(await outcome(quotas, caller)).toBe('allowed');
      await quotas.pause(caller);
      expect(await outcome(quotas, caller)).toBe('paused');
    }
    expect(await outcome(quotas, callers[21])).toBe('allowed');
  });

  test('an agent past the hundredth passes once it has a share, another has made room, or a day has passed', async () => {
    const { quotas, clock } = await setUp();
    const as = (agent) => ({ ...grant, agent });
    const outcomes = (...agents) => Promise.all(agents.map((agent) => outcome(quotas, as(agent))));
    for (let i = 0; i < 100; i++) await quotas.charge(as(`id-${i}`), { cost: 0 });
    expect(await quotas.charge(as('a'))).toMatchObject({ reason: 'pending', scope: 'agents' });
    await quotas.setShare(as('a'), '10%');
    expect(await outcomes('a', 'b')).toEqual(['allowed', 'pending']);
    await quotas.setShare(as('id-50'), '0%');
    expect(await outcomes('b', 'c')).toEqual(['allowed', 'pending']);
    clock.ms += DAY_MS - 1;
    expect(await outcomes('c')).toEqual(['pending']);
    clock.ms += 1;
    expect(await outcomes('c')).toEqual(['allowed']);
    expect((await quotas.usage(grant)).tooManyNewAgents).toBe(false);
  });

  test('a pause ends the open streams of that grant alone', async () => {
    const { quotas } = await setUp();
    const ended = [];
    for (const agent of ['a', 'b']) quotas.onPause({ ...grant, agent }, () => ended.push(agent));
    await quotas.pause(grant);
    await vi.waitFor(() => expect(ended).toEqual(['a']), 5000);
  });

  test('a forgotten account starts afresh', async () => {
    const { quotas } = await setUp();
    await quotas.pause(grant);
    await quotas.charge(grant);
    await quotas.setDefaultShare(grant, '0%');
    await quotas.settings.forget(grant);
    expect(await quotas.usage(grant)).toMatchObject({ defaultShareChosen: false, grants: [] });
    expect((await quotas.history(grant)).size).toBe(0);
  });
});
