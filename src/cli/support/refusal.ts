// Why an agent is refused, in the words of `grantquota usage`.

import type { ReplyOf } from '../../admin/operations.ts';
import { formatTime } from '../../history/reports/coverage.ts';
import { OVERHEAD_UNIT } from '../../model/limit.ts';
import { COMMON_TEXTS, Formats } from '../../pages/formats.ts';
import { limitLabel } from './output.ts';
import { describeAmounts } from './terms.ts';

type Refusal = NonNullable<ReplyOf<'usage'>['grants'][number]['refusal']>;

const REMEDIES = {
  wait: 'Waiting helps.',
  limit: 'A higher limit or a top-up would help.',
  'smaller-call': 'A smaller call or a higher limit would help.',
  'running-calls': 'It passes when running calls end.',
  kept: 'What is left of the limit is kept for quieter agents or users.',
};

export function describeRefusal(agent: string, refusal: Refusal): string[] {
  const { reason, limit, cost, since, until, intermittent, remedy } = refusal;
  const measure = limit.unit === OVERHEAD_UNIT ? { ...limit, unit: 'messages' } : limit;
  const size = new Formats('en', COMMON_TEXTS).amount(measure, limit.size);
  const details = [
    cost && `Its last call asked for ${describeAmounts(cost)}.`,
    since && `Refused since ${formatTime(since)}.`,
    reason === 'too-costly' && 'That call never passes.',
    until && `It passes at ${formatTime(Math.ceil(until / 1000) * 1000)}.`,
    intermittent && 'It keeps retrying, and passes whenever units expire.',
    remedy.kind === 'share'
      ? `A share of ${remedy.share} would let it pass ${remedy.thenWait ? 'after a wait' : 'now'}.`
      : REMEDIES[remedy.kind],
  ];
  return [
    `${agent} is refused by ${limitLabel(limit)} (${size}), in ${poolOf(refusal)}.`,
    ...details.filter(Boolean).map((line) => `  ${line}`),
  ];
}

function poolOf({ scope, owner }: Refusal): string {
  return {
    grant: 'its own share',
    agents: "the part that the user's agents share",
    user: "the user's whole quota",
    operator: owner === undefined ? 'the pool of unverified agents' : `the pool of operator ${owner}`,
    tenant: `the pool of tenant ${owner}`,
    service: "the service's pool",
  }[scope];
}
