import { randomUUID } from 'node:crypto';
import { beforeAll, describe, expect, onTestFinished } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { postgresCounters } from '../../src/sql.ts';
import { hasPgBouncer, hasPostgres } from './postgres.ts';
import { hasRedis, hasValkey } from './redis.ts';
import { sharedCluster, sharedPgBouncer, sharedPostgres, sharedRedis, sharedValkey } from './shared-servers.ts';

export const START = Date.UTC(2027, 0, 15, 12);

/** Long enough that a busy test machine is never taken for an outage. */
export const PATIENT = { timeoutMs: 20_000 };

const inRedis = (url, id, now) => redisCounters({ url, ...PATIENT, prefix: `${id}:`, now });
const inCluster = (cluster, id, now) => redisCounters({ cluster, ...PATIENT, prefix: `${id}:`, now });
const inPostgres = (url, id, now) => postgresCounters({ url, ...PATIENT, prefix: `t${id}_`, now });

export const SERVERS = [
  { name: 'Redis', present: hasRedis, start: sharedRedis, counters: inRedis },
  { name: 'Cluster', present: hasRedis, start: sharedCluster, counters: inCluster },
  { name: 'Valkey', present: hasValkey, start: sharedValkey, counters: inRedis },
  { name: 'PostgreSQL', present: hasPostgres, start: sharedPostgres, counters: inPostgres },
  { name: 'PgBouncer', present: hasPgBouncer, start: sharedPgBouncer, counters: inPostgres },
];
const STORES = [{ name: 'memory', present: true }, ...SERVERS];
const only = (...names) => STORES.filter(({ name }) => names.includes(name));

/** One store of each kind, for what a server itself takes part in, such as a race. */
export const MAIN_STORES = only('memory', 'Redis', 'PostgreSQL');

/**
 * Opens empty quotas, closed when the test ends, and gives the clock that they run on. `join()` gives another process's
 * view of the same counters (in memory, the same view).
 * An outage fails the test, since the fallback could give the right answers in the store's place.
 */
function openOn(makeCounters, policy, { at = START, ...options } = {}) {
  const clock = { now: at };
  const now = () => clock.now;
  const id = randomUUID().replaceAll('-', '');
  const settings = memorySettings({ now });
  const opened = [];
  const outages = [];
  onTestFinished(async () => {
    await Promise.all(opened.map((quotas) => quotas.close()));
    expect(outages).toEqual([]);
  });
  const create = (changed) => {
    const quotas = createQuotas({ policy: changed, counters: makeCounters?.(id, now), settings, now, ...options });
    quotas.events.on('outage', (server, error) => outages.push(`${server}: ${error.message}`));
    opened.push(quotas);
    return quotas;
  };
  const quotas = create(policy);
  return { quotas, clock, join: (changed = policy) => (makeCounters ? create(changed) : quotas) };
}

/** Counters in memory are the model with no log under it. Test a rule of counting with these. */
export const openInMemory = (policy, options?) => openOn(undefined, policy, options);

/** Runs a suite once on each counter store. The suite is given that store's `openInMemory`, and its name. */
export function onEveryStore(suite, stores = STORES) {
  for (const { name, present, start, counters } of stores) {
    describe.skipIf(!present)(`on ${name}`, () => {
      let address;
      beforeAll(async () => {
        address = await start?.();
      });
      const makeCounters = counters && ((id, now) => counters(address, id, now));
      suite((policy, options?) => openOn(makeCounters, policy, options), name);
    });
  }
}

/**
 * For a rule that must also hold between processes, through their replicas and leases. That code is the same over every
 * server, so Redis stands for them all.
 */
export const onMemoryAndRedis = (suite) => onEveryStore(suite, only('memory', 'Redis'));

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
