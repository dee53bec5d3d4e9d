import { describe, expect, test } from 'vitest';
import { agent, fleetOn, SOON, settingsStores, startReceiver } from './fleet.ts';

const policy = { user: [{ limit: 2, per: '1h' }] };

/** Calls each process in turn. */
async function call(fleet, pass, times, everyMs, caller = agent) {
  for (let n = 0; n < times; n++) {
    await fleet[n % fleet.length].charge(caller);
    pass(everyMs);
  }
}

/** Asking a process for its loops has it store what it has seen. */
async function save(fleet) {
  for (const quotas of fleet) await quotas.loops();
}

describe.each(settingsStores())('with settings in $name', (store) => {
  test('a process that sees no calls lists a loop that nobody listens for, until soon after it stops', async () => {
    const { start, pass } = await fleetOn(store);
    const [gateway, reader] = [await start({ policy, listens: false }), await start({ policy, listens: false })];
    const caller = { user: 'Ann@Example.com', tenant: 't\u0000', agent: 'a1' };
    const sinceMs = Date.now() + 200;
    await call([gateway], pass, 40, 200, caller);
    await save([gateway]);
    const refusal = { reason: 'exhausted', scope: 'grant', limit: '1h' };
    const loop = { ...caller, user: 'ann@example.com', retries: 38, sinceMs, lastMs: Date.now() - 200, refusal };
    for (const filter of [undefined, { tenant: caller.tenant }, { user: caller.user }])
      expect(await reader.loops(filter)).toEqual([loop]);
    for (const filter of [{ tenant: 't' }, { user: 'u2' }]) expect(await reader.loops(filter)).toEqual([]);
    pass(10_000);
    expect(await reader.loops()).toEqual([]);
  });

  test('a loop spread over several processes is found, and fires once however long it lasts', async () => {
    const { start, pass, heard } = await fleetOn(store);
    const fleet = [await start({ policy }), await start({ policy }), await start({ policy })];
    await call(fleet, pass, 31, 500);
    await save(fleet);
    expect(await fleet[0].loops()).toMatchObject([{ ...agent, retries: 27 }]);
    await expect.poll(() => heard.loop, SOON).toMatchObject([agent]);
    for (let n = 0; n < 4; n++) await call(fleet, pass, 30, 1000).then(() => save(fleet));
    await Promise.all(fleet.map((quotas) => quotas.close()));
    const restarted = await start({ policy });
    await call([restarted], pass, 30, 500);
    await restarted.close();
    expect(heard.loop).toHaveLength(1);

    pass(60_000);
    const later = await start({ policy });
    await call([later], pass, 30, 500);
    await later.close();
    expect(heard.loop).toHaveLength(2);
  });
});

test('an agent that starts to wait as told is no longer listed, although it is still refused', async () => {
  const { start, pass } = await fleetOn();
  const quotas = await start({ policy: { user: [{ limit: 4, per: '2s' }] } });
  await call([quotas], pass, 100, 100);
  expect(await quotas.loops()).toHaveLength(1);
  for (let round = 0; round < 12; round++) {
    const decisions = await Promise.all(Array.from({ length: 30 }, () => quotas.charge(agent)));
    pass(Math.max(1000, decisions.at(-1).retryAfterMs));
  }
  expect(await quotas.loops()).toEqual([]);
});

test('a loop fires once for listeners and once for webhooks, whichever process has them', async () => {
  const { start, pass, heard } = await fleetOn();
  const receiver = await startReceiver();
  for (const listens of [false, true, false, true]) {
    const quotas = await start({ policy, listens, webhooks: listens ? [] : [receiver.webhook] });
    await call([quotas], pass, 40, 1000);
    await quotas.close();
  }
  expect([heard.loop.length, receiver.requests.length]).toEqual([1, 1]);
});

test('an agent that keeps its slow pace through a short pause is never listed', async () => {
  const { start, pass } = await fleetOn();
  const quotas = await start();
  await quotas.pause(agent);
  await call([quotas], pass, 10, 1000);
  expect(await quotas.loops()).toEqual([]);
  await expect(quotas.loops({ user: 5 })).rejects.toThrow('loops.user: must be text');
});
