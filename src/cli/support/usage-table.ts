import type { ReplyOf } from '../../admin/operations.ts';
import { formatTime } from '../../history/reports/coverage.ts';
import { figureOf, unitLabel } from '../../policy/money.ts';
import { limitLabel, tableOr } from './output.ts';
import { describeRefusal } from './refusal.ts';
import { describeAdjustment } from './terms.ts';

export function describeUsage(whose: string, report: ReplyOf<'usage'>): string[] {
  const { plan, defaultShare, tooManyNewAgents, limits, grants, block, override, topUps = [] } = report;
  const grantRows = grants.map((grant) => [
    grant.agent,
    grant.barred ?? (grant.surplus ? 'surplus' : 'active'),
    Number.parseFloat(grant.share) > Number.parseFloat(grant.maxShare)
      ? `${grant.share} (capped at ${grant.maxShare})`
      : grant.share,
    ...grant.limits.map((use, index) => allowanceCell(use, limits[index]?.unit)),
    grant.lastSeen === undefined ? '-' : formatTime(grant.lastSeen),
    grant.nickname ?? grant.name ?? '',
  ]);
  const grantHead = ['agent', 'state', 'share', ...limits.map(({ name }) => limitLabel({ name })), 'last call', 'name'];
  return [
    `Use by ${whose}, on ${plan === undefined ? 'the default plan' : `plan ${plan}`}`,
    ...[block, override, ...topUps].filter((adjustment) => adjustment !== undefined).map(describeAdjustment),
    ...limitsTable(report),
    '',
    ...tableOr('No agent is known.', grantHead, grantRows),
    ...grants.flatMap(({ agent, refusal }) => (refusal ? ['', ...describeRefusal(agent, refusal)] : [])),
    '',
    tooManyNewAgents
      ? 'Too many agents have appeared in a day. Any further one is refused until `grantquota share` gives it a share.'
      : `New agents get ${defaultShare}.`,
  ];
}

export function limitsTable({ limits }: ReplyOf<'usage'>): string[] {
  const rows = limits.map(({ name, unit, shadow, limit, reserve, used, person, agents }) => [
    limitLabel({ name, shadow }),
    unitLabel(unit),
    ...[limit, reserve, used, person, agents].map((amount) => figureOf(amount, unit)),
  ]);
  return tableOr('No limit applies.', ['limit', 'unit', 'size', 'reserve', 'used', 'person', 'agents'], rows);
}

function allowanceCell(
  { used, limit, own, reserved }: ReplyOf<'usage'>['grants'][number]['limits'][number],
  unit?: string,
): string {
  const part = own === undefined ? '' : ` (own ${figureOf(own, unit)})`;
  const running = reserved === undefined ? '' : ` + ${figureOf(reserved, unit)} held by running calls`;
  return `${figureOf(used, unit)}/${figureOf(limit, unit)}${part}${running}`;
}
