import { readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { configSchema } from '../../src/gateway/config.ts';
import { adminConfig, SECRET, serve } from '../admin/serve.ts';
import { runCli } from '../support/cli.ts';
import { configFile } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { createDatabase, hasPostgres, queryPostgres, startPostgres } from '../support/postgres.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';
import { startTap } from '../support/tap.ts';
import { runSupport } from './in-process.ts';

const PASSWORD = 'tiger-lily-7';
const withPassword = (url) => Object.assign(new URL(url), { password: PASSWORD }).href;

/** With no admin.secret, so that commands open the stores themselves. */
const offlineConfig = async (stores) =>
  configFile((await adminConfig(stores)).text.replace('secret:', 'chargeSecret:'));

describe.skipIf(!hasPostgres)('with only `counters: postgres://…`', () => {
  let server;
  beforeAll(async () => {
    server = await startPostgres();
    return server.stop;
  });

  test('two gateways share use and pauses, keep no file, and `usage` reads the database', async () => {
    const stores = `counters: ${withPassword(await createDatabase(server.url))}`;
    async function start() {
      const { text, url } = await adminConfig(stores);
      const file = configFile(text);
      const headers = { authorization: `Bearer ${SECRET}` };
      const post = async (name, body) =>
        (await fetch(`${url}/v1/${name}`, { method: 'POST', headers, body: JSON.stringify(body) })).json();
      return { ...(await serve(file)), file, post };
    }
    const [one, two] = await Promise.all([start(), start()]);
    const caller = { user: 'ann', agent: 'a' };
    await one.post('charge', { caller, cost: 2 });
    await two.post('charge', { caller });
    await one.post('pause', caller);
    await expect.poll(async () => (await two.post('charge', { caller, cost: 0 })).reason, EVENTUALLY).toBe('paused');
    for (const { child, ended, file } of [one, two]) {
      child.kill('SIGTERM');
      const { code, stdout, stderr } = await ended;
      expect([code, readdirSync(dirname(file))]).toEqual([0, ['grantquota.yaml']]);
      expect(stdout + stderr).not.toContain(PASSWORD);
    }

    const { code, stdout } = await runSupport(['usage', 'ann', '--json', '-c', await offlineConfig(stores)]);
    expect(code).toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({ limits: [{ used: 3 }], grants: [{ agent: 'a', paused: true }] });
  });

  test('the mapping form sets the prefix and the outage mode', async () => {
    const url = await createDatabase(server.url);
    const tap = await startTap(url);
    const counters = { url: tap.url, prefix: 'mine_', onOutage: 'deny', timeout: '20s' };
    const site = await startSite({ counters, settings: url });
    expect((await site.call()).status).toBe(200);
    expect(await queryPostgres(url, 'select key from mine_logs')).toHaveLength(1);
    tap.goAway();
    expect((await site.call()).status).toBe(503);
  });

  test('`usage` fails, and shows no zeros, while the counters are away', async () => {
    const url = await createDatabase(server.url);
    const tap = await startTap(url);
    tap.goAway();
    const file = await offlineConfig(`counters: ${withPassword(tap.url)}\nsettings: ${url}`);
    const { code, stdout, stderr } = await runCli(['usage', 'ann', '-c', file]);
    expect({ code, stdout }).toEqual({ code: 1, stdout: '' });
    expect(stderr).toMatch(/^the counter store .* does not answer/);
    expect(stderr).not.toContain(PASSWORD);
  });
});

describe('a config with counters in PostgreSQL', () => {
  const url = `postgres://ann:${PASSWORD}@127.0.0.1:1/db`;
  const rest = {
    upstream: 'http://127.0.0.1:1',
    auth: { issuer: 'http://127.0.0.1:1', audience: 'api', firstParty: [] },
    policy: { user: [{ limit: 10, per: '1h' }] },
  };

  test('passes `check`, which names the stores and not the URL', async () => {
    const { code, stdout } = await runCli(['check', '-c', await offlineConfig(`counters: ${url}`)]);
    expect(code).toBe(0);
    expect(stdout).toContain('Counters are in PostgreSQL.\nSettings are in PostgreSQL.');
    expect(stdout).not.toContain(PASSWORD);
  });

  test('keeps settings in the same database, unless it names another place', () => {
    for (const counters of [url, { url, prefix: 'mine_' }]) {
      expect(configSchema.parse({ ...rest, counters }).settings).toBe(url);
      expect(configSchema.parse({ ...rest, counters, settings: 'memory' }).settings).toBe('memory');
    }
  });

  test.each([
    ['prefix', { prefix: 'gq:' }, /lower-case/],
    ['tls', { tls: { ca: './ca.pem' } }, /sslmode/],
    ['url', { url: `postgres://ann:${PASSWORD}/#@127.0.0.1:1/db` }, /percent-encoded/],
  ])('is refused for a wrong %s', (key, changes, message) => {
    const { error } = configSchema.safeParse({ ...rest, counters: { url, ...changes } });
    expect(error.issues).toMatchObject([{ path: ['counters', key], message: expect.stringMatching(message) }]);
    expect(error.message).not.toContain(PASSWORD);
  });
});
