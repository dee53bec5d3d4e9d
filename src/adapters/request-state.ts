import type { Outcome, Pass } from '../http/guard.ts';
import type { Fields } from '../http/message.ts';
import { reportTo } from '../http/report-cost.ts';
import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';

/** Each request's latest admission, by its quotas. All middleware shares it, so nothing is charged twice. */
const admittedByRequest = new WeakMap<object, Map<object, Pass>>();

export interface Admission {
  readonly outcome: Outcome;
  /** The headers for the response, once all middleware has run. Only a request's first admission has it, so they come once. */
  readonly fields?: () => Fields;
}

/** Runs a guard, and gives it the request's earlier pass from the same quotas, if any. `request` is the framework's. */
export async function admit(
  request: object,
  quotas: object,
  judge: (earlier: Pass | undefined) => Promise<Outcome>,
): Promise<Admission> {
  const admitted = admittedByRequest.get(request) ?? new Map<object, Pass>();
  admittedByRequest.set(request, admitted);
  const earlier = admitted.get(quotas);
  const outcome = await judge(earlier).catch((cause: unknown) => {
    // Express would go on to a handler after a falsy value or the word "route", and Hono handles nothing but an Error.
    throw cause instanceof Error ? cause : new Error('the caller function failed', { cause });
  });
  if (outcome.kind === 'answer') {
    admitted.delete(quotas);
    return { outcome };
  }
  admitted.set(quotas, outcome);
  return earlier ? { outcome } : { outcome, fields: () => admitted.get(quotas)?.headers ?? {} };
}

/** For a request that was admitted, but whose handler will not run. */
export function refundUnserved(outcome: Outcome): void {
  if (outcome.kind === 'pass') outcome.hold?.refundUnserved();
}

function admissionsOf(request: object): Pass[] {
  return [...(admittedByRequest.get(request)?.values() ?? [])];
}

export function chargedCaller(request: object): Caller | undefined {
  return admissionsOf(request).findLast(({ caller }) => caller !== undefined)?.caller;
}

export function reportTrueCost(request: object, cost: Cost): void {
  reportTo(
    admissionsOf(request).flatMap(({ hold }) => hold ?? []),
    cost,
  );
}
