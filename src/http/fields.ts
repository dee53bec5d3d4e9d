import type { Decision, Reading } from '../model/decision.ts';
import { countsAsRemaining } from '../model/explain.ts';
import type { Limit, Scope } from '../model/limit.ts';
import type { Caller } from '../policy/caller.ts';
import type { Fields } from './message.ts';

/** One policy in the RateLimit fields. */
interface Member {
  readonly scope: Scope;
  readonly limit: Limit;
  /** Absent for a limit that spans users, whose size is not the caller's to know. */
  readonly size: number | undefined;
  readonly remaining: number;
  readonly resetMs: number;
}

export function policyName({ scope, limit }: Pick<Member, 'scope' | 'limit'>): string {
  return `${scope}_${limit.name}`;
}

export function wholeSeconds(durationMs: number): number {
  return Math.ceil(durationMs / 1000);
}

/**
 * The RateLimit, RateLimit-Policy and X-RateLimit-* headers of a decision.
 * This runs on every request, and a policy's names need no escaping, so it joins strings and uses no serialiser.
 */
export function rateLimitFields(decision: Decision, caller: Caller, nowMs: number): Fields {
  const members = membersOf(decision, caller.agent !== undefined);
  const [tightest] = members;
  if (!tightest) return {};
  let states = '';
  let policies = '';
  for (const member of members) {
    const { name, policy } = wordingOf(member);
    states += `${states && ', '}${name}${stateOf(member)}`;
    if (policy) policies += `${policies && ', '}${policy}`;
  }
  const fields: Fields = { ratelimit: states };
  if (policies) fields['ratelimit-policy'] = policies;
  // A shared limit's size is not shown. A call that passes is told its own limit in that unit instead.
  const size = decision.allowed ? (tightest.size ?? ownSize(members, tightest.limit.unit)) : tightest.size;
  if (size !== undefined) fields['x-ratelimit-limit'] = `${size}`;
  fields['x-ratelimit-remaining'] = `${tightest.remaining}`;
  // Some clients sleep until this time, so on a refusal it is the end of the wait, or absent if there is none.
  const resetMs = decision.allowed ? tightest.resetMs : decision.retryAfterMs;
  if (resetMs !== undefined) fields['x-ratelimit-reset'] = `${wholeSeconds(nowMs + resetMs)}`;
  return fields;
}

function ownSize(members: readonly Member[], unit: string): number | undefined {
  return members.find(
    ({ size, limit }) => size !== undefined && limit.unit === unit && limit.period.kind !== 'concurrent',
  )?.size;
}

/** What is said of a member on every response, for as long as its size stays the same. */
interface Wording {
  readonly size: number | undefined;
  readonly name: string;
  readonly policy: string | undefined;
}

const latestWordings = new WeakMap<Limit, Partial<Record<Scope, Wording>>>();

function wordingOf(member: Member): Wording {
  const { scope, limit, size } = member;
  const byScope = latestWordings.get(limit) ?? {};
  const latest = byScope[scope];
  if (latest && latest.size === size) return latest;
  const name = `"${policyName(member)}"`;
  const wording = { size, name, policy: size === undefined ? undefined : `${name};q=${size}${termsOf(limit)}` };
  byScope[scope] = wording;
  latestWordings.set(limit, byScope);
  return wording;
}

/**
 * The limits to list. Each of the user's limits gives `user_<name>`, and for an agent `grant_<name>` before it.
 * `agents_<name>`, the limit less the person's reserve, is listed only when it refuses. A limit that spans users is
 * listed when it refuses or is the tightest, and its remainder is what this user could take. The figures include this
 * call, at its estimate.
 */
function membersOf(decision: Decision, hasGrant: boolean): Member[] {
  const members: Member[] = [];
  const violations = decision.allowed ? [] : decision.violations;
  for (const { scope, limit, waitMs } of violations) {
    if (scope === 'operator' || scope === 'tenant' || scope === 'service') {
      members.push({ scope, limit, size: undefined, remaining: 0, resetMs: waitMs });
    }
  }
  const { shared } = decision;
  if (shared && !members.some(({ scope, limit }) => scope === shared.scope && limit.key === shared.limit.key)) {
    members.push({ ...shared, size: undefined });
  }
  for (const reading of decision.limits) {
    if (!countsAsRemaining(reading, violations)) continue;
    const { limit, allowance, used, remaining } = reading;
    if (hasGrant) members.push(memberOf(reading, 'grant', allowance, remaining));
    if (violations.some((violation) => violation.scope === 'agents' && violation.limit.key === limit.key)) {
      members.push(memberOf(reading, 'agents', limit.ceiling, remaining));
    }
    members.push(memberOf(reading, 'user', limit.size, hasGrant ? Math.max(0, limit.size - used) : remaining));
  }
  return members;
}

function memberOf({ limit, resetMs }: Reading, scope: Scope, size: number, remaining: number): Member {
  return { scope, limit, size, remaining, resetMs };
}

/** The draft renamed `r` and `t` to `a` and `w`, and parsers in use know only the old pair. */
function stateOf({ remaining, resetMs }: Member): string {
  if (!Number.isFinite(resetMs)) return `;r=${remaining};a=${remaining}`;
  const seconds = wholeSeconds(resetMs);
  return `;r=${remaining};t=${seconds};a=${remaining};w=${seconds}`;
}

/** Months differ in length, and a policy should read the same on every response. */
const CALENDAR_WINDOWS = { daily: ';w=86400', weekly: ';w=604800', monthly: '' };

function termsOf({ unit, period }: Limit): string {
  switch (period.kind) {
    case 'concurrent':
      return ';qu="concurrent-requests"';
    case 'rolling':
      return `${unitOf(unit)};w=${wholeSeconds(period.perMs)}`;
    case 'calendar':
      return `${unitOf(unit)}${CALENDAR_WINDOWS[period.resets]}`;
  }
}

/** `qu` takes registered units only; any other goes in a parameter of our own. Money's unit is `microusd`. */
function unitOf(unit: string): string {
  if (unit === 'requests') return '';
  return unit === 'content-bytes' ? `;qu="${unit}"` : `;grantquota-unit="${unit}"`;
}
