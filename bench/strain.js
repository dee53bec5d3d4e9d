// Runs each job at one size and at ten times that size. A figure for each item should stay about the same, and so should
// one pause, whatever else is stored. `forget` on SQLite is the exception: it also passes over the file, on another thread.

import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startPostgres } from '../test/support/postgres.ts';
import { isChosenCase, numberFrom } from './environment.js';
import { format } from './figures.js';

const WORKER = fileURLToPath(new URL('./workers/strain.js', import.meta.url));

const STORES = {
  memory: () => ({ stop() {} }),
  SQLite() {
    const folder = mkdtempSync(join(tmpdir(), 'grantquota-bench-'));
    return { url: join(folder, 'settings.db'), stop: () => rmSync(folder, { recursive: true }) };
  },
  PostgreSQL: () => startPostgres(),
};

async function measure(job, store, size) {
  const { url, stop } = await STORES[store]();
  const running = promisify(execFile)('node', ['--expose-gc', WORKER, JSON.stringify({ job, url, size })]);
  return JSON.parse((await running.finally(stop)).stdout);
}

export async function strain() {
  const users = numberFrom('USERS', 20_000);
  for (const job of ['users', 'agents', 'overrides', 'audit rows']) {
    for (const store of Object.keys(STORES)) {
      const title = `${job}, settings in ${store}`;
      if (!isChosenCase(title)) continue;
      // In SQL, each change waits for its commit.
      const size = job === 'users' || (store === 'memory' && job !== 'agents') ? users : Math.ceil(users / 10);
      const [small, large] = [await measure(job, store, size), await measure(job, store, size * 10)];
      const columns = (...values) => values.map((value) => format(value).padStart(12)).join('');
      console.log(`\n${title.padEnd(54)}${columns(size, size * 10)}`);
      for (const name of Object.keys(small)) console.log(`  ${name.padEnd(52)}${columns(small[name], large[name])}`);
    }
  }
}
