import type { Subject } from '../../policy/adjustment.ts';
import { type AdminBackend, SupportError } from './admin-backend.ts';
import type { Amount } from './arguments.ts';
import { withBackend } from './backends.ts';
import { type ChangeOptions, formatTime, idsOf, nameOf, print, type SupportOptions, tableOr } from './output.ts';
import { describeAmounts, describeTerms } from './terms.ts';
import { describeLimits } from './usage-table.ts';

/** A change names its target with these, and never with `agent` unless it is a block. */
type TargetOptions = ChangeOptions & Omit<Subject, 'agent'>;

export interface OverrideOptions extends TargetOptions {
  readonly plan?: string;
  readonly limit?: Record<string, unknown>[];
  readonly until?: string | number;
  readonly clear?: boolean;
}

export async function override(options: OverrideOptions): Promise<void> {
  const { plan, limit: limits, until, clear, by } = options;
  const target = targetOf(options);
  if (!clear && plan === undefined && !limits) throw new SupportError('Give --plan, --limit or --clear.');
  const [stored, limitsNow] = await withBackend(options.config, async (backend) => {
    await (clear
      ? backend('clear-override', { ...target, by })
      : backend('override', { ...target, plan, limits, until, by }));
    const { adjustments } = await backend('adjustments', target);
    const own = adjustments.find((found) => found.kind === 'override' && nameOf(found.target) === nameOf(target));
    return [own, await limitsOf(target, backend)] as const;
  });
  print(options, { ...target, override: stored ?? null }, () => [
    stored ? `Gave ${nameOf(target)} ${describeTerms(stored)}.` : `No override applies to ${nameOf(target)} now.`,
    ...limitsNow,
  ]);
}

export interface TopUpOptions extends TargetOptions {
  readonly plan?: string;
  readonly id?: string;
}

export async function topUp({ unit, size }: Amount, options: TopUpOptions): Promise<void> {
  const { plan, id, by } = options;
  const target = targetOf(options);
  const [made, limitsNow] = await withBackend(
    options.config,
    async (backend) =>
      [
        await backend('top-up', { ...target, plan, amounts: { [unit]: size }, id, by }),
        await limitsOf({ ...target, plan }, backend),
      ] as const,
  );
  const what = `${nameOf(target)} ${describeAmounts(made.amounts)} more, until ${formatTime(made.until)}`;
  print(options, made, () => [
    made.repeated ? `Nothing was added: top-up ${made.id} already gave ${what}.` : `Gave ${what} (top-up ${made.id}).`,
    ...limitsNow,
  ]);
}

export async function setBlocked(blocked: boolean, options: ChangeOptions & Subject): Promise<void> {
  const target = { ...targetOf(options), agent: options.agent };
  const { by } = options;
  const remaining = await withBackend(options.config, async (backend) => {
    await backend(blocked ? 'block' : 'unblock', { ...target, by });
    // A user stays blocked with their tenant.
    const { user, tenant } = target;
    if (blocked || user === undefined) return undefined;
    return (await backend('usage', { user, tenant }).catch(() => undefined))?.block;
  });
  print(options, { ...target, blocked }, () => [
    `${blocked ? 'Blocked' : 'Unblocked'} ${nameOf(target)}${target.agent === undefined ? '' : ' for all users'}.`,
    ...(remaining ? [`The block of ${nameOf(remaining.target)} still applies.`] : []),
  ]);
}

export interface ListOptions extends SupportOptions, Subject {
  readonly limit: number;
  readonly before?: number;
}

export async function adjustments(options: ListOptions): Promise<void> {
  const { limit } = options;
  const reply = await withBackend(options.config, (backend) => backend('adjustments', { ...idsOf(options), limit }));
  const rows = reply.adjustments.map((row) => [
    formatTime(row.at),
    row.by ?? '-',
    row.kind,
    nameOf(row.target),
    describeTerms(row),
  ]);
  print(options, reply, () => [
    ...tableOr('No override, top-up or block is in force.', ['made', 'by', 'kind', 'for', 'terms'], rows),
    ...(rows.length === limit ? ['', 'There may be more. Raise --limit, or name a target.'] : []),
  ]);
}

export async function changes(options: ListOptions): Promise<void> {
  const { limit, before } = options;
  const reply = await withBackend(options.config, (backend) =>
    backend('audit-log', { ...idsOf(options), limit, before }),
  );
  const rows = reply.entries.map((entry) => [
    formatTime(entry.at),
    entry.by ?? '-',
    entry.action.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
    nameOf(entry.target),
    describeTerms(entry),
  ]);
  print(options, reply, () => [
    ...tableOr('No change is on record.', ['made', 'by', 'change', 'for', 'terms'], rows),
    ...(rows.length === limit ? ['', `For older changes, add --before ${reply.entries.at(-1)?.number}.`] : []),
  ]);
}

function targetOf({ user, tenant, operator, agent }: Subject): Omit<Subject, 'agent'> {
  if ((user ?? tenant ?? operator ?? agent) !== undefined) return { user, tenant, operator };
  throw new SupportError('Say whom this is for, such as with --user ID. --help lists the other ways.');
}

/** A user's limits after a change, so that a mistake shows at once. The change stands even if they cannot be read. */
async function limitsOf(
  { user, tenant, plan }: Subject & { readonly plan?: string | undefined },
  backend: AdminBackend,
): Promise<string[]> {
  const usage = user === undefined ? undefined : await backend('usage', { user, tenant, plan }).catch(() => undefined);
  return usage ? describeLimits(usage) : [];
}
