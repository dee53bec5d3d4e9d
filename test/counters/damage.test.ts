import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { queryPostgres } from '../support/postgres.ts';
import {
  callRedis,
  countersAt,
  EVENTUALLY,
  newPrefix,
  onRedisAndPostgres,
  openProcess,
  usedBy,
} from '../support/shared-stores.ts';
import { agent, person } from '../support/stores.ts';

const LIMITS = [{ limit: 10_000, per: '30d' }];
const POLICY = { reserve: '0%', agentShare: '100%', user: LIMITS };
const [A, HEALTHY] = [agent('a'), agent('a', 'healthy')];
const HEAD = 'process100000011800000000000 ';
const LIMIT = '[["requests/30d",0,10,8,5,2592000000]]';

const GARBAGE = [
  ['plain text', 'garbage'],
  ['nothing but a head', `${HEAD}2`],
  ['a time that is no number', `process1000000118000x0000000 2c\t"a"\t1\t${LIMIT}`],
  ['a charge that is cut short', `${HEAD}2c\t"a"\t1\t${LIMIT.slice(0, 20)}`],
  ['a charge with no limits', `${HEAD}2c\t"a"\t1`],
  ['units that are no number', `${HEAD}2c\t"a"\t-\t${LIMIT}`],
  ['a holder of the wrong type', `${HEAD}2c\t7\t1\t${LIMIT}`],
  ['a limit of the wrong shape', `${HEAD}2c\t"a"\t1\t[["requests/30d"]]`],
  ['an update of the wrong shape', `${HEAD}2u\t"a"\t[["requests/30d",1,9900000000000,"5"]]`],
  ['a saved hold of the wrong shape', `${HEAD}2u\t"a"\t[]\t[null,{}]`],
  ['a snapshot with too few numbers', 'process100000010 2s\t[1,["requests/30d"],[],[1e15]]'],
  ['separators', `${HEAD}2c\x1e!\x1d\x1e`],
];

/** Reads and writes the entries of user u's log, or of the service's. PostgreSQL's keys are digests, so the text finds the row. */
const LOGS = {
  Redis({ url, prefix }, owner = 'user:u') {
    const key = async () => (await callRedis(url, 'KEYS', `${prefix}2:{${owner}}`))[0];
    return {
      read: async () => callRedis(url, 'LRANGE', await key(), 0, -1),
      async write(entries) {
        const name = await key();
        await callRedis(url, 'DEL', name);
        await callRedis(url, 'RPUSH', name, ...entries);
      },
    };
  },
  PostgreSQL({ url, prefix }, owner = 'user:u') {
    const where = `where entries like '%2${owner === 'user:u' ? 'c\t"a"' : 'l\t'}%'`;
    return {
      read: async () =>
        (await queryPostgres(url, `select entries from ${prefix}logs ${where}`))[0].entries.split('\x1d').slice(1),
      write: (entries) =>
        queryPostgres(url, `update ${prefix}logs set entries = $q$\x1d${entries.join('\x1d')}$q$ ${where}`),
    };
  },
};

onRedisAndPostgres((store) => {
  /** Its processes share counters, and settings in SQLite. `told` has the damage and the outages that they report. */
  function fleet(policy = POLICY) {
    const [address, database, told] = [{ url: store.url, prefix: newPrefix() }, join(scratchFolder(), 'q.db'), []];
    async function start(options = {}) {
      const settings = await sqlSettings({ url: database });
      const quotas = openProcess(policy, { ...address, settings, ...options });
      quotas.events.on('damage', ({ message }) => told.push(message)).on('outage', () => told.push('outage'));
      await quotas.ready();
      return Object.assign(quotas, { checkpoints: settings.checkpoints });
    }
    /** Each cost is one entry. The process ends, so its copy is saved. */
    async function spend(...costs) {
      const quotas = await start();
      for (const cost of costs) await quotas.charge(A, { cost });
      await quotas.close();
    }
    const name = store.name === 'Redis' ? `"${address.prefix}2:{user:u}"` : `${address.prefix}logs (user "u")`;
    return { ...address, start, spend, told, named: [expect.stringContaining(name)], log: LOGS[store.name](address) };
  }

  test.for(GARBAGE)('an entry with %s is named once, and each call of its batch counts once', async ([, garbage]) => {
    const { start, told, named, log } = fleet();
    const quotas = await start();
    await quotas.charge(A, { cost: 100 });
    await log.write([...(await log.read()), garbage]);
    await Promise.all(
      [person('before'), person(), person('after')].map((caller) => quotas.charge(caller, { cost: 1000 })),
    );
    for (const reader of [quotas, await start()]) {
      const used = await Promise.all(['before', 'u', 'after'].map((user) => usedBy(reader, user)));
      expect(used).toEqual([[1000], [1100], [1000]]);
    }
    expect(told).toEqual(named);
  });

  test('a log that is cut short keeps what precedes the cut, and on Redis gets the rest from its copy', async () => {
    const { start, spend, told, named, log } = fleet();
    await spend(1000, 2000, 4000);
    await log.write((await log.read()).map((entry, i) => (i === 1 ? entry.slice(0, 50) : entry)));
    const [quotas, kept] = [await start(), store.name === 'Redis' ? 7000 : 1000];
    expect(await usedBy(quotas)).toEqual([kept]);
    expect((await quotas.charge(person(), { cost: 5 })).remaining).toBe(10_000 - kept - 5);
    expect(told).toEqual(named);
  });

  test('processes that find the damage together repair it once', async () => {
    const { start, spend, told, named, log } = fleet();
    await spend(1000);
    await log.write([...(await log.read()), 'garbage']);
    const processes = [await start(), await start(), await start()];
    await Promise.all(processes.flatMap((quotas) => [1, 10].map((cost) => quotas.charge(person(), { cost }))));
    for (const quotas of processes) expect(await usedBy(quotas)).toEqual([1033]);
    expect(told).toEqual(named);
  });

  test('a detached hold outlives the repair, and is settled once', async () => {
    const { start, log } = fleet();
    const quotas = await start();
    const id = await (await quotas.hold(A, { cost: 100 })).detach(60_000);
    await log.write([...(await log.read()), 'garbage']);
    expect([await quotas.settle(id, 30), await quotas.settle(id, 50)]).toEqual([true, false]);
    expect(await usedBy(await start())).toEqual([30]);
  });

  test('a damaged log of the service fails no call, and its budget holds', async () => {
    const { start, spend, told, ...address } = fleet({ ...POLICY, service: [{ limit: 1000, per: '30d' }] });
    await spend(700);
    const log = LOGS[store.name](address, 'service:*');
    await log.write([...(await log.read()), 'garbage']);
    const quotas = await start();
    expect((await quotas.charge(person('v'), { cost: 300 })).allowed).toBe(true);
    expect(await quotas.charge(person('w'))).toMatchObject({ allowed: false, scope: 'service' });
    expect(told).toEqual([expect.stringContaining('service')]);
  });

  test('a log that also has an entry of a newer format is left alone', async () => {
    const { start, spend, told, log } = fleet();
    await spend(1);
    const entries = [...(await log.read()), 'garbage', `${HEAD}3c\t"a"\t1`];
    await log.write(entries);
    await expect((await start()).charge(A)).rejects.toThrow('upgrade this process');
    expect([(await log.read()).slice(0, 3), told]).toEqual([entries, []]);
  });

  test('a garbled note of another process is left out', async () => {
    const { start, url, prefix } = fleet({ ...POLICY, service: LIMITS });
    const other = countersAt({ url, prefix });
    onTestFinished(() => other.close());
    await other.exchange('requests/30d', '[["t",1', 60_000);
    const quotas = await start();
    expect((await quotas.charge({ ...A, tenant: 't' })).allowed).toBe(true);
    await expect.poll(() => other.exchange('requests/30d', '[["t",1', 60_000), EVENTUALLY).toHaveLength(1);
  });

  if (store.name !== 'Redis') return;

  test.for(['SET', 'SADD'])(
    'a key that %s has replaced comes back from its copy, and spares the others',
    async (command) => {
      const { start, spend, told, named, url, prefix } = fleet();
      await spend(9000);
      await callRedis(url, 'DEL', `${prefix}2:{user:u}`);
      await callRedis(url, command, `${prefix}2:{user:u}`, 'x');
      const quotas = await start();
      const decisions = await Promise.all(
        [person('healthy'), person()].map((caller) => quotas.charge(caller, { cost: 1001 })),
      );
      expect(decisions.map(({ allowed }) => allowed)).toEqual([true, false]);
      expect([await usedBy(quotas, 'healthy'), await usedBy(quotas), told]).toEqual([[1001], [9000], named]);
      expect(await callRedis(url, 'PTTL', `${prefix}2:{user:u}`)).toBeGreaterThan(29 * 86_400_000);
    },
  );

  test.for([
    ['of the wrong type', (key) => ['RPUSH', key, 'x']],
    ['with other text', (key) => ['SET', key, 'zzzzzzzzzzzzzzzzzzzz']],
    ['with other fields', (key) => ['HSET', key, 'x', 'y']],
  ])('replies, nonces, notes, the probe and format 1 %s cause no outage', async ([, commandFor]) => {
    const { start, told, url, prefix } = fleet();
    const [quotas, counters] = [await start(), countersAt({ url, prefix })];
    onTestFinished(() => counters.close());
    await quotas.charge(HEALTHY);
    await Promise.all([counters.claimNonce('s', 'n', 60_000), counters.exchange('topic', '[]', 60_000)]);
    const others = (await callRedis(url, 'KEYS', `${prefix}*`)).filter((key) => !key.includes('user:'));
    expect(others).toHaveLength(4);
    for (const key of [...others, `${prefix}1:{user:u}`]) {
      await callRedis(url, 'DEL', key);
      await callRedis(url, ...commandFor(key));
    }
    await Promise.all([HEALTHY, A].map((caller) => quotas.charge(caller, { cost: 10 })));
    const next = countersAt({ url, prefix });
    onTestFinished(() => next.close());
    expect([await next.claimNonce('s', 'n', 60_000), await next.exchange('topic', '[]', 60_000)]).toEqual([true, []]);
    expect([await usedBy(quotas, 'healthy'), await usedBy(quotas)]).toEqual([[11], [10]]);
    expect(told).not.toContain('outage');
  });

  test('a script that fails after it has appended counts nothing twice', async () => {
    const { start, url, prefix } = fleet();
    const setUser = (...rules) => callRedis(url, 'ACL', 'SETUSER', prefix, ...rules);
    await setUser('on', '>secret', '~*', '+@all');
    const quotas = await start({ url: url.replace('//', `//${prefix}:secret@`) });
    await setUser('-pexpire');
    await quotas.charge(person(), { cost: 1000 });
    expect(quotas.outages.size).toBe(1);
    await setUser('+pexpire');
    await quotas.close();
    expect(await usedBy(await start())).toEqual([1000]);
  });

  test('a garbled copy is named once, and replaced', async () => {
    const { start, spend, told, url, prefix } = fleet();
    await spend(1000);
    const quotas = await start();
    const [saved] = await quotas.checkpoints.get(`${prefix}1`, [{ table: 'user', owner: 'u' }]);
    await quotas.checkpoints.save(`${prefix}1`, [{ ...saved, version: saved.version + 1, data: '[1,' }]);
    expect(await usedBy(quotas)).toEqual([1000]);
    await quotas.charge(A, { cost: 500 });
    await quotas.close();
    await callRedis(url, 'DEL', `${prefix}2:{user:u}`);
    expect([await usedBy(await start()), told]).toEqual([[1500], [expect.stringContaining('the user "u"')]]);
  });
});

describe('a garbled row of embedded counters', () => {
  test.for(['[1,', 'null', '{}', '[1,["requests/30d"],[],[5]]'])('%s affects only its owner', async (data) => {
    const url = join(scratchFolder(), 'q.db');
    const first = createQuotas({ policy: POLICY, settings: await sqlSettings({ url }) });
    for (const user of ['u\n', 'healthy']) await first.charge(person(user), { cost: 100 });
    await first.close();
    const settings = await sqlSettings({ url });
    const [saved] = await settings.checkpoints.get('embedded', [{ table: 'user', owner: 'u\n' }]);
    await settings.checkpoints.claim();
    await settings.checkpoints.save('embedded', [{ ...saved, version: saved.version + 1, data }]);
    await settings.checkpoints.release();
    const warn = vi.spyOn(process, 'emitWarning').mockReturnValue();
    const quotas = createQuotas({ policy: POLICY, settings });
    onTestFinished(() => quotas.close().finally(() => warn.mockRestore()));
    expect(await usedBy(quotas, 'u\n')).toEqual([0]);
    for (const user of ['u\n', 'healthy']) await quotas.charge(person(user));
    expect([await usedBy(quotas, 'u\n'), await usedBy(quotas, 'healthy')]).toEqual([[1], [101]]);
    expect(warn.mock.calls).toEqual([[expect.stringContaining('the user "u\\n"'), 'GrantquotaWarning']]);
  });
});
