// What an application's tests do with the built package. vitest.test.ts and node.js play these with their own fake timers.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { scheduler } from 'node:timers/promises';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { withQuotas } from '../../dist/adapters/fetch.js';
import { createIdentifier } from '../../dist/identity/index.js';
import { createQuotas } from '../../dist/index.js';
import { sqlSettings } from '../../dist/sql.js';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
export const MONTH = 31 * DAY;

export const policy = {
  user: [{ limit: 100, resets: 'monthly' }, { concurrent: 1 }],
  reserve: '0%',
  agentShare: '100%',
};
export const bot = (user) => ({ user, agent: 'bot' });

const turns = async () => {
  for (let i = 0; i < 5; i++) await scheduler.yield();
};

/** Each has a user of its own. `move` takes the clock ahead. */
const STORIES = {
  async budget(quotas, caller, move) {
    assert.equal((await quotas.charge(caller, { cost: 100 })).allowed, true);
    const { retryAfterMs } = await quotas.charge(caller);
    assert.equal((await quotas.history(caller)).get('bot').at(-1).allowed, 1);
    assert.equal((await quotas.timeline({ user: caller.user })).at(-1).allowed, 1);
    await move(retryAfterMs - 1);
    assert.equal((await quotas.charge(caller)).allowed, false);
    await move(1);
    assert.equal((await quotas.charge(caller)).remaining, 99);
    assert.equal((await quotas.usage(caller)).limits[0].used, 1);
    const [row] = await quotas.report({ by: 'user', user: caller.user, from: Math.max(0, Date.now() - 2 * MONTH) });
    assert.deepEqual([row.allowed, row.refused], [2, 2]);
  },

  async holds(quotas, caller, move) {
    const slotsUsed = async () => (await quotas.usage(caller)).limits[1].used;
    const held = await quotas.hold(caller);
    await move(MONTH);
    assert.equal(await slotsUsed(), 1);
    await move(MINUTE);
    assert.equal((await quotas.hold(caller)).allowed, false);
    await held.detach(MINUTE);
    await move(MINUTE - 1);
    assert.equal(await slotsUsed(), 1);
    await move(1);
    assert.equal(await slotsUsed(), 0);
  },

  async exceptions(quotas, caller, move) {
    const user = { user: caller.user };
    const left = async () => (await quotas.charge(caller, { cost: 0 })).remaining;
    await quotas.override(user, { limits: [{ limit: 200, resets: 'monthly' }], until: Date.now() + MINUTE });
    await quotas.topUp(user, { requests: 50 }, { id: caller.user, until: Date.now() + 2 * MINUTE });
    assert.equal(await left(), 250);
    await move(MINUTE);
    assert.equal(await left(), 150);
    await move(MINUTE);
    assert.equal(await left(), 100);
    await quotas.setShare(caller, '10%');
    await quotas.pause(caller);
    await move(MONTH);
    assert.equal((await quotas.charge(caller)).reason, 'paused');
    await quotas.resume(caller);
    assert.equal(await left(), 10);
  },

  async events(quotas, caller, move) {
    const heard = [];
    quotas.events.on('threshold', ({ percent, scope }) => scope === 'user' && heard.push(percent));
    quotas.events.on('usage', ({ at }) => heard.push(at - Date.now()));
    for (let month = 0; month < 2; month++) {
      await quotas.charge(caller, { cost: 80 });
      await quotas.charge(caller, { cost: 20 });
      await turns();
      while (heard.length < 4) await once(quotas.events, 'threshold');
      assert.deepEqual(heard.splice(0).sort(), [0, 0, 100, 80]);
      await move(MONTH);
    }
    quotas.events.removeAllListeners();
  },
};

async function waiting(quotas, caller, advance) {
  const held = await quotas.hold(caller);
  const wait = async (meanwhile) => {
    const decision = quotas.hold(caller, { waitMs: 5000 });
    await turns();
    await meanwhile();
    return decision;
  };
  assert.equal((await wait(() => advance(5000))).reason, 'exhausted');
  assert.equal((await wait(held.release)).allowed, true);
  assert.equal((await wait(() => quotas.pause(caller).then(() => advance(200)))).reason, 'paused');
  await quotas.resume(caller);
}

/** Middleware behind tokens that last for `lifeMs`, from an issuer that is only a function. */
async function serviceOf(quotas) {
  const [issuer, audience] = ['https://login.example.com', 'https://api.example.com'];
  let published;
  const fetch = async () => Response.json({ keys: [published] });
  const identify = createIdentifier({ quotas, issuer, jwks: `${issuer}/jwks`, audience, firstParty: [], fetch });
  const route = withQuotas({ quotas, identify, cost: 100 }, () => new Response(null, { status: 204 }));
  return {
    async tokenFor(sub, lifeMs) {
      const { publicKey, privateKey } = await generateKeyPair('ES256');
      published = { ...(await exportJWK(publicKey)), kid: sub };
      return new SignJWT({ iss: issuer, aud: audience, sub, client_id: 'bot', exp: (Date.now() + lifeMs) / 1000 })
        .setProtectedHeader({ alg: 'ES256', typ: 'at+jwt', kid: sub })
        .sign(privateKey);
    },
    call: (token) => route(new Request(audience, { headers: { authorization: `Bearer ${token}` } })),
  };
}

async function requests({ tokenFor, call }, move) {
  const token = await tokenFor('web', 2 * MONTH);
  assert.equal((await call(token)).status, 204);
  const refused = await call(token);
  assert.equal(refused.status, 429);
  await move(1000 * Number(refused.headers.get('retry-after')));
  assert.equal((await call(token)).status, 204);
  await move(2 * MONTH);
  assert.equal((await call(token)).status, 401);
}

/**
 * `timers` has `on`, `off`, `advance`, which runs timers, and `move`, which may only set the clock. If `fakesDate` is false,
 * only what timers alone decide is played. `when` says when they are turned on.
 */
export async function play({ on, off, advance, move, fakesDate = true }, when, store) {
  const folder = mkdtempSync(join(tmpdir(), 'grantquota-'));
  try {
    if (when === 'before createQuotas') on();
    const settings = store === 'SQLite' ? await sqlSettings({ url: join(folder, 'quotas.db') }) : undefined;
    const quotas = createQuotas({ policy, settings });
    const service = await serviceOf(quotas);
    if (when === 'after calls') {
      await quotas.hold(bot('early'));
      on();
    }
    if (fakesDate) {
      for (const [name, story] of Object.entries(STORIES)) await story(quotas, bot(name), move);
      await requests(service, move);
    }
    await waiting(quotas, bot('waiting'), advance);
    await quotas.pause(bot('late'));
    await advance(1);
    off();

    await quotas.resume(bot('late'));
    assert.equal((await quotas.charge(bot('late'))).remaining, 99);
    assert.equal((await quotas.report({ by: 'user', user: 'late' }))[0].allowed, 1);
    assert.equal((await quotas.hold(bot('waiting'), { waitMs: 1 })).reason, 'exhausted');
    assert.equal((await service.call(await service.tokenFor('real', MINUTE))).status, 204);

    on();
    await quotas.charge(bot('last'));
    await quotas.close();
  } finally {
    off();
    rmSync(folder, { recursive: true });
  }
}

export const SETUPS = ['before createQuotas', 'after calls'].flatMap((when) =>
  ['memory', 'SQLite'].map((store) => [when, store]),
);
