import { setTimeout as sleep } from 'node:timers/promises';
import { CONTENDERS } from '../contenders.js';
import { median } from '../figures.js';
import { createLoad, finish, options, settle } from '../load.js';

const { name, url, users = 10_000, inFlight } = options();
const load = createLoad(await CONTENDERS[name]({ url }), users);

// Every grant calls twice, and first sightings get time to be stored, so that what is measured is a running service.
await load.run(60_000, 128);
if (name.startsWith('grantquota')) await sleep(2000).then(() => settle(2));
await load.rateOver(2, inFlight);

let result;
if (inFlight === 1 && url) {
  const latencies = [];
  for (let i = 0; i < 20_000; i++) {
    const start = performance.now();
    await load.next();
    latencies.push(1000 * (performance.now() - start));
  }
  result = median(latencies);
} else {
  result = await load.rateOver(3, inFlight);
}
await load.verify();
finish(result);
