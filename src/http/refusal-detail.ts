import type { Refused } from '../model/decision.ts';
import { type Limit, OVERHEAD_UNIT, type Scope } from '../model/limit.ts';
import type { Caller } from '../policy/caller.ts';
import { formatAmount } from '../policy/money.ts';
import { formatDuration } from '../policy/values.ts';

const OWNERS: Record<Scope, string> = {
  grant: "this agent's share of the user's quota",
  agents: "the quota that all of the user's agents share",
  user: "the user's quota",
  operator: "the limit for this agent's operator",
  tenant: "the limit for the user's organisation",
  service: "the service's capacity",
};

const CALENDARS = { daily: 'per calendar day', weekly: 'per calendar week', monthly: 'per calendar month' };

const WAIT_UNITS = [
  ['day', 86_400],
  ['hour', 3600],
  ['minute', 60],
] as const;

/** A refusal in words that a model can act on: which limit, how long to wait, and what the user can do. */
export function detailOf(
  refused: Refused,
  caller: Caller,
  waitSeconds: number | undefined,
  accountUrl: string | undefined,
): string {
  const where = accountUrl ? ` at ${accountUrl}` : '';
  const wait = retryAdvice(waitSeconds);
  const raise = refused.scope === 'grant' ? ` The user can raise this agent's share${where}.` : '';
  const others = 'actors' in caller && caller.actors?.length ? ' (or one that this call came through)' : '';
  switch (refused.reason) {
    case 'exhausted':
      // No share bears on the `overhead` limit, so the usual advice to raise it would mislead.
      if (refused.violations[0]?.limit.unit === OVERHEAD_UNIT) {
        return `Too many handshakes, lists and other free messages, or calls that never reached the service.${wait}`;
      }
      if (refused.violations.length > 0 && refused.violations.every(({ reserved }) => reserved)) {
        return `What is left of ${limitOf(refused, caller)} is held for calls that are still running.${wait} A call holds less if it bounds its output, as with max_tokens.`;
      }
      return `Too little is left of ${limitOf(refused, caller)}.${wait}${raise}`;
    case 'too-costly':
      if (refused.violations[0]?.limit.isPrepaid) {
        return `Too little credit is left for this call in ${ownerOf(refused.scope, caller)}. Do not retry until it is topped up.${raise}`;
      }
      return `This call costs more than ${limitOf(refused, caller)} ever allows. Do not retry: waiting will not help.${raise}`;
    case 'paused':
      return `The user has paused this agent${others} or set its share to 0%. Do not retry until the user changes that${where}.`;
    case 'pending':
      // Such an agent is not in the user's list, so the user has to be told its id.
      if (refused.scope === 'agents') {
        return `Too many new agents have called for this user in a day. Do not retry until the user approves this one${where}. Tell the user its client ID: ${caller.agent}`;
      }
      return `The user has not approved this agent yet. Do not retry until the user approves it${where}.`;
    case 'denied':
      return `${deniedOf(refused.scope, caller, others)} Do not retry.`;
    case 'unavailable':
      return `The service cannot check quotas at the moment. This is not caused by your calls.${wait}`;
  }
}

/** A sentence to add to others, so it begins with a space. */
export function retryAdvice(waitSeconds: number | undefined): string {
  if (waitSeconds === undefined) return '';
  const [unit, seconds] = WAIT_UNITS.find(([, size]) => waitSeconds > 2 * size) ?? ['second', 1];
  // Rounded up, so that whoever waits this long is not early.
  const count = Math.ceil(waitSeconds / seconds);
  return ` Retry in ${count} ${unit}${count === 1 ? '' : 's'}.`;
}

function deniedOf(scope: Scope, { machine }: Caller, others: string): string {
  if (scope === 'operator') return `This service does not accept this agent's operator${others}.`;
  if (scope === 'tenant') return "This service has blocked the user's organisation.";
  return `This service has blocked this ${scope === 'user' && !machine ? "user's account" : `client${others}`}.`;
}

function limitOf({ scope, violations, limits }: Refused, caller: Caller): string {
  const owner = ownerOf(scope, caller);
  const key = violations.find((violation) => violation.scope === scope)?.limit.key;
  const reading = limits.find(({ limit }) => limit.key === key);
  if (!reading || (scope !== 'grant' && scope !== 'user')) return owner;
  const { limit, allowance } = reading;
  const rate = (units: number): string => `${formatAmount(units, limit.unit)} ${periodOf(limit, caller)}`;
  return scope === 'grant' ? `${owner} (${rate(allowance)} for this agent)` : `${owner} (${rate(limit.size)})`;
}

function ownerOf(scope: Scope, { address, machine }: Caller): string {
  if (scope === 'user' && address !== undefined) return 'the quota for callers from this address who are not signed in';
  return scope === 'user' && machine ? "this client's quota" : OWNERS[scope];
}

function periodOf({ period }: Limit, { renewsOn }: Caller): string {
  if (period.kind === 'concurrent') return 'at once';
  if (period.kind === 'rolling') return `per ${formatDuration(period.perMs)}`;
  return period.resets === 'monthly' && renewsOn !== undefined ? 'per billing month' : CALENDARS[period.resets];
}
