import { readFileSync } from 'node:fs';
import { Cluster } from 'ioredis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import * as scripts from '../../src/counters/redis/scripts.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { startCluster } from '../support/cluster.ts';
import { startNode } from '../support/nodes.ts';
import { findProgram } from '../support/programs.ts';
import { startSentinel } from '../support/sentinel.ts';
import { agent, PATIENT, send } from '../support/stores.ts';
import { makeCertificates } from '../support/tls.ts';

const PASSWORD = 'p@ss:w/rd';
const POLICY = {
  user: [{ limit: 10, per: '1m' }, { limit: 100, resets: 'monthly' }, { concurrent: 4 }],
  operators: { acme: { clients: ['a'], limits: [{ limit: 1000, per: '1m' }] } },
  service: [{ limit: 1000, per: '1m' }],
};

const manual = readFileSync(new URL('../../docs/production/redis.md', import.meta.url), 'utf8');
const [RULES, CLUSTER_RULES, SENTINEL_RULES] = [...manual.matchAll(/^ACL SETUSER \w+ (.*)$/gm)].map(([, rules]) =>
  rules.replace('PASSWORD', PASSWORD).split(' '),
);

const setUser = (nodes, user, rules) => Promise.all(nodes.map((node) => node.call('ACL', 'SETUSER', user, ...rules)));
const logIn = (url, user, password) => url.replace('//', `//${user}:${encodeURIComponent(password)}@`);

/** Each starts its servers, and gives the rules of their user and the options that reach them. */
const MODES = {
  async url(options) {
    const node = await startNode(options);
    const address = (user, password) => ({ url: logIn(node.url, user, password) });
    return { nodes: [node], stop: node.stop, rules: RULES, address };
  },
  async cluster(options) {
    const fleet = await startCluster(options);
    const address = (user, password) => ({ cluster: [logIn(fleet.cluster[0], user, password)] });
    return { ...fleet, rules: [...RULES, ...CLUSTER_RULES], address };
  },
  async sentinel(options) {
    const fleet = await startSentinel({ ...options, downAfterMs: 20_000 });
    await setUser(fleet.sentinels, 'watcher', SENTINEL_RULES);
    const address = (username, password, { watcherPassword = PASSWORD, name = fleet.sentinel.name } = {}) => ({
      sentinel: {
        urls: fleet.sentinel.urls.map((url) => logIn(url, 'watcher', watcherPassword)),
        name,
        username,
        password,
      },
    });
    return { ...fleet, rules: RULES, address };
  },
};

const tls = makeCertificates();
const stranger = makeCertificates();
afterAll(() => [tls, stranger].forEach(({ remove }) => void remove()));

function open(options) {
  const counters = redisCounters({ ...PATIENT, ...options });
  const quotas = createQuotas({ policy: POLICY, counters, settings: memorySettings() });
  const outages = [];
  quotas.events.on('outage', (_, error) => outages.push(error.message));
  onTestFinished(() => quotas.close());
  return { quotas, outages };
}

async function expectLoud(options, message) {
  const { quotas } = open({ tls: { ca: tls.pem.ca }, ...options });
  const error = await quotas.ready().catch((error) => error);
  expect(error).toMatchObject({ code: 'store-misconfigured', message: expect.stringMatching(message) });
  expect(error.message).not.toMatch(/p@ss|mistyped/);
  await expect(quotas.charge(agent('a'))).rejects.toMatchObject({ code: 'store-misconfigured' });
  await quotas.close();
}

test('the manual’s rules have every command of the scripts', () => {
  const commands = [
    ...Object.values(scripts)
      .join()
      .matchAll(/call\('(\w+)'/g),
  ].map(([, name]) => `+${name.toLowerCase()}`);
  expect(commands).toContain('+hset');
  expect(RULES).toEqual(expect.arrayContaining(commands));
});

for (const program of ['redis-server', 'valkey-server']) {
  describe.skipIf(!findProgram(program))(`${program} with TLS and ACL users`, () => {
    const fleets = {};
    beforeAll(() =>
      Promise.all(
        Object.entries(MODES).map(async ([mode, start]) => {
          fleets[mode] = await start({ program, tls, password: 'admin' });
          await setUser(fleets[mode].nodes, 'grantquota', [...fleets[mode].rules, '+scan']);
        }),
      ),
    );
    afterAll(() => Promise.all(Object.values(fleets).map(({ stop }) => stop())));

    test('a user whom only one shard lacks is a loud error', async () => {
      const { nodes, rules, address } = fleets.cluster;
      await setUser(nodes.slice(0, 2), 'partial', rules);
      const { quotas } = open({ tls: { ca: tls.pem.ca }, ...address('partial', PASSWORD) });
      await expect(quotas.ready()).rejects.toMatchObject({ code: 'store-misconfigured' });
      await quotas.close();
    });

    describe.each(Object.keys(MODES))('as %s', (mode) => {
      const address = (...rest) => fleets[mode].address('grantquota', PASSWORD, ...rest);

      test('the manual’s rules allow all that two processes do', async () => {
        const [first, second] = [{ ca: tls.pem.ca }, tls.pem].map((tls) => open({ ...address(), tls }));
        for (const user of ['u1', 'u2', 'u3', 'u4']) {
          await (await first.quotas.hold(agent('a', user))).release();
          await first.quotas.forget({ user });
          expect(await send(first.quotas, agent('a', user), 3)).toBe(3);
          expect(await send(second.quotas, agent('a', user), 3)).toBe(2);
          expect((await second.quotas.usage({ user })).limits[0].used).toBe(5);
        }
        expect(await first.quotas.claimNonce('signer', 'once', 60_000)).toBe(true);
        expect(await second.quotas.claimNonce('signer', 'once', 60_000)).toBe(false);
        expect([...first.outages, ...second.outages]).toEqual([]);
        const { nodes, sentinels = [] } = fleets[mode];
        // ioredis names some of its connections, and does not mind a refusal. The user `partial` is another test's.
        for (const node of [...nodes, ...sentinels]) {
          expect((await node.call('ACL', 'LOG')).filter((entry) => !/client\||partial/.test(entry))).toEqual([]);
        }
      });

      test('without SCAN, erasing a user in every tenant names the permission', async () => {
        const { nodes, rules, address } = fleets[mode];
        await setUser(nodes, 'blind', rules);
        const { quotas, outages } = open({ tls: { ca: tls.pem.ca }, ...address('blind', PASSWORD) });
        await expect(quotas.forget({ user: 'u' })).rejects.toThrow('add +scan');
        expect(outages).toEqual([]);
      });

      test('a wrong password is an error at start', () =>
        expectLoud(fleets[mode].address('grantquota', 'mistyped'), /WRONGPASS.*check the user name and password/));

      test('any one missing permission is an error at start, which names it', async () => {
        const { nodes, rules, address } = fleets[mode];
        vi.spyOn(console, 'warn').mockImplementation(() => {});
        const permissions = rules.filter((rule) => rule.startsWith('+'));
        await Promise.all(
          permissions.map(async (rule, index) => {
            await setUser(
              nodes,
              `short-${index}`,
              rules.filter((other) => other !== rule),
            );
            await expectLoud(
              address(`short-${index}`, PASSWORD),
              new RegExp(`(NOPERM|lacks).*${rule.slice(1).replace('|', '.')}`),
            );
          }),
        );
      });

      test('a missing client certificate is an error at start, where one is required', async () => {
        const require = (answer) =>
          Promise.all(fleets[mode].nodes.map((node) => node.call('CONFIG', 'SET', 'tls-auth-clients', answer)));
        await require('yes');
        onTestFinished(() => require('optional'));
        await expectLoud(address(), /tls\.cert and tls\.key/);
      });

      test('a prefix that the user may not touch is an error at start', () =>
        expectLoud({ ...address(), prefix: 'other:' }, /NOPERM/));

      test('an untrusted certificate, or one for another name, is an error at start', async () => {
        await expectLoud({ ...address(), tls: undefined }, /certificate.*tls\.ca/);
        await expectLoud({ ...address(), tls: { ca: stranger.pem.ca } }, /certificate.*tls\.ca/);
        await expectLoud({ ...address(), tls: { ca: tls.pem.ca, servername: 'other.test' } }, /altnames/);
      });
    });

    test('a sentinel’s wrong password, or an unknown primary, is an error at start', async () => {
      const address = (options) => fleets.sentinel.address('grantquota', PASSWORD, options);
      await expectLoud(address({ watcherPassword: 'mistyped' }), /a sentinel: WRONGPASS/);
      await expectLoud(address({ name: 'other' }), /check sentinel\.name/);
    });

    test('any shard of a Cluster given as one url is an error at start, and so is the reverse', async () => {
      for (const url of fleets.cluster.cluster) {
        await expectLoud({ url: logIn(url, 'grantquota', PASSWORD) }, /give its URLs as cluster/);
      }
      await expectLoud({ cluster: [fleets.url.address('default', 'admin').url] }, /give its URL as url/);
    });

    test('a database that cannot be selected is an error, and database 0 is not used in its place', async () => {
      const options = { url: `${fleets.url.address('default', 'admin').url}/99`, prefix: 'lost:' };
      await expectLoud(options, /DB index/);
      expect(await fleets.url.nodes[0].call('KEYS', 'lost:*')).toEqual([]);
    });

    test('the application’s own Cluster lends its address and credentials, and stays open', async () => {
      const client = new Cluster([{ host: '127.0.0.1', port: fleets.cluster.nodes[0].port }], {
        redisOptions: { password: 'admin', tls: tls.pem },
      });
      onTestFinished(() => client.disconnect());
      const { quotas, outages } = open({ client });
      expect(await send(quotas, agent('a', 'own'), 9)).toBe(5);
      await quotas.close();
      expect(await client.exists('gq:2:{user:own}')).toBe(1);
      expect(outages).toEqual([]);
    });
  });
}
