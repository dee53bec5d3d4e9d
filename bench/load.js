import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';

export const AGENTS = ['agent-a', 'agent-b', 'agent-c'];

/** The order in which grants call: a stride that is prime to their number visits them all, and no cache foresees it. */
export function createLoad(contender, userCount, agents = AGENTS) {
  const users = Array.from({ length: userCount }, (_, id) => `user-${id}`);
  let grant = 0;
  let sent = 0;
  const next = () => {
    grant = (grant + 7919) % (userCount * agents.length);
    sent++;
    return contender.decide(users[Math.floor(grant / agents.length)], agents[grant % agents.length]);
  };

  /** Gives the seconds taken. The event loop gets turns, so that work put off to timers is paid for too. */
  async function run(calls, inFlight) {
    const start = performance.now();
    const end = sent + calls;
    const worker = async () => {
      while (sent < end) {
        await next();
        if (sent % 2048 === 0) await nextTurn();
      }
    };
    await Promise.all(Array.from({ length: inFlight }, worker));
    return (performance.now() - start) / 1000;
  }

  /** Calls a second, over at least so long. */
  async function rateOver(seconds, inFlight) {
    let [calls, taken] = [0, 0];
    for (; taken < seconds; calls += 20_000) taken += await run(20_000, inFlight);
    return calls / taken;
  }

  /** Throws unless every call so far is counted. With `every`, it checks one user in so many, who all called equally. */
  async function verify(every = 1) {
    const sample = users.filter((_, id) => id % every === 0);
    const counted = (await Promise.all(sample.map(contender.counted))).reduce((sum, count) => sum + count);
    if (counted * every !== sent) throw new Error(`${counted * every} of ${sent} calls were counted`);
  }

  return { next, run, rateOver, verify };
}

/** Waits until work off the hot path has died down for some seconds, or for ten minutes. */
export async function settle(seconds) {
  for (let quiet = 0, round = 0; quiet < 2 * seconds && round < 1200; round++) {
    const before = performance.eventLoopUtilization();
    await sleep(500);
    quiet = performance.eventLoopUtilization(before).utilization < 0.2 ? quiet + 1 : 0;
  }
}

/** A worker is given its options as JSON, and prints its result as JSON. */
export const options = () => JSON.parse(process.argv[2]);

export function finish(result) {
  process.stdout.write(JSON.stringify(result), () => process.exit());
}
