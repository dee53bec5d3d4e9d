import type { Counters, SharedClaim } from '../counters/counters.ts';
import type { Allowed } from '../model/decision.ts';
import type { Claim } from '../model/rules.ts';
import type { Caller } from '../policy/caller.ts';
import type { Settings } from '../settings/settings.ts';

/**
 * What a grant's last usual call came to, once its caller was checked and its settings and the policy were applied.
 * A call just like it can skip all that. Grants with the same standing share one, and a change of settings drops it.
 */
export interface Routine {
  /** Whose work it is. Another policy has another decider. */
  readonly decider: object;
  /** As the caller gave them. */
  readonly plan: string | undefined;
  readonly operator: string | null | undefined;
  readonly claim: Claim;
  /** On its operator's limit. */
  readonly shared: SharedClaim | undefined;
}

/** Admits a usual call by its grant's routine, if it has one and the counters can do so on the spot. */
export function repeatRoutine(
  decider: object,
  settings: Settings,
  counters: Counters,
  caller: Caller,
): Promise<Allowed> | undefined {
  if (typeof caller?.agent !== 'string' || caller.tenant !== undefined) return undefined;
  const book = settings.atHand(caller.user);
  const grant = book?.find(caller.agent);
  const routine = grant?.routine as Routine | undefined;
  if (book === undefined || grant === undefined || routine?.decider !== decider) return undefined;
  const { plan, operator, agentName, person, machine, address } = caller;
  if (plan !== routine.plan || operator !== routine.operator) return undefined;
  if (agentName !== undefined && agentName !== grant.name) return undefined;
  if (person !== undefined || machine !== undefined || address !== undefined) return undefined;

  const reading = counters.admit?.(book, grant, routine.claim, routine.shared);
  if (reading === undefined) return undefined;
  grant.allowed++;
  return Promise.resolve({ allowed: true, remaining: reading.remaining, limits: [reading] });
}
