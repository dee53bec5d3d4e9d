// The promises of a rolling deploy, judged from its record alone. Nothing fails in it, so every figure must be exact.

import { isDeepStrictEqual } from 'node:util';
import type { Quotas } from 'grantquota';
import { samplesOf } from '../admission.ts';
import { type Finding, sum } from '../checks.ts';
import { compactionsIn } from '../compaction.ts';
import type { Call, Sighting } from '../record.ts';
import { LIMITS, METER, SAVER, SPENDERS } from '../workload.ts';
import type { Settlement } from './fleet.ts';
import type { Handover } from './handovers.ts';
import type { Version } from './member.ts';

/** What the stores hold once the fleet has closed. */
export interface Reading {
  /** Of each spender's and saver's budget, and of the metered operator's under its name. */
  readonly used: Readonly<Record<string, number | undefined>>;
  /** Slots and reserved units. */
  readonly stillHeld: number;
  readonly report: Awaited<ReturnType<Quotas['report']>>;
}

export interface DeployRecord {
  readonly calls: Call[];
  readonly settlements: readonly Settlement[];
  readonly handovers: readonly Handover[];
  /** Taken while both versions were calling. */
  readonly sightings: readonly Sighting[];
  readonly readings: Readonly<Record<Version, Reading>>;
}

export function checkDeploy(record: DeployRecord): Finding[] {
  return [
    decided(record),
    withinLimits(record),
    budgetsSpent(record),
    ...(['old', 'new'] as const).flatMap((version) => [counted(record, version), reported(record, version)]),
    settledOnce(record),
    handedOver(record, 'choice', 'a pause, resume or share applies in both versions'),
    handedOver(record, 'reservation', 'a reservation keeps the other version’s calls out'),
    compacted(record),
  ];
}

const isAllowed = ({ outcome }: Call): boolean => outcome === 'allowed';
const tokensOf = (calls: readonly Call[]): number => sum(calls.map(({ tokens = 0 }) => tokens));

function byUser(calls: readonly Call[]): [string, Call[]][] {
  const users = new Set(calls.map(({ user }) => user));
  return [...users].map((user) => [user, calls.filter((call) => call.user === user)]);
}

const saversIn = (calls: readonly Call[]) => byUser(calls).filter(([user]) => user.startsWith(SAVER));

function decided({ calls }: DeployRecord): Finding {
  const others = calls.filter(({ outcome }) => outcome !== 'allowed' && outcome !== 'exhausted');
  const seen = [
    `${calls.filter(isAllowed).length} of ${calls.length} allowed`,
    ...new Set(others.map(({ outcome }) => outcome)),
  ];
  return { promise: 'only a limit refuses a call', kept: others.length === 0, seen: seen.join('; ') };
}

function withinLimits({ calls }: DeployRecord): Finding {
  const samples = samplesOf({ calls, outages: [], faults: [] });
  const [worst] = samples.toSorted((a, b) => b.admitted / b.limit - a.admitted / a.limit);
  return {
    promise: 'rates, shared limits and slots are reached, and never exceeded',
    kept: worst !== undefined && worst.admitted === worst.limit,
    seen: `nearest of ${samples.length}: ${worst?.name} got ${worst?.admitted} of ${worst?.limit}`,
  };
}

function budgetsSpent({ calls }: DeployRecord): Finding {
  const savers = saversIn(calls).map(([, own]) => ({ asked: own.length, got: own.filter(isAllowed).length }));
  const overasked = savers.filter(({ asked }) => asked > LIMITS.savings).length;
  const wrong = savers.filter(({ asked, got }) => got !== Math.min(asked, LIMITS.savings)).length;
  return {
    promise: 'a budget admits exactly its size',
    kept: overasked > 0 && wrong === 0,
    seen: `${overasked} of ${savers.length} were asked for more; ${wrong} wrong`,
  };
}

function counted({ calls, readings }: DeployRecord, version: Version): Finding {
  const { used, stillHeld } = readings[version];
  const expected: [string, number][] = [
    ...SPENDERS.map((spender): [string, number] => [spender, tokensOf(calls.filter(({ user }) => user === spender))]),
    ...saversIn(calls).map(([saver, own]): [string, number] => [saver, own.filter(isAllowed).length]),
    [METER, tokensOf(calls.filter(({ agent }) => agent === METER))],
  ];
  const wrong = expected.filter(([owner, units]) => used[owner] !== units);
  const details = wrong.map(([owner, units]) => `; ${owner} has ${used[owner]}, not ${units}`).join('');
  return {
    promise: `the ${version} code finds each call once in the counters`,
    kept: wrong.length === 0 && stillHeld === 0,
    seen: `${wrong.length} of ${expected.length} budgets differ; ${stillHeld} units still held${details}`,
  };
}

function reported({ calls, readings }: DeployRecord, version: Version): Finding {
  const users = byUser(calls);
  const wrong = users.flatMap(([user, own]) => {
    const row = readings[version].report.find((row) => row.user === user);
    const allowed = own.filter(isAllowed).length;
    const expected = [allowed, own.length - allowed, allowed, tokensOf(own)];
    const found = [row?.allowed, row?.refused, row?.units.requests ?? 0, row?.units.tokens ?? 0];
    return isDeepStrictEqual(found, expected) ? [] : `; ${user} has ${found}, not ${expected}`;
  });
  return {
    promise: `the ${version} code finds each call once in reports`,
    kept: wrong.length === 0,
    seen: `${wrong.length} of ${users.length} users differ${wrong.join('')}`,
  };
}

function settledOnce({ settlements }: DeployRecord): Finding {
  const crossing = (version: Version) => settlements.filter(({ from, to }) => from === version && to !== from).length;
  const wrong = settlements.filter(({ wasOpen: [first, again] }) => !first || again).length;
  return {
    promise: 'either version settles the other’s detached holds, once',
    kept: wrong === 0 && crossing('old') > 0 && crossing('new') > 0,
    seen: `${crossing('old')} old and ${crossing('new')} new ones crossed; ${wrong} of ${settlements.length} wrong`,
  };
}

function handedOver({ handovers }: DeployRecord, kind: Handover['kind'], promise: string): Finding {
  const own = handovers.filter((handover) => handover.kind === kind);
  const missed = own.filter(({ applied }) => !applied).map(({ name }) => name);
  const seen = [`${missed.length} of ${own.length} missed`, ...missed].join('; ');
  return { promise, kept: own.length > 0 && missed.length === 0, seen };
}

/** Without compactions, the exact totals would prove nothing about snapshots. */
function compacted({ sightings }: DeployRecord): Finding {
  const counts = SPENDERS.map((spender) => compactionsIn(sightings.filter(({ user }) => user === spender)).all);
  return {
    promise: 'each log is compacted while both versions append to it',
    kept: counts.every((count) => count > 0),
    seen: `${sum(counts)} compactions seen`,
  };
}
