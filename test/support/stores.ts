import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll, describe, expect } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { postgresCounters } from '../../src/sql.ts';
import { startCluster } from './cluster.ts';
import { hasPgBouncer, hasPostgres, startPgBouncer, startPostgres } from './postgres.ts';
import { hasRedis, hasValkey, startRedis } from './redis.ts';

export const START = Date.UTC(2027, 0, 15, 12);

/** Long enough that a busy test machine is never taken for an outage. */
export const PATIENT = { timeoutMs: 20_000 };

const inRedis = (address) => (id, now) => redisCounters({ ...address, ...PATIENT, prefix: `${id}:`, now });
const inPostgres = (url) => (id, now) => postgresCounters({ url, ...PATIENT, prefix: `t${id}_`, now });

const server = (program) => async () => {
  const { url, stop } = await startRedis({ program });
  return { counters: inRedis({ url }), stop };
};

const shards = async () => {
  const { cluster, stop } = await startCluster();
  return { counters: inRedis({ cluster }), stop };
};

const database = async () => {
  const { url, stop } = await startPostgres();
  return { counters: inPostgres(url), stop };
};

const pooler = async () => {
  const postgres = await startPostgres();
  const { port, stop } = await startPgBouncer(postgres.url);
  return {
    counters: inPostgres(`postgres://postgres@127.0.0.1:${port}/postgres`),
    stop: () => stop().then(postgres.stop),
  };
};

/** `effort` scales the runs of a long test. All servers share one engine, so one of them gets the most. */
const STORES = [
  { name: 'memory', effort: 4, present: true, start: async () => ({ counters: undefined, stop() {} }) },
  { name: 'Redis', effort: 0.6, present: hasRedis, start: server('redis-server') },
  { name: 'Cluster', effort: 0.3, present: hasRedis, start: shards },
  { name: 'Valkey', effort: 0.15, present: hasValkey, start: server('valkey-server') },
  { name: 'PostgreSQL', effort: 0.2, present: hasPostgres, start: database },
  { name: 'PgBouncer', effort: 0.05, present: hasPgBouncer, start: pooler },
];

/** One store of each kind, for a suite that should not wait for the other servers to start. */
export const MAIN_STORES = STORES.filter(({ name }) => ['memory', 'Redis', 'PostgreSQL'].includes(name));

/** Valkey and PgBouncer change only what lies under the log, so long simulations of the rules leave them out. */
export const isVariant = (store) => store === 'Valkey' || store === 'PgBouncer';

/**
 * Runs a suite once on each counter store. `open(policy)` gives empty quotas and the clock that they run on;
 * `join()` gives another process's view of the same counters (in memory, the same view).
 * An outage fails the test, since the fallback could give the right answers in the store's place.
 */
export function onEveryStore(suite, stores = STORES) {
  for (const { name, effort, present, start } of stores) {
    describe.skipIf(!present)(`on ${name}`, () => {
      let store;
      const opened = [];
      const outages = [];
      beforeAll(async () => {
        store = await start();
      });
      afterEach(async () => {
        await Promise.all(opened.splice(0).map((quotas) => quotas.close()));
        expect(outages.splice(0)).toEqual([]);
      });
      afterAll(() => store.stop());

      suite(
        function open(policy, { at = START, ...options } = {}) {
          const clock = { now: at };
          const now = () => clock.now;
          const id = randomUUID().replaceAll('-', '');
          const settings = memorySettings();
          const create = (changed) => {
            const counters = store.counters?.(id, now);
            const quotas = createQuotas({ policy: changed, counters, settings, now, ...options });
            quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
            opened.push(quotas);
            return quotas;
          };
          const quotas = create(policy);
          return { quotas, clock, join: (changed = policy) => (store.counters ? create(changed) : quotas) };
        },
        name,
        effort,
      );
    });
  }
}

export const person = (user = 'u') => ({ user, person: true });
export const agent = (name, user = 'u') => ({ user, agent: name });

/** Sends calls one after another, and says how many passed. */
export async function send(quotas, caller, calls, options) {
  let passed = 0;
  for (let i = 0; i < calls; i++) if ((await quotas.charge(caller, options)).allowed) passed++;
  return passed;
}

/** Sends calls all at once, and says how many passed. */
export async function burst(quotas, caller, calls, options) {
  const decisions = await Promise.all(Array.from({ length: calls }, () => quotas.charge(caller, options)));
  return decisions.filter(({ allowed }) => allowed).length;
}
