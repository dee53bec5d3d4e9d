import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import pg from 'pg';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { ID_LENGTH } from '../../src/counters/log/log-store.ts';
import { CLOCK, TABLES } from '../../src/counters/postgres/schema.ts';
import { postgresCounters } from '../../src/sql.ts';
import { createDatabase, hasPostgres, queryPostgres, startPostgres } from '../support/postgres.ts';
import { countersAt, EVENTUALLY, newPrefix, openProcess, usedBy } from '../support/shared-stores.ts';
import { agent, burst, person, START, send } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';

const A = agent('a');
const TEN = { user: [{ limit: 10, per: '30d' }] };
const PASSWORD = 'tiger-lily-7';

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const withParts = (url, parts) => Object.assign(new URL(url), parts).href;

describe.skipIf(!hasPostgres)('postgresCounters', () => {
  let server;
  const sql = (statement) => queryPostgres(server.url, statement);
  beforeAll(async () => {
    server = await startPostgres();
    // Every user but postgres needs its password.
    const [{ hba_file: file }] = await sql('show hba_file');
    writeFileSync(file, `host all postgres all trust\nhost all all all scram-sha-256\n${readFileSync(file)}`);
    await server.restart();
    return server.stop;
  });

  /** `count` processes, and every outage that they report. */
  function fleet(count, policy, options) {
    const processes = times(count, () => openProcess(policy, options));
    const outages = [];
    for (const quotas of processes) quotas.events.on('outage', (_, error) => outages.push(error.message));
    return { processes, outages };
  }

  /** A connection reports its deadlocks when it ends, at the latest. */
  async function deadlocksIn(url) {
    const where = `where datname = '${new URL(url).pathname.slice(1)}'`;
    await expect.poll(() => sql(`select pid from pg_stat_activity ${where}`), EVENTUALLY).toEqual([]);
    return Number((await sql(`select deadlocks from pg_stat_database ${where}`))[0].deadlocks);
  }

  test('processes that start together on an empty database all count in it', async () => {
    const url = await createDatabase(server.url);
    for (let round = 0; round < 3; round++) {
      const { processes, outages } = fleet(8, TEN, { url, prefix: `round${round}_` });
      const passed = await Promise.all(processes.map((quotas) => burst(quotas, A, 2)));
      await Promise.all(processes.map((quotas) => quotas.close()));
      expect({ passed: sum(passed), outages }).toEqual({ passed: 5, outages: [] });
    }
    expect(await deadlocksIn(url)).toBe(0);
  });

  test('a process that found no tables does not lock those that another has made meanwhile', async () => {
    const url = await createDatabase(server.url);
    const connect = async () => {
      const client = new pg.Client(url);
      onTestFinished(() => client.end());
      await client.connect();
      return client;
    };
    const waiting = async () => (await sql('select 1 from pg_locks where not granted')).length;
    const [gate, user] = [await connect(), await connect()];
    await gate.query("select pg_advisory_lock(hashtext('grantquota_counters'))");
    // They queue for the lock: the first process, this test, and the second process.
    const first = openProcess(TEN, { url });
    await expect.poll(waiting, EVENTUALLY).toBe(1);
    const queued = user.query("select pg_advisory_lock(hashtext('grantquota_counters'))");
    await expect.poll(waiting, EVENTUALLY).toBe(2);
    const second = openProcess(TEN, { url });
    await expect.poll(waiting, EVENTUALLY).toBe(3);
    await gate.query('select pg_advisory_unlock_all()');
    await Promise.all([first.ready(), queued]);

    // As any process does that is writing, or trying whether it may.
    await user.query('begin; update grantquota_logs set key = key where false; select pg_advisory_unlock_all()');
    let isReady = false;
    void second.ready().then(() => {
      isReady = true;
    });
    const blocked = async () =>
      (await sql("select 1 from pg_locks where not granted and locktype = 'relation'")).length > 0;
    await expect.poll(async () => isReady || (await blocked()), EVENTUALLY).toBe(true);
    expect(await blocked()).toBe(false);
  });

  test('processes that write the same users in different orders never deadlock, and count exactly', async () => {
    const url = await createDatabase(server.url);
    const policy = {
      user: [
        { limit: 40, per: '30d' },
        { limit: 1_000_000, unit: 'tokens', per: '30d' },
      ],
      operators: { acme: { clients: ['a'], limits: [{ limit: 1_000_000, per: '30d' }] } },
    };
    const maker = openProcess(policy, { url });
    await maker.ready();
    await maker.close();
    const { processes, outages } = fleet(6, policy, { url });
    await Promise.all(processes.map((quotas) => quotas.ready()));
    // Each stride is coprime to 61, and so visits every user.
    const inOrder = (stride) => times(61, (i) => `user-${(i * stride) % 61}`);
    async function call(quotas, user) {
      const held = await quotas.hold(agent('a', user), { cost: { requests: 1, tokens: 100 } });
      if (held.allowed) await held.settle({ tokens: 7 });
      else await quotas.usage({ user });
      return Number(held.allowed);
    }
    const passed = await Promise.all(
      processes.map(async (quotas, p) => {
        const all = [];
        for (let round = 0; round < 5; round++) {
          all.push(...(await Promise.all(inOrder(60 - 5 * p - round).map((user) => call(quotas, user)))));
        }
        return sum(all);
      }),
    );
    expect(sum(passed)).toBe(61 * 20);
    expect(await Promise.all(inOrder(1).map((user) => usedBy(processes[0], user)))).toEqual(times(61, () => [20, 140]));
    await Promise.all(processes.map((quotas) => quotas.close()));
    expect({ outages, deadlocks: await deadlocksIn(url) }).toEqual({ outages: [], deadlocks: 0 });
  });

  test('a batch that has waited long for a lock is stamped after that wait', async () => {
    const url = await createDatabase(server.url);
    const { processes, outages } = fleet(1, TEN, { url, timeoutMs: 20_000 });
    await processes[0].charge(A);
    const locker = new pg.Client(url);
    onTestFinished(() => locker.end());
    await locker.connect();
    await locker.query('begin; select from grantquota_logs for update');
    const charging = processes[0].charge(A);
    await expect.poll(() => sql('select 1 from pg_locks where not granted'), EVENTUALLY).not.toEqual([]);
    await locker.query('select pg_sleep(1.1)');
    const [{ released }] = (await locker.query(`select ${CLOCK} as released`)).rows;
    await locker.query('commit');
    await charging;
    const [{ entries }] = await queryPostgres(url, 'select entries from grantquota_logs');
    const stamp = Number.parseInt(entries.split('\x1d').at(-1).slice(ID_LENGTH), 10);
    expect(stamp).toBeGreaterThanOrEqual(Number(released));
    expect({ used: await usedBy(processes[0]), outages }).toEqual({ used: [2], outages: [] });
  });

  test('expired rows are removed from every table, and live ones are kept', async () => {
    const address = { url: server.url, prefix: newPrefix() };
    const counters = countersAt(address);
    onTestFinished(() => counters.close());
    await counters.exchange('topic', 'note', 3_600_000);
    await counters.claimNonce('signer', 'nonce', 3_600_000);
    await send(openProcess(TEN, address), A, 3);
    const found = await sql(`select tablename from pg_tables where tablename like '${address.prefix}%'`);
    const tables = found.map(({ tablename }) => tablename);
    expect(tables).toHaveLength(TABLES.length);
    const keys = () => Promise.all(tables.map((table) => sql(`select key from ${table} order by key`)));
    const live = await keys();
    for (const rows of live) expect(rows).not.toEqual([]);

    // Copies of a live row, more than one statement deletes.
    const expired = `json_build_object('key', 'old-' || n, 'expires_at', ${Date.now() - 1000})`;
    for (const table of tables) {
      await sql(`insert into ${table} select (json_populate_record(t, ${expired})).*
        from (select t from ${table} t limit 1) one, generate_series(1, 2100) n`);
    }
    const next = openProcess(TEN, address);
    await expect.poll(keys, EVENTUALLY).toEqual(live);
    expect(await usedBy(next)).toEqual([3]);
    expect(await next.claimNonce('signer', 'nonce', 1000)).toBe(false);
  });

  test('a log’s row lasts as long as its use, and not much longer', async () => {
    const prefix = newPrefix();
    const before = Date.now();
    await openProcess(TEN, { url: server.url, prefix }).charge(A);
    const [{ expires_at: expiresAt }] = await sql(`select expires_at from ${prefix}logs`);
    expect(Number(expiresAt)).toBeGreaterThan(before + 30 * 86_400_000);
    expect(Number(expiresAt)).toBeLessThan(before + 35 * 86_400_000);
  });

  describe('an error at start, which quotes no password, comes of', () => {
    async function expectError(url, advice, prefix = newPrefix()) {
      const quotas = openProcess(TEN, { url, prefix, onOutage: 'allow' });
      for (const attempt of [() => quotas.ready(), () => quotas.charge(A)]) {
        const error = await attempt().catch((error) => error);
        expect(error).toMatchObject({ code: 'store-misconfigured', message: expect.stringMatching(advice) });
        expect(inspect(error, { depth: 10 })).not.toContain(PASSWORD);
      }
    }

    /** A new user, who may only log in. */
    async function newUser() {
      const username = newPrefix();
      await sql(`create user ${username} password '${PASSWORD}'; revoke create on schema public from public`);
      return { username, url: withParts(server.url, { username, password: PASSWORD }) };
    }

    test('a wrong password, or none', async () => {
      const { url } = await newUser();
      await expectError(withParts(url, { password: `${PASSWORD}x` }), /check the user name and password/);
      await expectError(withParts(url, { password: '' }), /check the user name and password/);
    });

    test('a missing database', async () => {
      await expectError(withParts((await newUser()).url, { pathname: '/nowhere' }), /name of the database/);
    });

    test('a user who may not create tables', async () => {
      await expectError((await newUser()).url, /run `grantquota migrate`/);
    });

    /** A user with every permission on the tables and the function that another has made. */
    async function guest() {
      const [{ username, url }, prefix] = [await newUser(), newPrefix()];
      await openProcess(TEN, { url: server.url, prefix }).ready();
      await sql(`grant select, insert, update, delete on all tables in schema public to ${username}`);
      return { username, url, prefix };
    }

    test.each(['select', 'insert', 'update', 'delete'])('a user who may not %s', async (permission) => {
      const { username, url, prefix } = await guest();
      await sql(`revoke ${permission} on ${prefix}logs from ${username}`);
      await expectError(url, /permission denied/, prefix);
    });

    test('a user who may not run the function', async () => {
      const { url, prefix } = await guest();
      await sql(`revoke execute on function ${prefix}append_2 from public`);
      await expectError(url, /permission denied/, prefix);
    });

    test.each(['serializable', 'repeatable read'])('transactions that are %s by default', async (level) => {
      const { username, url, prefix } = await guest();
      expect(await send(openProcess(TEN, { url, prefix }), A, 6)).toBe(5);
      await sql(`alter user ${username} set default_transaction_isolation = '${level}'`);
      await expectError(url, /read committed/, prefix);
    });

    test('a read-only standby, with the tables or without', async () => {
      const { url, prefix } = await guest();
      const [{ data_directory: folder }] = await sql('show data_directory');
      writeFileSync(join(folder, 'standby.signal'), '');
      // This resolves only once the server takes writes again.
      const restarted = server.restart();
      await expect.poll(() => sql('select pg_is_in_recovery() as standby'), EVENTUALLY).toEqual([{ standby: true }]);
      try {
        await expectError(url, /read-only standby/, prefix);
        await expectError(withParts(server.url, { password: PASSWORD }), /read-only standby/);
      } finally {
        await Promise.all([sql('select pg_promote()'), restarted]);
      }
    });
  });

  test('a process that starts while the database is away counts alone, and then makes the tables and adds its use', async () => {
    const [tap, prefix] = [await startTap(server.url), newPrefix()];
    tap.goAway();
    const quotas = openProcess(TEN, { url: tap.url, prefix });
    const denying = openProcess(TEN, { url: tap.url, prefix, onOutage: 'deny' });
    await quotas.ready();
    expect(await send(quotas, A, 7)).toBe(5);
    expect((await denying.charge(A)).reason).toBe('unavailable');
    expect(quotas.outages.size).toBe(1);
    tap.comeBack();
    await expect.poll(() => quotas.outages.size + denying.outages.size, EVENTUALLY).toBe(0);
    await expect.poll(() => usedBy(denying), EVENTUALLY).toEqual([5]);
    expect((await denying.charge(A)).reason).toBe('exhausted');
  });

  test('budgets and open holds outlast a crash of the server, and use from the outage is added', async () => {
    const policy = { user: [{ limit: 100, resets: 'monthly' }] };
    const options = { url: server.url, prefix: newPrefix(), now: () => START };
    const [ended, lasting] = [openProcess(policy, options), openProcess(policy, options)];
    const id = await (await ended.hold(A, { cost: 10 })).detach(60_000);
    await ended.close();
    expect(await send(lasting, A, 20)).toBe(20);
    await server.crash();
    expect(await send(lasting, A, 30)).toBe(20);
    await server.restart();
    const next = openProcess(policy, options);
    await expect.poll(() => usedBy(next), EVENTUALLY).toEqual([50]);
    expect(await next.settle(id, 7)).toBe(true);
    expect(await send(next, A, 10)).toBe(3);
  });

  test.each(['LATIN1', 'SQL_ASCII'])('a database in %s keeps ids of any characters apart', async (encoding) => {
    await sql(`create database in_${encoding} encoding '${encoding}' template template0`);
    const url = withParts(server.url, { pathname: `/in_${encoding.toLowerCase()}` });
    const limits = [{ limit: 10_000, per: '30d' }];
    const policy = { user: [{ limit: 1000, per: '30d' }], tenant: { limits }, service: limits };
    const { processes, outages } = fleet(2, policy, { url });
    const [one, two] = processes;
    const user = { user: '🦊', tenant: '会社' };
    const names = ['🤖', '🦾', 'é', '\\u00e9', '"\\\t'];
    // So many calls that the log is compacted.
    for (const [i, name] of names.entries()) await send(one, { ...user, agent: name }, 5 + i);
    const id = await (await one.hold({ ...user, agent: '🤖' })).detach(60_000);
    expect(await two.settle(id, 100)).toBe(true);
    await two.charge({ ...person('🐺'), tenant: '会社' });
    const { grants } = await two.usage(user);
    const used = Object.fromEntries(grants.map(({ agent, limits }) => [agent, limits[0].used]));
    expect(names.map((name) => used[name])).toEqual([105, 6, 7, 8, 9]);
    expect([await one.claimNonce('🔑', '🎲', 60_000), await two.claimNonce('🔑', '🎲', 60_000)]).toEqual([true, false]);
    await Promise.all(processes.map((quotas) => quotas.close()));
    expect(outages).toEqual([]);
  });
});

const URL_WITH_PASSWORD = `postgres://ann:${PASSWORD}@127.0.0.1:1/db`;

test.each([
  ['no options', undefined, /postgresCounters/],
  ['no url', {}, /url.*postgres:\/\//],
  ['a Redis URL', { url: `redis://:${PASSWORD}@127.0.0.1:1` }, /url.*postgres:\/\//],
  ['a password that is not escaped', { url: `postgres://ann:${PASSWORD}/#@127.0.0.1:1/db` }, /percent-encoded/],
  ['a prefix that is no name of a table', { url: URL_WITH_PASSWORD, prefix: 'gq:' }, /prefix.*lower-case/],
  ['a prefix that is too long', { url: URL_WITH_PASSWORD, prefix: 'p'.repeat(41) }, /prefix.*40/],
  ['an unknown outage mode', { url: URL_WITH_PASSWORD, onOutage: 'open' }, /onOutage.*local, deny or allow/],
  ['a timeout of 0', { url: URL_WITH_PASSWORD, timeoutMs: 0 }, /timeoutMs/],
  ['an option of Redis', { url: URL_WITH_PASSWORD, tls: {} }, /tls/],
])('postgresCounters refuses %s, and quotes no password', (_, options, message) => {
  const create = () => postgresCounters(options);
  expect(create).toThrow(expect.objectContaining({ code: 'invalid-options', message: expect.stringMatching(message) }));
  expect(create).not.toThrow(PASSWORD);
});
