import { randomUUID } from 'node:crypto';
import { copyFileSync, readFileSync } from 'node:fs';
import { Server } from 'node:net';
import { join } from 'node:path';
import { pino } from 'pino';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { migrateStores } from '../../src/cli/migrate.ts';
import { loadConfig } from '../../src/config/load.ts';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { startGateway } from '../../src/gateway/gateway.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { sqlSettings } from '../../src/sql.ts';
import { adminConfig } from '../admin/serve.ts';
import { databases, query } from '../settings/databases.ts';
import { runCli } from '../support/cli.ts';
import { configFile, scratchFolder } from '../support/files.ts';
import { hasPostgres } from '../support/postgres.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { freePort } from '../support/server.ts';
import { runSupport } from './in-process.ts';

const fixture = (name) => new URL(`../fixtures/format-1/${name}`, import.meta.url);
const fileWith = async (stores) => configFile((await adminConfig(stores)).text);
const formatOf = async (url) => (await query(url, 'select format from grantquota_state'))[0].format;

function sqliteOfFormat1() {
  const path = join(scratchFolder(), 'settings.db');
  copyFileSync(fixture('settings.sqlite'), path);
  return path;
}

async function serve(file) {
  const gateway = await startGateway(await loadConfig(file), { logger: pino({ enabled: false }) });
  onTestFinished(() => gateway.close());
  return gateway;
}
const migrate = async (file) => migrateStores(await loadConfig(file));

describe.skipIf(!hasRedis)('with a Redis user that lacks a command', () => {
  let url;
  let weakUrl;
  beforeAll(async () => {
    const server = await startRedis({ args: ['--user', 'weak', 'on', '>pw', '~*', '+@all', '-lset'] });
    url = server.url;
    weakUrl = url.replace('//', '//weak:pw@');
    return server.stop;
  });

  test.each([
    ['the gateway', serve],
    ['migrate', migrate],
  ])('%s leaves the tables as they are until Redis answers and allows it', async (_, upgrade) => {
    const settings = sqliteOfFormat1();
    const run = async (counters) => upgrade(await fileWith(`counters: ${counters}\nsettings: ${settings}`));
    await expect(run(weakUrl)).rejects.toThrow(/lacks \+lset/);
    await expect(run(`redis://127.0.0.1:${await freePort()}`)).rejects.toThrow(/Redis does not answer/);
    expect(await formatOf(settings)).toBe(1);
    await run(url);
    expect(await formatOf(settings)).toBe(3);
  });

  test('so does the library, as the manual sets it up', async () => {
    const [settings, counters] = [sqliteOfFormat1(), redisCounters({ url: weakUrl })];
    onTestFinished(() => counters.close());
    await expect(sqlSettings({ url: settings, beforeMigration: () => counters.check() })).rejects.toThrow(/\+lset/);
    expect(await formatOf(settings)).toBe(1);
  });
});

test('tables in which a running process keeps its counters are not migrated', async () => {
  const settings = sqliteOfFormat1();
  const running = openSqlite(settings, 'grantquota_');
  onTestFinished(() => running.close());
  await running.lockCheckpoints();
  const file = await fileWith(`settings: ${settings}`);
  for (const upgrade of [serve, migrate]) await expect(upgrade(file)).rejects.toThrow(/another process/);
  expect(await formatOf(settings)).toBe(1);
});

test('support commands leave the format to `migrate`, which says what it did', async () => {
  const settings = sqliteOfFormat1();
  const file = await fileWith(`settings: ${settings}`);
  for (const command of [['usage', 'ann'], ['report'], ['pause', 'ann', 'a']])
    expect((await runSupport([...command, '-c', file])).stderr).toContain('`grantquota migrate`');
  expect(await formatOf(settings)).toBe(1);
  expect(await runCli(['migrate', '-c', file])).toEqual({
    code: 0,
    stdout: `Settings in ${settings}: migrated the tables from format 1 to 3.\n`,
    stderr: '',
  });
  expect(await migrate(file)).toContain('the tables were up to date');
  expect((await runSupport(['usage', 'ann', '-c', file])).code).toBe(0);
});

describe.skipIf(!hasPostgres)('on PostgreSQL', () => {
  test.each(['no tables', 'format 1'])(
    'from %s, an owner migrates, and a user with no DDL rights does the rest',
    async (from) => {
      const url = await databases().postgres.create();
      const [owner, app] = ['owner', 'app'].map((name) => `${name}_${randomUUID().slice(0, 8)}`);
      const as = (username) => Object.assign(new URL(url), { username }).href;
      const grant = () =>
        query(as(owner), `grant select, insert, update, delete on all tables in schema public to ${app}`);
      await query(
        url,
        `create user ${owner}; create user ${app}; revoke create on schema public from public; grant create on schema public to ${owner}`,
      );
      if (from === 'format 1')
        await query(as(owner), readFileSync(fixture('settings.postgres.sql'), 'utf8')).then(grant);
      const fileAs = (user) => fileWith(`counters: { url: "${as(user)}", timeout: 20s }`);
      const file = await fileAs(app);
      await expect(serve(file)).rejects.toThrow('`grantquota migrate`');
      await expect(sqlSettings({ url: as(app) })).rejects.toThrow('`grantquota migrate`');

      expect(await migrate(await fileAs(owner))).toMatch(/(made|migrated) the tables.*\nCounters in PostgreSQL/);
      await grant();
      const gateway = await serve(file);
      expect((await gateway.quotas.charge({ user: 'eve', agent: 'a' }, { cost: 3 })).allowed).toBe(true);
      await gateway.close();
      const run = (...command) => runSupport([...command, '-c', file]);
      expect(JSON.parse((await run('usage', 'eve', '--json')).stdout).limits[0].used).toBe(3);
      expect((await run('report')).stdout).toContain('eve');
      for (const command of [
        ['pause', 'eve', 'a'],
        ['block', '--user', 'eve'],
      ])
        expect(await run(...command)).toMatchObject({ code: 0 });
      expect(await run('forget', 'eve', '--yes')).toMatchObject({ code: 0 });
    },
  );

  test('the counters get no tables if the settings are from a newer version', async () => {
    const url = await databases().postgres.create();
    await query(url, 'create table grantquota_state as select 99 as format');
    const file = await fileWith(`counters: ${url}`);
    for (const upgrade of [serve, migrate]) await expect(upgrade(file)).rejects.toThrow(/format 99/);
    expect(await query(url, "select to_regclass('grantquota_logs') as logs")).toEqual([{ logs: null }]);
  });
});

test('the address with the health check is the last to listen', async () => {
  const { text, url } = await adminConfig(`settings: memory
listen: 127.0.0.1:0
upstream: http://127.0.0.1:1
auth: { issuer: "http://127.0.0.1:1", audience: api, firstParty: [] }`);
  const listen = vi.spyOn(Server.prototype, 'listen');
  onTestFinished(() => listen.mockRestore());
  const gateway = await serve(configFile(text));
  const addresses = listen.mock.contexts.map((server) => `http://127.0.0.1:${server.address().port}`);
  expect(addresses).toEqual([url, gateway.url]);
});
