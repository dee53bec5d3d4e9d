// Measures one contender, in a process of its own, and prints its decisions per second.

import { AGENTS, CONTENDERS, USERS } from './contenders.js';

const { name, url, inFlight, calls } = JSON.parse(process.argv[2]);
const contender = await CONTENDERS[name](url);

let sent = 0;
let grant = 0;
async function run(count) {
  const end = sent + count;
  const worker = async () => {
    while (sent < end) {
      // A stride that is prime to the number of grants visits them all, in an order that no cache can foresee.
      grant = (grant + 7919) % (USERS.length * AGENTS.length);
      sent++;
      await contender.decide(USERS[Math.floor(grant / AGENTS.length)], AGENTS[grant % AGENTS.length]);
    }
  };
  await Promise.all(Array.from({ length: inFlight }, worker));
}

await run(2 * USERS.length * AGENTS.length);
const start = performance.now();
await run(calls);
const seconds = (performance.now() - start) / 1000;

const counted = (await Promise.all(USERS.map(contender.counted))).reduce((sum, count) => sum + count);
if (counted !== sent) throw new Error(`${name} counted ${counted} of ${sent} calls`);
await contender.close();
console.log(calls / seconds);
