// What is said to the script, and what it says back.

import type { Reading, Violation } from '../../quota/decision.ts';
import type { UserScope } from '../../quota/limit.ts';
import { expiryOf, grainOf } from '../../quota/period.ts';
import type { Holder } from '../../quota/pool.ts';
import type { Claim } from '../../quota/rules.ts';
import { NO_VIOLATIONS, type PoolUse, type Verdict } from '../counters.ts';

/** Part of every key. A release that stores counters in another way takes the next number. */
const FORMAT = 1;

/** The braces are a Cluster hash tag. What they start with is ours, so no id can leave the tag empty. */
export function keyOf(prefix: string, owner: string): string {
  return `${prefix}${FORMAT}:{${owner}}`;
}

export interface Request {
  readonly op: 'charge' | 'peek' | 'lease' | 'amend' | 'usage';
  readonly key: string;
  readonly holder: Holder;
  readonly claims: readonly ScriptClaim[];
}

interface ScriptClaim extends Claim {
  /** For `lease`: how many units the process would like. `units` is the least that it can use. */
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

export interface BatchTimes {
  /** The best guess at Redis's time. */
  readonly estimate: number;
  /** After this the sender has given up, and the batch must not be run. */
  readonly notAfter: number;
  /** Replaces Redis's clock. */
  readonly now: number | undefined;
}

/** Requests with the same claims, as most are, share one job. */
export function encodeBatch(batch: readonly Request[], { estimate, notAfter, now }: BatchTimes): string {
  const jobs: { op: string; claims: object[] }[] = [];
  const numbers = new Map<readonly Claim[], number>();
  const requests: (number | string | false)[] = [];
  for (const { op, claims, holder } of batch) {
    let number = numbers.get(claims);
    if (number === undefined || jobs[number - 1]?.op !== op) {
      number = jobs.push({ op, claims: claims.map((claim) => encodeClaim(claim, estimate)) });
      numbers.set(claims, number);
    }
    requests.push(number, holder ?? false);
  }
  return JSON.stringify({ now, notAfter, jobs, requests });
}

function encodeClaim({ limit, units, allowance, wanted, at }: ScriptClaim, estimate: number): object {
  const { key, size, ceiling, shadow, period } = limit;
  const heldUntil = at === undefined ? undefined : expiryOf(period, at);
  const claim = { key, size, ceiling, shadow, units, allowance, wanted, heldUntil, grainMs: grainOf(period) };
  if (period.kind !== 'calendar') return { ...claim, perMs: period.perMs, concurrent: period.kind === 'concurrent' };
  // Lua has no time zones, so it gets the period ends around its own time to choose from.
  const first = expiryOf(period, estimate - 3_600_000);
  const second = expiryOf(period, first);
  return { ...claim, ends: [first, second, expiryOf(period, second)] };
}

const SCOPES: readonly (UserScope | undefined)[] = [undefined, 'grant', 'agents', 'user'];

/** The reply to `charge` and `peek` has a record for each claim: two bytes, then four doubles. */
const RECORD = 34;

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

/** The first byte of the last record says so. */
export function changedPools({ reply }: Answer): boolean {
  return (reply as Buffer)[(reply as Buffer).length - RECORD] === 1;
}

/** `ms` is how long the lease lasts or, if no units were given, the wait. `room` is what is left in Redis. */
export function readLease({ reply }: Answer): { units: number; ms: number; room: number } {
  const [units, ms, room] = reply as [number, number, number];
  return { units, ms, room };
}

export function readUsage({ reply }: Answer): PoolUse[] {
  const pools = reply as [person: number, ...grants: [agent: Buffer, held: number][]][];
  return pools.map(([person, ...grants]) => ({
    person,
    grants: new Map(grants.map(([agent, held]) => [agent.toString(), held])),
  }));
}
