import { execFileSync, spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { adminConfig, SECRET, serve } from '../admin/serve.ts';
import { configFile } from '../support/files.ts';
import { newPrefix, onRedisAndPostgres } from '../support/shared-stores.ts';
import { startTap } from '../support/tap.ts';

const hasPrlimit = spawnSync('prlimit', ['--version']).status === 0;

async function setUp(stores, period) {
  const { text, url } = await adminConfig(stores);
  const file = configFile(text.replace('per: 1h', period));
  /** Gives what is left of the agent's share of 5. */
  async function charge(user) {
    const body = JSON.stringify({ caller: { user, agent: 'a' } });
    const reply = await fetch(`${url}/v1/charge`, {
      method: 'POST',
      headers: { authorization: `Bearer ${SECRET}` },
      body,
    });
    return (await reply.json()).remaining;
  }
  return { file, charge };
}

function terminate(gateway) {
  gateway.child.kill('SIGTERM');
  return gateway.ended;
}

describe.skipIf(!hasPrlimit)('SIGTERM with a full disk', () => {
  /** With a limit of 0 on the size of its files, each write of the gateway fails. */
  const limitFiles = ({ child }, size) => execFileSync('prlimit', [`--pid=${child.pid}`, `--fsize=${size}:`]);

  test('ends with an error that says whose use was lost', async () => {
    const { file, charge } = await setUp('', 'per: 30d');
    const gateway = await serve(file);
    limitFiles(gateway, 0);
    expect([await charge('ann'), await charge('bob')]).toEqual([4, 4]);
    const { code, stderr } = await terminate(gateway);
    expect(code).toBe(1);
    expect(stderr).toMatch(/^counters could not be saved .*lost since .*the use of 2 users[^\n]*\n$/);
    expect(stderr).toContain('reports have lost 2 allowed and 0 refused calls');
  });

  test('ends well and loses nothing if there is room again', async () => {
    const { file, charge } = await setUp('', 'per: 30d');
    const gateway = await serve(file);
    limitFiles(gateway, 0);
    await charge('ann');
    await gateway.printed(/the counters could not be saved/);
    limitFiles(gateway, 'unlimited');
    expect(await terminate(gateway)).toMatchObject({ code: 0, stderr: '' });
    await serve(file);
    expect(await charge('ann')).toBe(3);
  });
});

onRedisAndPostgres((store) => {
  async function chargeInOutage(period) {
    const tap = await startTap(store.url);
    const counters = JSON.stringify({ url: tap.url, prefix: newPrefix(), timeout: '20s' });
    const { file, charge } = await setUp(`counters: ${counters}\nsettings: memory`, period);
    const gateway = await serve(file);
    await charge('ann');
    tap.goAway();
    await charge('ann');
    await charge('bob');
    return gateway;
  }

  test('SIGTERM in an outage ends with an error that says whose use of budgets was lost', async () => {
    const { code, stderr } = await terminate(await chargeInOutage('per: 30d'));
    expect(code).toBe(1);
    expect(stderr).toMatch(new RegExp(`^what 2 users .* is lost: ${store.name} does not answer\n$`));
  });

  test.runIf(store.name === 'Redis')('SIGTERM in an outage ends well if only a minute’s use is lost', async () => {
    expect(await terminate(await chargeInOutage('per: 1m'))).toMatchObject({ code: 0, stderr: '' });
  });
});
