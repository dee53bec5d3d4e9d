// What `usage` and the pages say about an agent, beside that agent's real next decision.

import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { accountPage } from '../../src/account/index.ts';
import { adminConsole } from '../../src/console/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { textOf as consoleTextOf } from '../console/site.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis } from '../support/redis.ts';
import { sharedRedis } from '../support/shared-servers.ts';
import { countersAt, newPrefix } from '../support/shared-stores.ts';
import { START } from '../support/stores.ts';
import { textOf } from './scenes.ts';
import { PAGE } from './site.ts';

const tokens = (limit, period) => [{ limit, unit: 'tokens', ...period }];
const ROOMY = tokens(10_000, { resets: 'daily' });
const POLICIES = [{ per: '1m' }, { per: '24h' }, { resets: 'daily' }].flatMap((period) => [
  { user: tokens(137, period) },
  { user: ROOMY, operators: { Acme: { clients: ['a', 'b'], limits: tokens(137, period) } } },
  { user: ROOMY, tenant: { limits: tokens(137, period) } },
  { user: ROOMY, service: tokens(137, period) },
]);

const ON_THE_ACCOUNT_PAGE = {
  grant: /its (whole )?share of your 137 tokens/,
  agents: /(agents together have reached their part|left for agents|still free) of your 137 tokens/,
  user: /(You and your agents together have reached|left for agents of) your 137 tokens/,
  operator: /all agents from Acme share/,
  tenant: /your whole organisation shares/,
  service: /all users of this service share/,
};

const IN_THE_CONSOLE = {
  grant: 'Its own share of 137 tokens',
  agents: 'What all the user’s agents may use of 137 tokens',
  user: 'The user’s whole quota of 137 tokens',
  operator: 'The pool for operator Acme of 137 tokens',
  tenant: 'The pool for tenant t of 137 tokens',
  service: 'The service’s pool of 137 tokens',
};

const step = fc.record({
  user: fc.constantFrom('ada', 'ada', 'ada', 'bob'),
  agent: fc.constantFrom('a', 'a', 'b', 'b', undefined),
  tokens: fc.constantFrom(1, 5, 20, 30, 45, 60, 75, 120),
  isHold: fc.boolean(),
  afterMs: fc.integer({ min: 1100, max: 4000 }),
});

async function inMemory(policy, now) {
  const settings = memorySettings({ now });
  const quotas = createQuotas({ policy, settings, now });
  return { caller: quotas, viewer: quotas, sync: async () => {} };
}

async function inTwoProcesses(policy, now) {
  const [url, prefix, file] = [await sharedRedis(), newPrefix(), join(scratchFolder(), 'settings.db')];
  const start = (settings) => createQuotas({ policy, settings, counters: countersAt({ url, prefix, now }), now });
  const settings = await sqlSettings({ url: file, now });
  const [caller, viewer] = [start(settings), start(await sqlSettings({ url: file, now }))];
  return { caller, viewer, sync: () => settings.flush() };
}

describe.each([
  { name: 'in memory', open: inMemory, present: true, numRuns: 3 },
  { name: 'in two processes, on Redis and SQL', open: inTwoProcesses, present: hasRedis, numRuns: 1 },
])('$name', ({ open, present, numRuns }) => {
  test.skipIf(!present)('the reason that is shown is that of the next decision, at every scope', async () => {
    const seen = new Set();
    for (const [i, policy] of POLICIES.entries()) {
      const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 20 }), async (steps) => {
        const clock = { now: START };
        const now = () => clock.now;
        const processes = await open(policy, now);
        try {
          for (const one of steps) await takeStep(one, processes, clock, seen);
        } finally {
          await Promise.all([processes.caller.close(), processes.viewer.close()]);
        }
      });
      await fc.assert(property, { seed: 25 + i, numRuns, endOnFailure: true });
    }
    const remedies = ['wait', 'share', 'limit', 'smaller-call', 'kept'];
    expect(seen).toEqual(new Set([...Object.keys(ON_THE_ACCOUNT_PAGE), ...remedies]));
  });
});

async function takeStep({ user, agent, tokens, isHold, afterMs }, { caller, viewer, sync }, clock, seen) {
  const account = { user, tenant: 't' };
  const grant = { ...account, agent };
  async function call() {
    const who = agent ? grant : { ...account, person: true };
    const decision = await (isHold ? caller.hold(who, { cost: { tokens } }) : caller.charge(who, { cost: { tokens } }));
    await decision.release?.();
    await sync();
    return decision;
  }
  async function shown() {
    const { refusal } = (await viewer.usage(account)).grants.find((one) => one.agent === agent);
    return refusal?.intermittent ? undefined : refusal;
  }

  clock.now += afterMs;
  const first = await call();
  if (agent === undefined) return;
  if (first.allowed) return expect((await shown())?.since).toBeUndefined();

  clock.now += afterMs;
  const refusal = await shown();
  const card = await cardOf(viewer, grant, clock);
  const row = await consoleRowOf(viewer, grant, clock);
  const next = await call();
  expect(next.allowed).toBe(refusal === undefined);
  if (next.allowed) return expect(card + row).not.toMatch(/Out of quota|Held back|too large|Passes: (in|Never)/);

  const { reason, scope, limit, until, remedy } = refusal;
  expect([reason, scope, limit.name]).toEqual([next.reason, next.scope, next.violations[0].limit.name]);
  expect(refusal.cost).toEqual({ requests: 1, tokens });
  expect(until).toBe(next.retryAfterMs && clock.now + next.retryAfterMs);
  expect(card).toMatch(ON_THE_ACCOUNT_PAGE[scope]);
  if (!card.includes('stuck in a loop')) {
    expect(card).toContain(until === undefined ? 'Waiting will not help' : 'It can call again in');
    expect(/share (to|of) at least/.test(card)).toBe(remedy.kind === 'share');
  }
  expect(card.includes('kept for quieter')).toBe(remedy.kind === 'kept');
  const spansUsers = !['grant', 'agents', 'user'].includes(scope);
  if (spansUsers) expect(card.split('Used today')[0]).not.toContain('137');
  expect(row).toContain(IN_THE_CONSOLE[scope]);
  expect(row).toContain(until === undefined ? 'Passes: Never' : 'Passes: in');
  expect(/A share of (\d+%)/.exec(row)?.[1]).toBe(remedy.share);
  seen.add(scope).add(remedy.kind);

  if (remedy.kind === 'share') {
    await caller.setShare(grant, `${Number.parseInt(remedy.share, 10) - 1}%`);
    expect(await call()).toMatchObject({ allowed: false });
    await caller.setShare(grant, remedy.share);
    expect((await call()).reason).toBe(remedy.thenWait ? 'exhausted' : undefined);
    await caller.resetShare(grant);
  } else if (until !== undefined && afterMs % 3 === 0) {
    // A rolling pool learns from each retry how much to keep for others, and may then let the call in sooner.
    clock.now = until - 1;
    if (!spansUsers || limit.period.kind === 'calendar') expect(await call()).toMatchObject({ allowed: false });
    clock.now = until;
    expect(await shown()).toBeUndefined();
    expect(await call()).toMatchObject({ allowed: true });
  }
}

async function cardOf(quotas, { agent, ...account }, clock): Promise<string> {
  const page = accountPage({ quotas, user: () => account, now: () => clock.now, allowVolatileSettings: true });
  const cards = (await (await page(new Request(PAGE))).text()).split('data-agent>');
  return textOf(new Response(cards.find((card) => card.includes(`<h3><bdi>${agent}<`))));
}

async function consoleRowOf(quotas, { agent, ...account }, clock): Promise<string> {
  const page = adminConsole({ quotas, staff: () => ({ name: 'Sam' }), now: () => clock.now });
  const body = await (await page(new Request(`${PAGE}?${new URLSearchParams({ view: 'user', ...account })}`))).text();
  const rows = /<section id="refusals".*?<\/section>/s.exec(body)?.[0].match(/<tr.*?<\/tr>/gs) ?? [];
  return rows.map(consoleTextOf).find((row) => row.startsWith(` ${agent} `)) ?? '';
}
