import { formatTime } from '../../history/reports/coverage.ts';
import { printable } from '../terminal.ts';
import { SupportError } from './admin-backend.ts';
import { withBackend } from './backends.ts';
import { type ChangeOptions, nameOf, print, type SupportOptions, tableOr } from './output.ts';

interface CreateOptions extends ChangeOptions {
  readonly share?: string;
  readonly until?: string | number;
}

export async function create(user: string, agent: string, options: CreateOptions): Promise<void> {
  const { tenant, share, until, by } = options;
  const request = { user, tenant, agent, share, until, by };
  // The first keys may be made before the gateway has ever run.
  const key = await withBackend(options.config, (backend) => backend('create-key', request), {
    mayCreateDatabase: true,
  });
  // Only the secret goes to standard output, so that `KEY=$(grantquota key create …)` works.
  if (!options.json) console.error(printable(`Made ${key.id} for ${nameOf(key)}. Its secret is shown only now:`));
  print(options, key, () => [key.secret]);
}

export async function list(user: string, options: SupportOptions): Promise<void> {
  const reply = await withBackend(options.config, (backend) => backend('keys', { user, tenant: options.tenant }));
  const rows = reply.keys.map(({ id, agent, tenant = '-', at, until }) => [
    id,
    agent,
    tenant,
    formatTime(at),
    until === undefined ? '-' : formatTime(until),
  ]);
  print(options, reply, () => tableOr('This user has no keys.', ['id', 'agent', 'tenant', 'made', 'until'], rows));
}

export async function remove(id: string, options: ChangeOptions): Promise<void> {
  const reply = await withBackend(options.config, (backend) => backend('delete-key', { id, by: options.by }));
  if (!reply.deleted) throw new SupportError(`there is no key ${id}; \`grantquota key list USER\` shows a user's keys`);
  print(options, { id, ...reply }, () => [`Deleted ${id}.`]);
}
