// Locks the checkpoints if told to, pauses an agent, and is killed the moment that is acknowledged.
import { createQuotas } from '../../dist/index.js';
import { sqlSettings } from '../../dist/sql.js';

const [url, agent, claim] = process.argv.slice(2);
const settings = await sqlSettings({ url });
if (claim) await settings.checkpoints.claim();
await createQuotas({ policy: { user: [{ limit: 100, per: '1h' }] }, settings }).pause({ user: 'ann', agent });
process.kill(process.pid, 'SIGKILL');
