// Makes a call, stops itself, and prints the outcomes of that call and of the first calls after it is continued.
import { writeSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import Libsql from 'libsql';
import { createQuotas } from '../../dist/index.js';
import { sqlSettings } from '../../dist/sql.js';

// The clock skips the three seconds of the freeze, so that the test need not sleep through them.
let skippedMs = 0;
const now = () => Date.now() + skippedMs;
const errors = [];
const settings = await sqlSettings({ url: process.argv[2], now, onHealth: (error) => errors.push(error?.message) });
const user = [
  { limit: 100, per: '1h' },
  { limit: 1000, resets: 'daily' },
];
const quotas = createQuotas({ policy: { user }, settings, now });
const outcome = async (user, agent) => (await quotas.charge({ user, agent })).reason ?? 'allowed';

const before = await outcome('ann', 'a');
// On PostgreSQL this leaves several idle connections in the pool.
await Promise.all(
  Array.from({ length: 8 }, () => settings.checkpoints.get('none', [{ table: 'user', owner: 'none' }])),
);
// The process must not stop while a write of its own has the SQLite file locked, or the test could not write to it.
const file = process.argv[2].startsWith('postgres') ? undefined : new Libsql(process.argv[2], { timeout: 0 });
function isLocked() {
  try {
    file?.exec('begin immediate; rollback');
    return false;
  } catch {
    return true;
  }
}
// Erasing waits for earlier writes.
await quotas.forget({ user: 'nobody' });
do await setImmediate();
while (isLocked());

writeSync(1, 'stopping\n');
process.kill(process.pid, 'SIGSTOP');
skippedMs = 3000;
const after = await Promise.all([outcome('ann', 'a'), outcome('bob', 'a')]);
writeSync(1, `${JSON.stringify({ before, after, errors })}\n`);
await quotas.close();
