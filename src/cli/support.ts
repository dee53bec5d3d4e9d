import { loadConfig } from '../config/load.ts';
import type { Grant, User } from '../policy/caller.ts';
import { parseOrThrow } from '../policy/faults.ts';
import { formatPercent, percentSchema } from '../policy/values.ts';
import { type Desk, SupportError } from './desk.ts';
import { gatewayDesk, NoGateway } from './gateway-desk.ts';
import { printable } from './printable.ts';
import { storeDesk } from './store-desk.ts';
import { describeUsage } from './usage-table.ts';

export interface SupportOptions {
  readonly config: string;
  readonly tenant?: string;
  readonly json?: boolean;
}

export async function usage(id: string, options: SupportOptions & { readonly plan?: string }): Promise<void> {
  const user = { user: id, tenant: options.tenant };
  const report = await atDesk(options, (desk) => desk.usage({ ...user, plan: options.plan }));
  print(options, { ...user, ...report }, describeUsage(nameOf(user), report));
}

export async function share(user: string, agent: string, written: string, options: SupportOptions): Promise<void> {
  const grant = { user, tenant: options.tenant, agent };
  const share =
    written === 'default' ? null : formatPercent(parseOrThrow(percentSchema, written, 'share', 'invalid-share'));
  await change(grant, options, (desk) => desk.share(grant, share));
  print(options, { ...grant, share }, `Gave ${nameOf(grant)} ${share ? `a share of ${share}` : 'the default share'}.`);
}

export async function setPaused(user: string, agent: string, paused: boolean, options: SupportOptions): Promise<void> {
  const grant = { user, tenant: options.tenant, agent };
  await change(grant, options, (desk) => (paused ? desk.pause(grant) : desk.resume(grant)));
  print(options, { ...grant, paused }, `${paused ? 'Paused' : 'Resumed'} ${nameOf(grant)}.`);
}

export async function forget(id: string, options: SupportOptions & { readonly yes?: boolean }): Promise<void> {
  const user = { user: id, tenant: options.tenant };
  const what = `the settings, history and counters of ${nameOf(user)}`;
  if (!options.yes) throw new SupportError(`This erases ${what} for good, pauses included. Add --yes to go on.`);
  await atDesk(options, (desk) => desk.forget(user));
  print(options, { ...user, forgotten: true }, `Erased ${what}.`);
}

/** A setting may be made before its agent first calls, so a mistyped id can only be warned of. */
function change(grant: Grant, options: SupportOptions, work: (desk: Desk) => Promise<void>): Promise<void> {
  return atDesk(options, async (desk) => {
    await work(desk);
    // The change stands even if use cannot be read.
    const report = await desk.usage({ user: grant.user, tenant: grant.tenant }).catch(() => undefined);
    const known = report?.grants.find(({ agent }) => agent === grant.agent);
    if (known && known.lastSeen === undefined && known.limits.every(({ used }) => used === 0)) {
      console.error(`No call by ${nameOf(grant)} is on record. Check the ids with \`grantquota usage\`.`);
    }
  });
}

/** Asks the running gateway where it knows more than the stores do, and can be reached. */
async function atDesk<T>(options: SupportOptions, work: (desk: Desk) => Promise<T>): Promise<T> {
  const config = await loadConfig(options.config);
  const { admin, counters, settings } = config;
  const livesInGateway = counters === 'embedded' || settings === 'memory';
  if (!livesInGateway || !admin?.secret || !admin.listen?.port) {
    const remedy = `set admin.secret, and admin.listen with a fixed port, in ${options.config} and restart the gateway`;
    return work(storeDesk(config, remedy));
  }
  return work(gatewayDesk(admin.secret, admin.listen)).catch((error) => {
    if (!(error instanceof NoGateway)) throw error;
    return work(storeDesk(config, `run this where it runs (${error.message})`));
  });
}

function nameOf({ user, tenant, agent }: User & { readonly agent?: string }): string {
  const account = tenant === undefined ? `user ${user}` : `user ${user} in tenant ${tenant}`;
  return printable(agent === undefined ? account : `agent ${agent} of ${account}`);
}

function print({ json }: SupportOptions, value: object, text: string): void {
  console.log(json ? printable(JSON.stringify(value)) : text);
}
