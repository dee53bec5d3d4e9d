// What is said to the script, and what it says back.

import type { Reading, Violation } from '../../model/decision.ts';
import type { Period, UserScope } from '../../model/limit.ts';
import { expiryOf, grainOf, HOUR_MS } from '../../model/period.ts';
import type { Holder } from '../../model/pool.ts';
import type { Claim } from '../../model/rules.ts';
import { NO_VIOLATIONS, type PoolUse, type SharedClaim, type Verdict } from '../counters.ts';

/** Part of every key. A release that stores counters in another way takes the next number. */
const FORMAT = 1;

/** The braces are a Cluster hash tag. What they start with is ours, so no id can leave the tag empty. */
export function keyOf(prefix: string, owner: string): string {
  return `${prefix}${FORMAT}:{${owner}}`;
}

export function userKeyOf(prefix: string, user: string): string {
  return keyOf(prefix, `user:${user}`);
}

export function sharedKeyOf(prefix: string, { table, owner }: SharedClaim): string {
  return keyOf(prefix, `${table}:${owner}`);
}

export interface Request {
  readonly op: 'charge' | 'peek' | 'lease' | 'amend' | 'usage' | 'forget' | 'nonce' | 'exchange' | 'ran';
  readonly key: string;
  readonly holder: Holder;
  /** For the requests that are not on pools. */
  readonly args?: readonly (string | number)[];
  readonly claims: readonly ScriptClaim[];
  /** Set if it was sent in a marked batch but never answered. It resolves once Redis is back and has said. */
  written?: Promise<Written | undefined>;
}

/** That a request changed budgets or slots: when, and by how many units the last of them. */
export interface Written {
  readonly at: number;
  readonly units: number;
}

/** Where a batch records what it wrote, in case its reply is lost: a field of a hash in the batch's own slot. */
export interface Mark {
  readonly slot: number;
  readonly key: string;
  readonly lane: number;
  /** Tells it from the lane's earlier marks, which have lower ones. */
  readonly serial: number;
}

interface ScriptClaim extends Claim {
  /** For `lease`: the units that calls are waiting for, and how many the process expects to need. `units` is the least. */
  readonly waiting?: number;
  readonly wanted?: number;
  /** For `amend`: when the call to be corrected was charged. */
  readonly at?: number;
}

export interface Answer {
  readonly reply: unknown;
  /** Redis's time when it ran the request. */
  readonly at: number;
  /** This process's clock before and after. */
  readonly sentAt: number;
  readonly receivedAt: number;
}

/** How long Redis remembers that it ran a batch. */
export const MARK_MS = 3_600_000;

export interface BatchHeader {
  /** The best guess at Redis's time. */
  readonly estimate: number;
  /** After this the sender has given up, and the batch must not be run. */
  readonly notAfter: number;
  /** Replaces Redis's clock. */
  readonly now: number | undefined;
  readonly mark: Mark | undefined;
}

/** Budgets last long and slots are few, so it is worth knowing for sure whether they were written. */
export function needsMark({ op, claims }: Request): boolean {
  return (op === 'charge' || op === 'amend' || op === 'lease') && claims.some(isMarked);
}

export function isMarked({ limit }: Claim): boolean {
  return limit.period.kind !== 'rolling';
}

export function isSlot({ limit }: Claim): boolean {
  return limit.period.kind === 'concurrent';
}

export function isBudget({ limit }: Claim): boolean {
  return limit.period.kind === 'calendar';
}

/**
 * The header, the jobs, and then each request's job number and its holder or arguments. Requests with the same claims,
 * as most are, share one job. It is all lists, since Redis is slow to read an object's names.
 */
export function encodeBatch(batch: readonly Request[], { estimate, notAfter, now, mark }: BatchHeader): string {
  const jobs: unknown[][] = [];
  const firsts: Request[] = [];
  const list: unknown[] = [notAfter, now ?? false, mark?.lane ?? false, mark?.serial ?? false, jobs];
  for (const request of batch) {
    const { op, claims, holder, args } = request;
    let job = firsts.findIndex((first) => first.claims === claims && first.op === op);
    if (job < 0) {
      job = firsts.push(request) - 1;
      jobs.push([...claims.map((claim) => encodeClaim(claim, estimate)), op]);
    }
    list.push(job + 1, args ?? holder ?? false);
  }
  return JSON.stringify(list);
}

function encodeClaim({ limit, units, allowance, at, waiting, wanted = 0 }: ScriptClaim, estimate: number): unknown[] {
  const { key, size, ceiling, shadow, period } = limit;
  const claim: unknown[] = [key, size, ceiling, allowance, units, shadow, grainOf(period)];
  if (period.kind === 'calendar') claim.push(false, false, endsAround(period, estimate));
  else claim.push(period.kind === 'rolling' ? period.aligned && 'aligned' : period.kind, period.perMs, false);
  if (at !== undefined) claim.push(expiryOf(period, at));
  else if (waiting !== undefined) claim.push(0, waiting, wanted);
  return claim;
}

/** Lua has no time zones, so it gets the period ends around its own time to choose from. */
function endsAround(period: Period, estimate: number): number[] {
  const first = expiryOf(period, estimate - HOUR_MS);
  const second = expiryOf(period, first);
  return [first, second, expiryOf(period, second)];
}

const SCOPES: readonly (UserScope | undefined)[] = [undefined, 'grant', 'agents', 'user'];

/** The reply to `charge` and `peek` has a record for each claim: two bytes, then five doubles. */
const RECORD = 42;

export function readVerdict({ reply, at }: Answer, claims: readonly Claim[]): Verdict {
  const records = reply as Buffer;
  let violations = NO_VIOLATIONS;
  const readings = claims.map(({ limit, units, allowance }, index): Reading => {
    const start = index * RECORD;
    const scope = SCOPES[records[start + 1] as number];
    const held = records.readDoubleLE(start + 2);
    const used = records.readDoubleLE(start + 10);
    const remaining = records.readDoubleLE(start + 18);
    const resetMs = records.readDoubleLE(start + 26);
    if (scope) {
      const violation: Violation = { scope, limit, waitMs: units > allowance ? Infinity : resetMs };
      violations = [...violations, violation];
    }
    return { limit, allowance, held, used, remaining, resetMs };
  });
  return { at, readings, violations };
}

/** What the person holds under the claim at `index`. */
export function readPerson({ reply }: Answer, index: number): number {
  return (reply as Buffer).readDoubleLE(index * RECORD + 34);
}

/** The first byte of the last record says so. */
export function changedPools({ reply }: Answer): boolean {
  return (reply as Buffer)[(reply as Buffer).length - RECORD] === 1;
}

export interface Leased {
  readonly units: number;
  /** How long the lease lasts or, if no units were given, the wait. */
  readonly ms: number;
  /** What is left in Redis for this holder. */
  readonly room: number;
  /** What people and agents hold, with this lease. */
  readonly person: number;
  readonly agents: number;
}

export function readLease({ reply }: Answer): Leased {
  const [units, ms, room, person, agents] = reply as [number, number, number, number, number];
  return { units, ms, room, person, agents };
}

/** By request. The reply to `ran` is doubles: the mark's serial, Redis's time, then pairs of a request and its units. */
export function readWritten(record: Buffer): Map<number, Written> {
  const written = new Map<number, Written>();
  for (let start = 16; start < record.length; start += 16) {
    written.set(record.readDoubleLE(start) - 1, { at: record.readDoubleLE(8), units: record.readDoubleLE(start + 8) });
  }
  return written;
}

/** `agents` is undefined for a pool that does not exist. */
export function readUsage({ reply }: Answer): (PoolUse & { agents: number | undefined })[] {
  const pools = reply as [person: number, agents: number, ...grants: [agent: Buffer, held: number][]][];
  return pools.map(([person, agents, ...grants]) => ({
    person,
    agents: agents < 0 ? undefined : agents,
    grants: new Map(grants.map(([agent, held]) => [agent.toString(), held])),
  }));
}

/** After the replies to a batch's requests: the keys of the budgets that they have begun, by request. */
export function readBegun(replies: readonly unknown[], requests: number): Map<number, string[]> {
  const begun = new Map<number, string[]>();
  for (const [number, key] of replies[requests + 1] as [number, Buffer][]) {
    begun.set(number - 1, [...(begun.get(number - 1) ?? []), key.toString()]);
  }
  return begun;
}
