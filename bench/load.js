import { writeFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { AGENTS, estimateOf, expectedCounts, trueCostOf } from './workloads.js';

/** Calls by `users` users, who each have all of `agents`. Their ids are `prefix` and a number. */
export function createLoad(contender, { workload = 'rate', users: userCount, agents = AGENTS, prefix = 'user-' }) {
  const users = Array.from({ length: userCount }, (_, id) => `${prefix}${id}`);
  const grants = userCount * agents.length;
  let grant = 0;
  let sent = 0;
  let tokens = 0;
  let startMs;

  /** A stride that is prime to the number of grants visits them all, and no cache foresees it. */
  function next() {
    grant = (grant + 7919) % grants;
    return send(contender, users[Math.floor(grant / agents.length)], agents[grant % agents.length]);
  }

  function anyGrant() {
    const anyOf = (items) => items[Math.floor(Math.random() * items.length)];
    return send(contender, anyOf(users), anyOf(agents));
  }

  function send(instance, user, agent) {
    const trueCost = trueCostOf(++sent % 1_000_000);
    tokens += trueCost;
    return instance.call(user, agent, estimateOf(sent % 1_000_000), trueCost);
  }

  /**
   * Calls until there have been `calls` or `seconds` have passed, and gives how many of each it came to. The event loop
   * gets turns, so that work put off to timers is paid for too.
   */
  async function run({ calls = Infinity, seconds, inFlight }, call = next) {
    const [start, first] = [performance.now(), sent];
    startMs ??= start;
    let end = sent + calls;
    const stop = () => {
      end = 0;
    };
    const timer = seconds && setTimeout(stop, 1000 * seconds);
    const worker = async () => {
      while (sent < end) {
        await call();
        if (sent % 2048 === 0) await nextTurn();
      }
    };
    await Promise.all(Array.from({ length: inFlight }, worker));
    clearTimeout(timer);
    return { calls: sent - first, seconds: (performance.now() - start) / 1000 };
  }

  /** Every grant calls once through this instance. */
  function introduceGrantsTo(instance) {
    let id = 0;
    const sendNext = () => send(instance, users[Math.floor(id / agents.length)], agents[id++ % agents.length]);
    return run({ calls: grants, inFlight: 128 }, sendNext);
  }

  /**
   * Throws unless every call and token so far is counted, and no slot is left taken. With `every`, it checks one user in
   * so many, who must all have spent the same. `totals` is what was sent, where other processes have called too.
   */
  async function verify(every = 1, totals = { sent, tokens }) {
    const sample = users.filter((_, id) => id % every === 0);
    const counts = [];
    for (let i = 0; i < sample.length; i += 500) {
      counts.push(...(await Promise.all(sample.slice(i, i + 500).map(contender.counted))));
    }
    for (const [name, expected] of Object.entries(expectedCounts(workload, totals.sent, totals.tokens))) {
      const total = every * counts.reduce((sum, count) => sum + count[name], 0);
      if (total === expected) continue;
      const seconds = Math.round((performance.now() - startMs) / 1000);
      throw new Error(
        `the ${name} counters hold ${total}, not ${expected}, after ${seconds} s. If that outlasts the window, set WINDOW`,
      );
    }
  }

  return { grants, next, anyGrant, run, introduceGrantsTo, verify, totals: () => ({ sent, tokens }) };
}

/** Waits until work off the hot path has died down for some seconds, or for `atMostS`. */
export async function untilQuiet(seconds, atMostS = 600) {
  for (let quiet = 0, round = 0; quiet < 4 * seconds && round < 4 * atMostS; round++) {
    const before = performance.eventLoopUtilization();
    await sleep(250);
    quiet = performance.eventLoopUtilization(before).utilization < 0.2 ? quiet + 1 : 0;
  }
}

/** Waits until the new grants of so many users are stored, which goes at 2,000 users a second, or within ten seconds. */
export async function untilStored(users) {
  await sleep(1000 + Math.min(users / 2, 10_000));
  await untilQuiet(0.5, 60);
}

/** Runs `work`, and saves its CPU profile if there is a `path`. Unlike `--cpu-prof`, this leaves out the warm-up. */
export async function profiled(path, work) {
  if (!path) return work();
  const session = new Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.start');
  const result = await work();
  writeFileSync(path, JSON.stringify((await session.post('Profiler.stop')).profile));
  session.disconnect();
  return result;
}

/** A worker is given its options as JSON, and prints its result as JSON. */
export const options = () => JSON.parse(process.argv[2] ?? '{}');

export function finish(result) {
  process.stdout.write(JSON.stringify(result), () => process.exit());
}
