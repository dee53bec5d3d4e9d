import type { ReplyOf } from '../admin/operations.ts';
import { figureOf, unitLabel } from '../policy/money.ts';
import { printable } from './printable.ts';
import { table } from './table.ts';

export function describeUsage(whose: string, report: ReplyOf<'usage'>): string {
  const { plan, defaultShare, tooManyNewAgents, limits, grants } = report;
  const limitRows = limits.map(({ name, unit, shadow, limit, reserve, used, person, agents }) => [
    shadow ? `${name} (shadow)` : name,
    unitLabel(unit),
    ...[limit, reserve, used, person, agents].map((amount) => figureOf(amount, unit)),
  ]);
  const grantRows = grants.map((grant) => [
    printable(grant.agent),
    grant.barred ?? (grant.surplus ? 'surplus' : 'active'),
    Number.parseFloat(grant.share) > Number.parseFloat(grant.maxShare)
      ? `${grant.share} (capped at ${grant.maxShare})`
      : grant.share,
    ...grant.limits.map((use, index) => describeUse(use, limits[index]?.unit)),
    grant.lastSeen === undefined ? '-' : `${new Date(grant.lastSeen).toISOString().slice(0, 19)}Z`,
    printable(grant.nickname ?? grant.name ?? ''),
  ]);
  const grantHead = ['agent', 'state', 'share', ...limits.map(({ name }) => name), 'last call', 'name'];
  return [
    `Use by ${whose}, on ${plan === undefined ? 'the default plan' : `plan ${printable(plan)}`}`,
    ...table([['limit', 'unit', 'size', 'reserve', 'used', 'person', 'agents'], ...limitRows]),
    '',
    ...(grants.length > 0 ? table([grantHead, ...grantRows]) : ['No agent is known.']),
    '',
    tooManyNewAgents
      ? 'Too many agents have appeared in a day. Any further one is refused until `grantquota share` gives it a share.'
      : `New agents get ${defaultShare}.`,
  ].join('\n');
}

function describeUse(
  { used, limit, own, reserved }: ReplyOf<'usage'>['grants'][number]['limits'][number],
  unit?: string,
): string {
  const part = own === undefined ? '' : ` (own ${figureOf(own, unit)})`;
  const running = reserved === undefined ? '' : ` + ${figureOf(reserved, unit)} held by running calls`;
  return `${figureOf(used, unit)}/${figureOf(limit, unit)}${part}${running}`;
}
