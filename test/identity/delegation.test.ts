import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createIdentifier } from '../../src/identity/index.ts';
import { memoryCounters } from '../../src/index.ts';
import { named } from '../../src/policy/caller.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { configFile } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { startIssuer } from '../support/issuer.ts';

const user = [{ limit: 10, per: '1h' }];
const PARENT = { user: 'u1', agent: 'parent' };
const DELEGATED = { ...PARENT, actors: ['planner', 'worker'] };
const ai = (sub) => ({ sub, sub_profile: 'service ai_agent' });

/** The claim for these actors, the earliest first. */
const act = (...actors) =>
  actors.reduce((act, actor) => ({ ...(typeof actor === 'string' ? { sub: actor } : actor), act }), undefined);

async function identifierWith(policy = {}, auth = (issuer) => ({ ...issuer.auth, firstParty: ['web-app', 'own'] })) {
  const issuer = await startIssuer();
  onTestFinished(issuer.close);
  const quotas = createQuotas({ policy: { user, ...policy } });
  const identify = createIdentifier({ ...auth(issuer), quotas });
  const identityOf = async (claims) => {
    const authorization = `Bearer ${await issuer.sign({ sub: 'u1', client_id: 'server', ...claims })}`;
    return identify(new Request('http://localhost/', { headers: { authorization } }));
  };
  return { quotas, identityOf, callerOf: async (claims) => (await identityOf(claims)).caller };
}

describe('a token with a chain of actors', () => {
  test('is paid for by the earliest that is not first-party, preferring an AI agent, and is never the person', async () => {
    const { callerOf } = await identifierWith();
    const payers = [
      [act('parent', 'worker'), 'parent'],
      [act('web-app', 'agent', 'server'), 'agent'],
      [act('portal', ai('agent'), ai('worker'), 'server'), 'agent'],
      [act('portal', { sub: 'agent', sub_profile: ['ai_agent'] }), 'agent'],
      [act(ai('own'), 'agent'), 'agent'],
      [act('web-app', 'own'), 'own'],
      [act(ai('own'), 'web-app'), 'own'],
      [act({}, 'parent', {}, 'worker'), 'parent'],
    ];
    for (const [act, agent] of payers) expect(await callerOf({ act, client_id: 'web-app' })).toMatchObject({ agent });
    expect(await callerOf({ act: act('parent', {}) })).toMatchObject({ ...PARENT, actors: ['parent', 'server'] });
  });

  test('is refused if the chain is too deep, or an actor has a bad id', async () => {
    const { identityOf } = await identifierWith();
    const chain = (length) => ({ act: act(...Array.from({ length }, (_, i) => `a${i}`)) });
    expect((await identityOf(chain(16))).caller.agent).toBe('a0');
    expect((await identityOf(chain(17))).detail).toBe("The token's act claim nests more than the limit of 16 actors.");
    expect((await identityOf({ act: act('(unknown)', 'worker') })).detail).toMatch('act.act.sub claim is a reserved');
  });

  test('is read in the same way by introspection', async () => {
    const claims = { active: true, sub: 'u1', client_id: 'server', act: act('parent', 'server') };
    const identityOf = createIdentifier({
      quotas: createQuotas({ policy: { user } }),
      issuer: 'https://login.example.com',
      audience: 'api',
      firstParty: [],
      introspection: { url: 'https://login.example.com/introspect', clientId: 'id', clientSecret: 'secret' },
      fetch: async () => Response.json({ ...claims, aud: 'api' }),
    });
    const { caller } = await identityOf(new Request('http://localhost/', { headers: { authorization: 'Bearer x' } }));
    expect(caller).toMatchObject({ ...PARENT, actors: ['parent', 'server'] });
  });

  test("gets an operator's standing only from the client that is calling", async () => {
    const policy = { operators: { acme: { clients: ['parent'] } }, unverified: { access: 'deny' } };
    const { quotas, callerOf } = await identifierWith(policy);
    const reasonOf = async (caller) => (await quotas.charge(caller)).reason;
    expect(await reasonOf(await callerOf({ act: act('parent', 'server') }))).toBe('denied');
    expect(await reasonOf(DELEGATED)).toBe('denied');
    expect(await reasonOf(await callerOf({ client_id: 'parent', act: act('parent', 'worker') }))).toBeUndefined();
  });

  test("does not escape a denial, a block or a cap of an actor's operator", async () => {
    const operators = {
      bad: { clients: ['scraper'], access: 'deny' },
      acme: { clients: ['parent'], maxShare: '20%' },
    };
    const { quotas, callerOf } = await identifierWith({ operators });
    for (const chain of [['scraper'], ['scraper', 'server'], ['agent', 'scraper', 'server']]) {
      const refused = { reason: 'denied', scope: 'operator' };
      expect(await quotas.charge(await callerOf({ act: act(...chain) }))).toMatchObject(refused);
    }
    const caller = await callerOf({ act: act('parent', 'server') });
    expect((await quotas.charge(caller)).remaining).toBe(1);
    await quotas.block({ operator: 'acme' });
    expect(await quotas.charge(caller)).toMatchObject({ reason: 'denied', scope: 'operator' });
  });

  test("has a second issuer's prefix on every actor, whose origin is still denied", async () => {
    const operators = { bad: { origins: ['https://bad.example'], access: 'deny' } };
    const { quotas, callerOf } = await identifierWith({ operators }, ({ auth }) => ({
      ...auth,
      issuer: 'https://first.example.com',
      issuers: [{ ...auth, prefix: 'partner:' }],
    }));
    expect(await callerOf({ act: act('web-app', 'parent', 'server') })).toMatchObject({
      agent: 'partner:parent',
      actors: ['partner:web-app', 'partner:parent', 'partner:server'],
    });
    const caller = await callerOf({ act: act('https://bad.example/app', 'server') });
    expect((await quotas.charge(caller)).reason).toBe('denied');
  });
});

describe('a caller with actors', () => {
  test.each(['parent', 'planner', 'worker'])('is refused and cut while %s is paused or blocked', async (agent) => {
    const quotas = createQuotas({ policy: { user } });
    const grant = { user: 'u1', agent };
    for (const [reason, stop, undo] of [
      ['denied', () => quotas.block({ agent }), () => quotas.unblock({ agent })],
      ['paused', () => quotas.pause({ ...grant, tenant: 'acme' }), () => quotas.resume(grant)],
      ['paused', () => quotas.pause(grant), () => quotas.resume(grant)],
    ]) {
      expect((await quotas.charge(DELEGATED)).allowed).toBe(true);
      const cut = new Promise((resolve) => quotas.onPause(DELEGATED, resolve));
      await stop();
      expect(await cut).toBe(reason);
      expect((await quotas.charge(DELEGATED)).reason).toBe(reason);
      expect((await internalsOf(quotas).status(DELEGATED)).refusal.reason).toBe(reason);
      expect((await quotas.charge(PARENT, { cost: 0 })).allowed).toBe(agent !== 'parent');
      expect((await quotas.charge(DELEGATED)).reason).toBe(reason);
      await undo();
    }
  });

  test('is refused for a blocked actor even if it is a machine', async () => {
    const { quotas, callerOf } = await identifierWith();
    await quotas.block({ agent: 'worker' });
    const caller = await callerOf({ sub: 'server', act: act('worker') });
    expect([caller.machine, (await quotas.charge(caller)).reason]).toEqual([true, 'denied']);
  });

  test("does not rename its parent's grant", () => {
    expect(named(DELEGATED, 'Worker').agentName).toBeUndefined();
    expect(named({ ...PARENT, actors: ['web-app', 'parent'] }, 'Parent').agentName).toBe('Parent');
  });

  test.each([
    [{ ...PARENT, actors: 'worker' }, 'must be a list'],
    [{ ...PARENT, actors: Array(17).fill('a') }, 'at most 16'],
    [{ ...PARENT, actors: ['a', ''] }, 'actors[1]'],
    [{ user: 'u1', person: true, actors: ['worker'] }, 'must have an agent'],
  ])('is an error if it is %j', async (caller, words) => {
    await expect(createQuotas({ policy: { user } }).charge(caller)).rejects.toThrow(words);
  });
});

describe('in the gateway', () => {
  const through = async ({ issuer }, ...actors) => {
    const token = await issuer.sign({ sub: 'u1', client_id: actors.at(-1), act: act(...actors) });
    return { headers: { authorization: `Bearer ${token}` } };
  };

  test("nine workers spend their parent's one share, and stop when it is paused", async () => {
    const site = await startSite({ policy: { user } });
    const statuses = [];
    for (let i = 0; i < 9; i++) statuses.push((await site.call('/', await through(site, 'parent', `w${i}`))).status);
    expect(statuses).toEqual([200, 200, 200, 200, 200, 429, 429, 429, 429]);
    expect((await site.gateway.quotas.usage({ user: 'u1' })).grants.map(({ agent }) => agent)).toEqual(['parent']);
    expect(site.seen[0].headers).toMatchObject({ 'grantquota-agent': 'w0', 'grantquota-payer': 'parent' });

    await site.gateway.quotas.pause(PARENT);
    const { status, body } = await site.call('/', await through(site, 'parent', 'fresh'));
    expect([status, JSON.parse(body).detail]).toEqual([403, expect.stringContaining('that this call came through')]);
  });

  test("another process's pause of the outermost actor cuts a stream, and refuses the next call", async () => {
    const settings = join(configFile(''), '../settings.db');
    const site = await startSite({ settings }, (_, response) => response.flushHeaders());
    const other = createQuotas({
      policy: { user },
      counters: memoryCounters(),
      settings: await sqlSettings({ url: settings }),
    });
    onTestFinished(() => other.close());
    const options = await through(site, 'parent', 'worker');
    const body = text(await site.stream('/', options)).catch(() => 'cut');
    await other.pause({ user: 'u1', agent: 'worker' });
    expect(await body).toBe('cut');
    expect((await site.call('/', options)).status).toBe(403);
  });
});
