// How long `demand` takes for 100,000 users who called on each of 30 days. Usage: tsx bench/demand.js [postgres-url]

import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { createQuotas } from '../src/index.ts';
import { demandKeyOf } from '../src/model/demand.ts';
import { DAY_MS } from '../src/model/period.ts';
import { sqlSettings } from '../src/sql.ts';

const USERS = 100_000;
const DAYS = 30;
const [postgresUrl] = process.argv.slice(2);

const folder = mkdtempSync(join(tmpdir(), 'grantquota-demand-'));
const file = join(folder, 'settings.db');
const settings = await sqlSettings({ url: postgresUrl ?? file });
const policy = { shadow: true, user: [{ limit: 100_000, unit: 'tokens', resets: 'daily' }] };
const quotas = createQuotas({ policy, settings });

const key = demandKeyOf('tokens/daily', undefined);
const today = Math.floor(Date.now() / DAY_MS);
for (let first = 0; first < USERS; first += 200) {
  const peaks = Array.from({ length: 200 * DAYS }, (_, i) => {
    const user = first + (i % 200);
    const account = { user: `user-${user}`, tenant: `tenant-${user % 1000}` };
    return { account, key, day: today - Math.floor(i / 200), size: Math.ceil(1000 / (1 - Math.random())) };
  });
  await settings.demand.record(() => peaks);
}

for (const query of [{}, { tenant: 'tenant-7' }]) {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  const times = [];
  for (let run = 0; run < 5; run++) {
    const start = performance.now();
    await quotas.demand({ ...query, from: Date.now() - DAYS * DAY_MS });
    times.push(Math.round(performance.now() - start));
  }
  delay.disable();
  console.log(query, `${times.join(', ')} ms; longest pause ${Math.round(delay.max / 1e6)} ms`);
}

await quotas.close();
if (!postgresUrl) console.log(`${Math.round(statSync(file).size / 1e6)} MB`);
rmSync(folder, { recursive: true });
