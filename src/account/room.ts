// What is left under each of a user's limits, by a dry run of the engine's own rules.

import { randomUUID } from 'node:crypto';
import { isUserScope, WHOLE } from '../model/limit.ts';
import type { User } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { passesAt } from '../quotas/refusals.ts';
import type { LimitUsage } from '../quotas/usage.ts';

export interface Room {
  /** What the person can still spend. Undefined while the counter store is failing. */
  readonly left: number | undefined;
  /** If no agent can spend any more, whatever its share: when one can again, in Unix milliseconds. */
  readonly agentsOutUntil: number | undefined;
}

/** An agent that has used nothing, and has the largest share. */
const NEWCOMER = { agent: randomUUID(), operator: undefined, surplus: false, share: WHOLE };

/** One for each of `limits`. */
export async function roomUnder(
  quotas: Quotas,
  user: User,
  limits: readonly LimitUsage[],
  now: number,
): Promise<Room[]> {
  const request = { cost: Object.fromEntries(limits.map(({ unit }) => [unit, 1])) };
  const [person, newcomer] = await internalsOf(quotas).dryRun(user, [{ request }, { request, grant: NEWCOMER }]);
  const violations = newcomer?.allowed === false ? newcomer.violations : [];
  return limits.map(({ name }) => {
    const out = violations.find(({ scope, limit }) => isUserScope(scope) && limit.name === name);
    return {
      left: person?.limits.find(({ limit }) => limit.name === name)?.remaining,
      agentsOutUntil: out && passesAt(out, now),
    };
  });
}
