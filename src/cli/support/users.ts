import type { Grant } from '../../policy/caller.ts';
import { parseOrThrow } from '../../policy/faults.ts';
import { formatPercent, percentSchema } from '../../policy/values.ts';
import { printable } from '../terminal.ts';
import { type AdminBackend, SupportError } from './admin-backend.ts';
import { withBackend } from './backends.ts';
import { type ChangeOptions, nameOf, print, type SupportOptions } from './output.ts';
import { describeUsage } from './usage-table.ts';

export async function usage(id: string, options: SupportOptions & { readonly plan?: string }): Promise<void> {
  const user = { user: id, tenant: options.tenant };
  const report = await withBackend(options.config, (backend) => backend('usage', { ...user, plan: options.plan }));
  print(options, { ...user, ...report }, () => describeUsage(nameOf(user), report));
}

export async function share(user: string, agent: string, written: string, options: ChangeOptions): Promise<void> {
  const grant = { user, tenant: options.tenant, agent };
  const share =
    written === 'default' ? null : formatPercent(parseOrThrow(percentSchema, written, 'share', 'invalid-share'));
  await changeGrant(grant, options, (backend) => backend('share', { ...grant, share, by: options.by }));
  print(options, { ...grant, share }, () => [
    `Gave ${nameOf(grant)} ${share ? `a share of ${share}` : 'the default share'}.`,
  ]);
}

export async function pause(user: string, agent: string, options: ChangeOptions): Promise<void> {
  await setPaused({ user, tenant: options.tenant, agent }, true, options);
}

export async function resume(user: string, agent: string, options: ChangeOptions): Promise<void> {
  await setPaused({ user, tenant: options.tenant, agent }, false, options);
}

async function setPaused(grant: Grant, paused: boolean, options: ChangeOptions): Promise<void> {
  await changeGrant(grant, options, (backend) => backend(paused ? 'pause' : 'resume', { ...grant, by: options.by }));
  print(options, { ...grant, paused }, () => [`${paused ? 'Paused' : 'Resumed'} ${nameOf(grant)}.`]);
}

export async function revoke(user: string, agent: string, options: ChangeOptions): Promise<void> {
  const grant = { user, tenant: options.tenant, agent };
  await withBackend(options.config, (backend) => backend('revoke', { ...grant, by: options.by }));
  print(options, { ...grant, revoked: true }, () => [
    `Revoked ${nameOf(grant)}, and deleted any keys. It is listed again if it calls with a token; \`grantquota pause\` refuses its calls.`,
  ]);
}

export async function forget(id: string, options: SupportOptions & { readonly yes?: boolean }): Promise<void> {
  const user = { user: id, tenant: options.tenant };
  const what = `the settings, history and counters of ${printable(nameOf(user))}${user.tenant === undefined ? ' in every tenant' : ''}`;
  if (!options.yes)
    throw new SupportError(`This erases ${what} for good, and ends any pause. A block stays. Add --yes to go on.`);
  await withBackend(options.config, (backend) => backend('forget', user));
  print(options, { ...user, forgotten: true }, () => [`Erased ${what}.`]);
}

/**
 * Makes a change, and warns if the agent has never called. Its id may be mistyped, but that is no error, since an agent
 * can be given settings before its first call.
 */
function changeGrant(
  grant: Grant,
  options: SupportOptions,
  work: (backend: AdminBackend) => Promise<unknown>,
): Promise<void> {
  return withBackend(options.config, async (backend) => {
    await work(backend);
    // The change stands even if use cannot be read.
    const report = await backend('usage', { user: grant.user, tenant: grant.tenant }).catch(() => undefined);
    const known = report?.grants.find(({ agent }) => agent === grant.agent);
    if (known && known.lastSeen === undefined && known.limits.every(({ used }) => used === 0)) {
      console.error(`No call by ${printable(nameOf(grant))} is on record. Check the ids with \`grantquota usage\`.`);
    }
  });
}
