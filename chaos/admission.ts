// What was admitted, against the most that may be. Take one limit of size L, over one window, in which N processes lose
// the store. seenᵢ is the use that process i last saw, less what has expired since, and `lost` is the use that the
// store forgot in a failover. Then this much is admitted at most:
//
//   onOutage: local   L + lost + Σ (L − seenᵢ), which is no more than (N + 1) × L + lost
//   onOutage: deny    L + lost
//
// A process that restarts in the outage counts as one more, which has seen nothing. If only one process serves the
// limit, `local` too admits at most L + lost. The samples below take each seenᵢ as 0, and `lost` as L a failover.

import { type Call, overlap, type Span, type StageRecord } from './record.ts';
import { LIMITS, LOOPERS, SPENDERS, TENANT, WINDOW_MS } from './workload.ts';

/** The calls that count under one limit. */
interface Counter {
  readonly name: string;
  readonly limit: number;
  counts(call: Call): boolean;
}

/** What one counter admitted in one window, or had in flight at one instant. */
export interface Sample {
  readonly name: string;
  readonly admitted: number;
  readonly limit: number;
  /** The limit itself where no process was in an outage. */
  readonly bound: number;
}

const ROLLING: readonly Counter[] = [
  { name: 'operator', limit: LIMITS.operator, counts: ({ agent }) => agent === 'a' },
  { name: 'tenant', limit: LIMITS.tenant, counts: ({ user }) => TENANT.includes(user) },
  ...LOOPERS.flatMap((user): Counter[] => [
    { name: user, limit: LIMITS.user, counts: (call) => call.user === user },
    { name: `${user}’s agents`, limit: LIMITS.agents, counts: (call) => call.user === user && !!call.agent },
    ...['a', 'b'].map((agent) => ({
      name: `${user}’s agent ${agent}`,
      limit: LIMITS.grant,
      counts: (call: Call) => call.user === user && call.agent === agent,
    })),
  ]),
];

/** The store's clock counts whole milliseconds, and may be slewed against the record's. */
const CLOCK_SLACK_MS = 5;

export function samplesOf(record: Pick<StageRecord, 'calls' | 'outages' | 'faults'>): Sample[] {
  const admitted = record.calls.filter(({ outcome }) => outcome === 'allowed');
  const sample = (name: string, limit: number, span: Span, calls: readonly Call[]): Sample => {
    const alone = new Set(record.outages.filter((outage) => overlap(outage, span)).map(({ worker }) => worker));
    const failovers = record.faults.filter((fault) => fault.kind === 'failover' && overlap(fault, span));
    return { name, admitted: calls.length, limit, bound: (1 + alone.size + failovers.length) * limit };
  };

  // A call was charged at some time between its start and its end, so a window has those that lie wholly within it.
  const windows = ROLLING.flatMap(({ name, limit, counts }) => {
    const calls = admitted.filter(counts);
    return calls.map(({ start }, first) => {
      const end = start + WINDOW_MS - CLOCK_SLACK_MS;
      return sample(
        name,
        limit,
        { start, end },
        calls.slice(first).filter((call) => call.end < end),
      );
    });
  });
  const instants = SPENDERS.flatMap((user) => {
    const holds = admitted.filter((call) => call.user === user);
    return holds.map(({ end }) => {
      const open = holds.filter((hold) => hold.end <= end && end < (hold.releasedAt ?? Infinity));
      const start = Math.min(end, ...open.map((hold) => hold.start));
      return sample(`${user}’s slots`, LIMITS.slots, { start, end }, open);
    });
  });
  return [...windows, ...instants];
}
