import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases, open, outcome, policy, query, quotasOn } from './databases.ts';

const { all } = databases();
const outside = { user: 'ann', agent: 'a' };
const [acme, beta] = ['acme', 'beta'].map((tenant) => ({ ...outside, tenant }));
const stores = [
  { name: 'memory', make: async (now) => memorySettings({ now }) },
  ...all.map(({ name, create }) => ({ name, make: async (now) => sqlSettings({ url: await create(), now }) })),
];

describe.each(all)('with two processes on $name', ({ create }) => {
  test("an erased tenant's approval no longer applies to calls with no tenant", async () => {
    const url = await create();
    const [here, there] = [await open(url), await open(url)];
    await here.setDefaultShare(outside, '0%');
    await here.setDefaultShare(acme, '80%');
    expect(await outcome(there, outside)).toBe('allowed');
    await here.forget({ user: 'ann', tenant: 'acme' });
    let count = 0;
    await expect
      .poll(() => outcome(there, { ...outside, agent: `new-${count++}` }), { interval: 400, timeout: 4000 })
      .toBe('pending');
  });

  test('what 0.2 writes is later than earlier choices, and earlier than later ones', async () => {
    const url = await create();
    const here = await open(url);
    const inAcme = async (agent) => outcome(await open(url), { ...acme, agent });
    await here.setShare(acme, '10%');
    await here.setDefaultShare(acme, '10%');
    await here.pause(outside);
    await here.resume(outside);
    await here.setDefaultShare(outside, '50%');
    await query(url, "update grantquota_grants set paused = 1 where tenant_id = 'acme'");
    await query(url, "update grantquota_defaults set share = 0 where tenant_id = 'acme'");
    expect([await inAcme('a'), await inAcme('b')]).toEqual(['paused', 'pending']);
    await here.resume(outside);
    await here.setDefaultShare(outside, '50%');
    expect([await inAcme('a'), await inAcme('c')]).toEqual(['allowed', 'allowed']);
  });
});

describe.each(stores)('with settings in $name', ({ make }) => {
  const start = async () => quotasOn(await make(undefined));
  async function outcomes(quotas, ...callers) {
    const found = [];
    for (const caller of callers) found.push(await outcome(quotas, caller));
    return found;
  }

  test('an agent that is paused in a tenant is paused with no tenant too, but not in another tenant', async () => {
    const quotas = await start();
    await quotas.pause(acme);
    expect(await outcomes(quotas, outside, acme, beta)).toEqual(['paused', 'paused', 'allowed']);
  });

  test('under a default of 0% in a tenant, a new agent waits with no tenant, and then in the tenant', async () => {
    const quotas = await start();
    await quotas.setDefaultShare(acme, '0%');
    expect(await outcomes(quotas, outside, acme)).toEqual(['pending', 'pending']);
    await quotas.setShare(acme, '10%');
    expect(await outcomes(quotas, outside, acme)).toEqual(['allowed', 'allowed']);
  });

  test.each([
    ['0%', '50%', 'pending'],
    ['50%', '0%', 'allowed'],
  ])(
    'an agent that came with no tenant under %s keeps that in a tenant, after a default of %s',
    async (was, is, kept) => {
      const quotas = await start();
      await quotas.setDefaultShare(outside, was);
      await quotas.charge({ ...acme, agent: 'earlier' });
      expect(await outcome(quotas, outside)).toBe(kept);
      await quotas.setDefaultShare(outside, is);
      expect(await outcome(quotas, acme)).toBe(kept);
    },
  );

  test('a pause with no tenant wins over an earlier resume in a tenant', async () => {
    const quotas = await start();
    await quotas.pause(acme);
    await quotas.resume(acme);
    await quotas.pause(outside);
    expect(await outcome(quotas, acme)).toBe('paused');
  });

  test('an agent that has just called in a tenant is no new agent to a default, a pause and a resume with none', async () => {
    const quotas = await start();
    await quotas.charge(acme);
    await quotas.setDefaultShare(outside, '0%');
    await quotas.pause(outside);
    await quotas.resume(outside);
    expect(await outcome(quotas, acme)).toBe('allowed');
  });

  test.each([false, true])(
    'an agent that waits under a plan of 0% waits on in a plan of 50% (reset: %s)',
    async (isReset) => {
      const quotas = await start();
      quotas.setPolicy({ ...policy, agentShare: '0%', plans: { pro: { ...policy, agentShare: '50%' } } });
      if (isReset) await quotas.resetShare(outside);
      const onPro = { ...outside, plan: 'pro' };
      expect(await outcomes(quotas, outside, onPro)).toEqual(['pending', 'pending']);
      await expect.poll(async () => (await quotas.usage(onPro)).grants[0].pending).toBe(true);
      await quotas.resetShare(outside);
      expect(await outcome(quotas, onPro)).toBe('allowed');
    },
  );

  test('in shadow mode no agent is asked to wait, so none goes on waiting', async () => {
    const quotas = await start();
    quotas.setPolicy({ ...policy, agentShare: '0%', shadow: true });
    await quotas.charge(outside);
    quotas.setPolicy(policy);
    expect(await outcome(quotas, outside)).toBe('allowed');
  });

  test("a tenant's erasure takes its choices off the calls with no tenant", async () => {
    const quotas = await start();
    await quotas.pause(acme);
    expect(await outcome(quotas, outside)).toBe('paused');
    await quotas.settings.forget(acme);
    expect(await outcome(quotas, outside)).toBe('allowed');
  });
});

const TENANTS = [undefined, 'acme', 'beta'];
const ACTIONS = {
  call: (quotas, grant) => outcome(quotas, grant),
  callOnClosedPlan: (quotas, grant) => outcome(quotas, { ...grant, plan: 'closed' }),
  pause: (quotas, grant) => quotas.pause(grant),
  resume: (quotas, grant) => quotas.resume(grant),
  setShare: (quotas, grant, share) => quotas.setShare(grant, share),
  resetShare: (quotas, grant) => quotas.resetShare(grant),
  setDefaultShare: (quotas, grant, share) => quotas.setDefaultShare(grant, share),
  clearDefaultShare: (quotas, grant) => quotas.setDefaultShare(grant, undefined),
  setNickname: (quotas, grant, share) => quotas.setNickname(grant, share === '0%' ? '' : share),
  revoke: (quotas, grant) => quotas.revoke(grant),
  administratorPause: (quotas, grant) => grant.tenant && internalsOf(quotas).administrator.setPaused(grant, true, 'Jo'),
  administratorResume: (quotas, grant) =>
    grant.tenant && internalsOf(quotas).administrator.setPaused(grant, false, 'Jo'),
  administratorRevoke: (quotas, grant) => grant.tenant && internalsOf(quotas).administrator.revoke(grant, 'Jo'),
  forget: (quotas, grant) => quotas.settings.forget({ user: grant.user, tenant: grant.tenant }),
};
const step = fc.record({
  action: fc.constantFrom('call', 'call', 'call', ...Object.keys(ACTIONS)),
  tenant: fc.constantFrom(...TENANTS),
  agent: fc.constantFrom('a', 'b'),
  share: fc.constantFrom('0%', '10%', '80%'),
  waitMs: fc.constantFrom(1, 1, 1, 1, 1, 1, DAY_MS, 31 * DAY_MS),
});
const sequences = fc.sample(fc.array(step, { minLength: 8, maxLength: 16 }), {
  seed: Number(process.env.SEED ?? 1),
  numRuns: 60 * Number(process.env.RUNS ?? 1),
});

/** What a user of the library sees of each step, and of all accounts at the end. Each sequence has its own user. */
async function play(make) {
  const clock = { ms: Date.UTC(2030, 0, 1) };
  const now = () => clock.ms;
  const settings = await make(now);
  const plans = { closed: { ...policy, agentShare: '0%' } };
  const quotas = createQuotas({ policy: { ...policy, plans }, settings, counters: memoryCounters({ now }), now });
  const seen = [];
  for (const [i, steps] of sequences.entries()) {
    const user = `u${i}`;
    const results = [];
    for (const { action, tenant, agent, share, waitMs } of steps) {
      // In so long a wait, a running process would have written all that it has counted, and dropped its records.
      if (waitMs > 1) {
        await settings.flush();
        for (const record of settings.records.of(user)) settings.records.drop(record);
      }
      clock.ms += waitMs;
      results.push(await ACTIONS[action](Object.assign(quotas, { settings }), { user, tenant, agent }, share));
    }
    await settings.flush();
    seen.push({ steps, results, usage: await Promise.all(TENANTS.map((tenant) => quotas.usage({ user, tenant }))) });
  }
  await quotas.close();
  return seen;
}

test.each(stores.slice(1))('memory and $name agree on random calls and choices', async ({ make }) => {
  const [expected, found] = [await play(stores[0].make), await play(make)];
  for (const [i, sequence] of expected.entries())
    expect(found[i], JSON.stringify(sequence.steps.map(Object.values))).toEqual(sequence);
});

test('of the pauses and resumes that apply to a call, the latest wins', async () => {
  for (const { steps, results } of await play(stores[0].make)) {
    let made = [];
    for (const [i, { action, tenant, agent }] of steps.entries()) {
      const isHere = (choice) => choice.agent === agent && choice.tenant === tenant;
      if (action === 'forget') made = made.filter((choice) => tenant !== undefined && choice.tenant !== tenant);
      if (action === 'pause' || action === 'resume') made.push({ tenant, agent, paused: action === 'pause' });
      if (action === 'administratorPause' && results[i]) made.push({ tenant, agent, paused: true, isLocal: true });
      if (action === 'administratorResume' && results[i]) made = made.filter((one) => !(one.isLocal && isHere(one)));
      // A share of 0% pauses too.
      if (action !== 'call' || steps.some((other) => other.action === 'setShare' && other.share === '0%')) continue;
      const applies = (one) => (tenant === undefined ? !one.isLocal : (one.tenant ?? tenant) === tenant);
      const latest = made.findLast((one) => one.agent === agent && applies(one));
      expect(results[i] === 'paused', JSON.stringify(steps)).toBe(latest?.paused ?? false);
    }
  }
});
