// The promises, judged from the record alone.

import { isDeepStrictEqual } from 'node:util';
import { type Sample, samplesOf } from './admission.ts';
import { compactionsIn } from './compaction.ts';
import { type Call, type Fault, overlap, type QuietLog, type StageRecord } from './record.ts';
import { CROWD, ESTIMATE, METER, SAVER, WORKLOADS } from './workload.ts';

export interface Finding {
  readonly promise: string;
  readonly kept: boolean;
  readonly seen: string;
}

const HUNG_MS = 10_000;
/** A killed primary may not have passed on the writes of so long before. A lease's writes stand for two seconds' calls. */
const UNREPLICATED_MS = { user: 100, lease: 2100 };
/**
 * In characters. A snapshot and the records that make a compaction due are under 2,000 together. Beyond that point each
 * process appends one entry at most, since its next request compacts. An entry has up to 200 for each hold under way.
 */
const MAX_LOG_SIZE = 2000 + CROWD.workers * CROWD.holdsEach * 200;

/** These hold however busy the machine is. */
export function check(record: StageRecord): Finding[] {
  const always = [answers, chargedOnce, slotsFreed, viewsAgree, noDeadlock, settingsKept];
  const own = record.workload === 'crowd' ? [compaction] : [overAdmission, staysSpent, recovery, rolledBack];
  return [...always, ...own].flatMap((judge) => judge(record));
}

/** These need a machine that is otherwise idle. */
export function checkTiming(record: StageRecord): Finding[] {
  const { faults, outages } = record;
  const causes = faults.filter(({ kind }) => kind !== 'harmless');
  const needless = outages.filter(({ start }) => !causes.some((fault) => overlap(fault, { start, end: start })));
  const seen = [`${needless.length} outages with no such fault`, ...new Set(needless.map(({ cause }) => cause))];
  return [
    { promise: 'only a store that is away starts the fallback', kept: needless.length === 0, seen: seen.join('; ') },
    ...faults.filter(({ kind }) => kind === 'freeze').flatMap((fault) => latencies(record, fault)),
  ];
}

function answers({ calls }: StageRecord): Finding {
  const isDecided = ({ outcome }: Call): boolean => ['allowed', 'exhausted', 'unavailable'].includes(outcome);
  const failed = calls.filter((call) => !isDecided(call) || call.end - call.start > HUNG_MS);
  const counts = [...new Set(calls.map(({ outcome }) => outcome))].map(
    (outcome) => `${calls.filter((call) => call.outcome === outcome).length} ${outcome}`,
  );
  return { promise: 'no call hangs or throws', kept: calls.length > 0 && failed.length === 0, seen: counts.join(', ') };
}

function chargedOnce({ workload, calls, faults, rollback, audit }: StageRecord): Finding {
  const failovers = faults
    .filter(({ kind }) => kind === 'failover')
    .map(({ start }) => rollback ?? { cutAt: start, killedAt: start });
  const budgets = [...WORKLOADS[workload].spenders, METER].map((owner) => {
    const spent = calls.filter((call) => call.tokens && (call.user === owner || call.agent === owner));
    const lagMs = owner === METER ? UNREPLICATED_MS.lease : UNREPLICATED_MS.user;
    const atRisk = spent.filter(({ start, end, releasedAt = end }) =>
      failovers.some(({ cutAt, killedAt }) => start <= killedAt + 5 && releasedAt >= cutAt - lagMs),
    );
    const recorded = sum(spent.map(({ tokens = 0 }) => tokens));
    const slack = sum(atRisk.map(({ tokens = 0 }) => Math.max(tokens, ESTIMATE)));
    return { owner, recorded, slack, off: (audit.tokens[owner] ?? 0) - recorded };
  });
  const wrong = budgets
    .filter(({ off }) => off !== 0)
    .map(({ owner, off, slack }) => `${owner} by ${off} (may: ${slack})`);
  return {
    promise: 'every budget is charged once for each call',
    kept: budgets.every(({ recorded, off, slack }) => recorded > 0 && Math.abs(off) <= slack),
    seen: `${sum(budgets.map(({ recorded }) => recorded))} tokens recorded; the store differs for ${wrong.join(', ') || 'none'}`,
  };
}

/** A failover may lose a release, whose slot is then left to lapse. */
function slotsFreed({ faults, audit: { slots } }: StageRecord): Finding[] {
  if (faults.some(({ kind }) => kind === 'failover')) return [];
  return [{ promise: 'no slot stays taken', kept: slots === 0, seen: `${slots} taken at the end` }];
}

function viewsAgree({ workload, views, audit }: StageRecord): Finding {
  const wrong = views.filter((view) => !isDeepStrictEqual(view, audit.view)).length;
  return {
    promise: 'every process sees the same use as a new process',
    kept: views.length === WORKLOADS[workload].workers && wrong === 0,
    seen: `${wrong} of ${views.length} differ`,
  };
}

function noDeadlock({ audit: { deadlocks } }: StageRecord): Finding[] {
  if (deadlocks === undefined) return [];
  return [{ promise: 'PostgreSQL sees no deadlock', kept: deadlocks === 0, seen: `it counted ${deadlocks}` }];
}

function compaction({ calls, sightings }: StageRecord): Finding[] {
  const counts = WORKLOADS.crowd.spenders.map((spender) =>
    compactionsIn(sightings.filter(({ user }) => user === spender)),
  );
  const largest = sightings.reduce((most, { size }) => Math.max(most, size), 0);
  return [
    {
      // Without such races, the exact totals would prove nothing about compaction.
      promise: 'each log is compacted while other processes append to it',
      kept: counts.every(({ raced }) => raced > 0),
      seen: `${sum(counts.map(({ all }) => all))} compactions seen, ${sum(counts.map(({ raced }) => raced))} surely in a race`,
    },
    {
      promise: 'a busy log stays small',
      kept: largest > 0 && largest <= MAX_LOG_SIZE,
      seen: `largest of ${sightings.length} readings: ${largest} characters, bound ${MAX_LOG_SIZE}, in ${calls.length} holds`,
    },
  ];
}

function rolledBack({ rollback }: StageRecord): Finding[] {
  if (rollback === undefined) return [];
  const { quiet } = rollback;
  const lostItsEnd = ({ atKill, atPromotion }: QuietLog): boolean => !atPromotion.includes(atKill.at(-1) as string);
  const shortened = quiet.filter(({ atKill, atPromotion }) => atPromotion.length < atKill.length);
  const growth = shortened.map(({ atKill, regrown }) => regrown.length - atKill.length);
  const wrong = quiet.filter(({ views, expected }) => views.some((tokens) => tokens !== expected));
  return [
    {
      promise: 'logs are shortened, and grow back to their length and beyond',
      kept: quiet.every(lostItsEnd) && growth.includes(0) && growth.some((entries) => entries > 0),
      seen: quiet
        .map(({ atKill, atPromotion, regrown }) => `${atKill.length}→${atPromotion.length}→${regrown.length}`)
        .join(', '),
    },
    {
      promise: 'no process goes on from entries that a log has lost',
      kept: wrong.length === 0,
      seen:
        wrong.map(({ user, views, expected }) => `${user} has ${expected}, seen as ${views.join(', ')}`).join('; ') ||
        `all ${quiet.length} quiet users are exact in every view`,
    },
  ];
}

function overAdmission(record: StageRecord): Finding[] {
  const samples = samplesOf(record);
  const judge = (promise: string, among: Sample[]): Finding => {
    const [worst] = among.toSorted((a, b) => b.admitted / b.bound - a.admitted / a.bound);
    if (worst === undefined) return { promise, kept: false, seen: 'the record has no such time' };
    const { name, admitted, limit, bound } = worst;
    const seen = `nearest of ${among.length}: ${name} got ${admitted} of ${limit}, bound ${bound}`;
    return { promise, kept: admitted <= bound, seen };
  };
  return [
    judge(
      'no limit is exceeded while the store is healthy',
      samples.filter(({ bound, limit }) => bound === limit),
    ),
    judge(
      'an outage exceeds none by more than the bound',
      samples.filter(({ bound, limit }) => bound > limit),
    ),
  ];
}

function staysSpent({ calls }: StageRecord): Finding {
  const own = calls.filter(({ user }) => user === SAVER);
  const refusals = own.filter(({ outcome }) => outcome === 'exhausted');
  const later = own.filter(({ worker, start }) => refusals.some((call) => call.worker === worker && call.end < start));
  const passed = later.filter(({ outcome }) => outcome === 'allowed').length;
  const seen = `${passed} of ${later.length} later calls passed`;
  return { promise: 'a spent budget stays spent', kept: later.length > 0 && passed === 0, seen };
}

function settingsKept({ settings, audit }: StageRecord): Finding {
  const lost = settings.filter(({ user, share }) => audit.shares[user] !== share).length;
  const seen = `${lost} of ${settings.length} lost`;
  return { promise: 'no acknowledged setting is lost', kept: settings.length > 0 && lost === 0, seen };
}

function recovery({ faults, outages }: StageRecord): Finding[] {
  return faults.map((fault) => {
    const felt = outages.filter((outage) => overlap(outage, { ...fault, end: fault.end + fault.recoveryMs })).length;
    return {
      promise: `service returns by itself: ${fault.name}`,
      // A fault that nobody felt would prove nothing.
      kept: fault.recoveryMs < Infinity && (felt > 0 || fault.kind === 'harmless' || fault.kind === 'reset'),
      seen: `it lasted ${ms(fault.end - fault.start)} and made ${felt} outages; all well ${ms(fault.recoveryMs)} later`,
    };
  });
}

function latencies({ calls, outages }: StageRecord, fault: Fault): Finding[] {
  const during = calls.filter((call) => overlap(call, fault));
  const isOpen = ({ worker, start }: Call): boolean => {
    const own = outages.filter((outage) => outage.worker === worker && overlap(outage, fault));
    return own.length > 0 && own.every((outage) => outage.start < start);
  };
  const timesOf = (some: Call[]): number[] => some.map(({ start, end }) => end - start).sort((a, b) => a - b);
  const [all, open] = [timesOf(during), timesOf(during.filter(isOpen))];
  const at = (times: number[], part: number): number => times[Math.ceil(times.length * part) - 1] ?? Infinity;
  return [
    {
      promise: `${fault.name}: no decision takes over 300 ms`,
      kept: at(all, 1) <= 300,
      seen: `slowest of ${all.length}: ${ms(at(all, 1))}`,
    },
    {
      // The slowest few are those during which the process was not scheduled, or collected garbage.
      promise: `${fault.name}: with the breaker open, 99% take under 5 ms`,
      kept: at(open, 0.99) < 5,
      seen: `of ${open.length}: median ${ms(at(open, 0.5))}, 99% ${ms(at(open, 0.99))}, slowest ${ms(at(open, 1))}`,
    },
  ];
}

export const sum = (numbers: readonly number[]): number => numbers.reduce((total, number) => total + number, 0);
const ms = (time: number): string => `${time.toFixed(time < 10 ? 2 : 0)} ms`;
