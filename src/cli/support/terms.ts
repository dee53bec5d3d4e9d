import type { ReplyOf } from '../../admin/operations.ts';
import { formatTime } from '../../history/reports/coverage.ts';
import type { Amounts } from '../../policy/cost.ts';
import { formatAmount, unitLabel } from '../../policy/money.ts';

export type Adjustment = ReplyOf<'adjustments'>['adjustments'][number];
type Terms = Omit<ReplyOf<'audit-log'>['entries'][number], 'number' | 'action'> & {
  readonly left?: Amounts | undefined;
};
type WrittenLimit = NonNullable<Terms['limits']>[number];

/** What an adjustment or an entry of the audit log sets, such as `plan pro, until 2027-01-31T00:00:00Z`. */
export function describeTerms({
  plan,
  limits = [],
  renewsOn,
  amounts,
  left,
  id,
  until,
  share,
  nickname,
}: Terms): string {
  const parts = [
    plan && `plan ${plan}`,
    ...limits.map(describeLimit),
    renewsOn && `billing day ${renewsOn}`,
    amounts && describeAmounts(amounts),
    left && `${describeAmounts(left)} left`,
    id && `id ${id}`,
    until && `until ${formatTime(until)}`,
    share,
    nickname,
  ];
  return parts.filter(Boolean).join(', ');
}

/** One line on an adjustment that applies to a user. */
export function describeAdjustment(adjustment: Adjustment): string {
  const { kind, target, at, by } = adjustment;
  const label = { override: 'Override', 'top-up': 'Top-up', block: 'Blocked' }[kind];
  const whose = target.user === undefined ? ` for all of tenant ${target.tenant}` : '';
  const terms = describeTerms(adjustment);
  return `${label}${whose}${terms && `: ${terms}`} (${formatTime(at)}${by === undefined ? '' : `, by ${by}`})`;
}

export function describeAmounts(amounts: Amounts): string {
  return Object.entries(amounts)
    .map(([unit, amount]) => formatAmount(amount, unit))
    .join(' and ');
}

const CALENDAR: Record<string, string> = { daily: 'day', weekly: 'week', monthly: 'month' };

/** As `--limit` takes it. */
function describeLimit({ limit, concurrent, unit = 'requests', per, resets, timeZone, shadow }: WrittenLimit): string {
  let amount = String(limit);
  if (typeof limit === 'number') amount = formatAmount(limit, unit);
  if (limit === 'unlimited') amount = `unlimited ${unitLabel(unit)}`;
  const period = per ?? (resets && CALENDAR[resets]);
  const size = concurrent === undefined ? `${amount}${period ? `/${period}` : ''}` : `${concurrent} concurrent`;
  return `${size}${timeZone ? ` in ${timeZone}` : ''}${shadow ? ' (shadow)' : ''}`;
}
