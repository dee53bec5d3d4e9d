import { formatTime } from '../../history/reports/coverage.ts';
import type { Subject } from '../../policy/target.ts';
import { printable } from '../terminal.ts';
import { type AdminBackend, SupportError } from './admin-backend.ts';
import type { Amount } from './arguments.ts';
import { withBackend } from './backends.ts';
import { type ChangeOptions, idsOf, nameOf, print } from './output.ts';
import { type Adjustment, describeAmounts, describeTerms } from './terms.ts';
import { limitsTable } from './usage-table.ts';

type TargetOptions = ChangeOptions & Subject;

interface OverrideOptions extends TargetOptions {
  readonly plan?: string;
  readonly limit?: Record<string, unknown>[];
  readonly renewsOn?: number;
  readonly until?: string | number;
  readonly clear?: boolean;
}

export async function override(options: OverrideOptions): Promise<void> {
  const { plan, limit: limits, renewsOn, until, clear, by } = options;
  const target = targetOf(options);
  if (clear) return endAdjustment('override', target, options);
  if ((plan ?? limits ?? renewsOn) === undefined)
    throw new SupportError('Give --plan, --limit, --renews-on or --clear.');
  const [made, limitsNow, replaced] = await withBackend(options.config, async (backend) => {
    const earlier = await overrideOf(target, backend);
    await backend('override', { ...target, plan, limits, renewsOn, until, by });
    const found = await inForce('override', target, backend);
    return [found.find((one) => isFor(target, one)), await limitsOf(target, backend), earlier] as const;
  });
  print(options, made ?? {}, () => [
    made ? `Gave ${nameOf(target)} ${describeTerms(made)}.` : 'The override has ended already.',
    ...(replaced ? [`It takes the place of all of this: ${describeTerms(replaced)}.`] : []),
    ...limitsNow,
  ]);
}

export interface TopUpOptions extends TargetOptions {
  readonly plan?: string;
  readonly id?: string;
  readonly until?: string | number;
}

export async function topUp({ unit, size }: Amount, options: TopUpOptions): Promise<void> {
  const { plan, id, until, by } = options;
  const target = targetOf(options);
  const [made, limitsNow, used] = await withBackend(
    options.config,
    async (backend) =>
      [
        await backend('top-up', { ...target, plan, amounts: { [unit]: size }, id, until, by }),
        await limitsOf({ ...target, plan }, backend),
        await hasCalled(target, backend),
      ] as const,
  );
  const end = made.until === undefined ? '' : `, until ${formatTime(made.until)}`;
  const what = `${nameOf(target)} ${describeAmounts(made.amounts)} of credit${end}`;
  print(options, made, () => [
    made.repeated ? `Nothing was added: top-up ${made.id} already gave ${what}.` : `Gave ${what} (top-up ${made.id}).`,
    ...(made.stillRefusing ?? []).map(
      (name) => `The limit ${name} still refuses calls. Credit does not raise a rolling limit, but an override does.`,
    ),
    ...limitsNow,
  ]);
  if (!used) warnOfNoCalls(target);
}

export async function cancelTopUp(id: string, options: ChangeOptions): Promise<void> {
  const ended = await withBackend(options.config, (backend) => backend('cancel-top-up', { id, by: options.by }));
  const what = `${describeAmounts(ended.takenBack)} from ${nameOf(ended.target)}`;
  print(options, ended, () => [
    ended.repeated
      ? `Nothing changed: top-up ${id} was cancelled already, which took ${what}.`
      : `Cancelled top-up ${id}, and took back ${what}.`,
  ]);
}

export async function block(options: TargetOptions): Promise<void> {
  const target = targetOf(options);
  const used = await withBackend(options.config, async (backend) => {
    await backend('block', { ...target, by: options.by });
    return hasCalled(target, backend);
  });
  print(options, { ...target, blocked: true }, () => [
    `Blocked ${nameOf(target)}${target.agent === undefined ? '' : ' for all users'}.`,
  ]);
  if (!used) warnOfNoCalls(target);
}

/** A change stands even if use cannot be read. */
function hasCalled(target: Subject, backend: AdminBackend): Promise<boolean> {
  return backend('report', { ...target, by: 'user', limit: 1 }).then(
    ({ rows }) => rows.length > 0,
    () => true,
  );
}

function warnOfNoCalls(target: Subject): void {
  console.error(printable(`No call by ${nameOf(target)} is on record for 30 days. Check the id.`));
}

/** The override that a new one replaces: the target's own, or else its user's override with no tenant. */
async function overrideOf(target: Subject, backend: AdminBackend): Promise<Adjustment | undefined> {
  const all = await inForce('override', target.user === undefined ? target : { user: target.user }, backend);
  return all.find((one) => isFor(target, one)) ?? all.find((one) => one.target.user && !one.target.tenant);
}

export function unblock(options: TargetOptions): Promise<void> {
  return endAdjustment('block', targetOf(options), options);
}

/** Ends an override or a block. It says if there was none, as with a mistyped id, and which others a user still has. */
async function endAdjustment(kind: 'override' | 'block', target: Subject, options: ChangeOptions): Promise<void> {
  const [ended, remaining] = await withBackend(options.config, async (backend) => {
    const before = await inForce(kind, target, backend);
    await backend(kind === 'block' ? 'unblock' : 'clear-override', { ...target, by: options.by });
    return [before.some((found) => isFor(target, found)), await remainingFor(kind, target, backend)] as const;
  });
  print(options, { ...target, ended, remaining }, () => [
    ended ? `Ended the ${kind} of ${nameOf(target)}.` : `There was no ${kind} of ${nameOf(target)}.`,
    ...remaining.map((other) => `The ${kind} of ${nameOf(other.target)} is still in force.`),
  ]);
}

/** For a user: their own in any tenant, or else the tenant's or the tenantless one that applies to them. */
async function remainingFor(kind: 'override' | 'block', target: Subject, backend: AdminBackend): Promise<Adjustment[]> {
  const { user, tenant } = target;
  if (user === undefined) return [];
  if (tenant === undefined) return inForce(kind, target, backend);
  const applying = (await backend('usage', { user, tenant }).catch(() => undefined))?.[kind];
  return applying ? [applying] : [];
}

/** The adjustments of one kind. A user alone finds theirs in every tenant, and a tenant also finds its users'. */
async function inForce(kind: Adjustment['kind'], target: Subject, backend: AdminBackend): Promise<Adjustment[]> {
  const { adjustments } = await backend('adjustments', target);
  return adjustments.filter((found) => found.kind === kind);
}

/** Whether an adjustment from `inForce` is the target's own. Ids are not compared, as the library may respell them. */
function isFor({ user, tenant }: Subject, { target }: Adjustment): boolean {
  return (user === undefined) === (target.user === undefined) && tenant === target.tenant;
}

function targetOf(options: Subject): Subject {
  const ids = Object.entries(idsOf(options)).filter(([, id]) => id !== undefined);
  if (ids.length > 0) return Object.fromEntries(ids);
  throw new SupportError('Say whom this is for, such as with --user ID. --help lists the other ways.');
}

/** A user's limits after a change, so that a mistake shows at once. The change stands even if they cannot be read. */
async function limitsOf(
  { user, tenant, plan }: Subject & { readonly plan?: string | undefined },
  backend: AdminBackend,
): Promise<string[]> {
  const usage = user === undefined ? undefined : await backend('usage', { user, tenant, plan }).catch(() => undefined);
  return usage ? limitsTable(usage) : [];
}
