import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { startRedis } from '../test/support/redis.ts';
import { CONTENDERS } from './contenders.js';

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const WORKER = fileURLToPath(new URL('./decisions.js', import.meta.url));

async function compare(title, { onRedis, ...load }) {
  const rates = new Map(Object.keys(CONTENDERS).map((name) => [name, []]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, all] of rates) {
      const redis = onRedis ? await startRedis() : undefined;
      all.push(Number(execFileSync('node', [WORKER, JSON.stringify({ name, url: redis?.url, ...load })])));
      await redis?.stop();
    }
  }
  const median = (all) => all.toSorted((a, b) => a - b)[Math.floor(all.length / 2)];
  const ours = median(rates.get('grantquota'));
  console.log(`\n${title}`);
  for (const [name, all] of rates) {
    const rate = Math.round(median(all)).toLocaleString('en');
    console.log(
      `  ${name.padEnd(40)}${rate.padStart(10)} a second   grantquota is ${(ours / median(all)).toFixed(2)}×`,
    );
  }
}

await compare('Decisions in memory', { inFlight: 1, calls: 2_000_000 });
await compare('Decisions on Redis, 128 in flight', { onRedis: true, inFlight: 128, calls: 200_000 });
