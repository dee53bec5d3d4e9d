import { reportTo } from '../http/charge.ts';
import type { Guard, GuardOutcome, Pass } from '../http/guard.ts';
import type { Fields, GuardRequest } from '../http/message.ts';
import type { Caller } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';

/**
 * The key of a request's admissions, on the framework's own request. In a WeakMap they would keep every request alive
 * until a full collection, since they refer to it.
 */
const ADMISSIONS = Symbol('grantquota.admissions');

type FrameworkRequest = { [ADMISSIONS]?: Admission[] };

/** Where a request stands with one `Quotas`. All middleware on those quotas shares it, so nothing is charged twice. */
class Admission {
  readonly quotas: object;
  /** From the latest middleware, unless that refused the request. */
  pass: Pass | undefined;

  constructor(quotas: object) {
    this.quotas = quotas;
  }

  /** The headers for the response, once all middleware has run. */
  get fields(): Fields {
    return this.pass?.headers ?? {};
  }

  async decide<Request extends GuardRequest>(guard: Guard<Request>, request: Request): Promise<GuardOutcome> {
    try {
      const outcome = await guard(request, this.pass);
      this.pass = outcome.kind === 'pass' ? outcome : undefined;
      return outcome;
    } catch (cause) {
      throw asError(cause);
    }
  }
}

/** Express would go on to a handler after a falsy value or the word "route", and Hono handles nothing but an Error. */
export function asError(cause: unknown): Error {
  return cause instanceof Error ? cause : new Error('the caller function failed', { cause });
}

/** `isFirst` is true unless earlier middleware has let the request in. The first adds `fields` to the response. */
export function admissionOf(request: object, quotas: object): { admission: Admission; isFirst: boolean } {
  const admissions = (request as FrameworkRequest)[ADMISSIONS] ?? [];
  const earlier = admissions.find((admission) => admission.quotas === quotas && admission.pass !== undefined);
  if (earlier) return { admission: earlier, isFirst: false };
  const admission = new Admission(quotas);
  (request as FrameworkRequest)[ADMISSIONS] = [...admissions, admission];
  return { admission, isFirst: true };
}

/** For a request that was admitted, but whose handler will not run. */
export function refundUnserved(outcome: GuardOutcome): void {
  if (outcome.kind === 'pass') outcome.hold?.refundUnserved();
}

function passesOf(request: FrameworkRequest): Pass[] {
  return request[ADMISSIONS]?.flatMap(({ pass }) => pass ?? []) ?? [];
}

export function chargedCaller(request: object): Caller | undefined {
  return passesOf(request).findLast(({ caller }) => caller !== undefined)?.caller;
}

export function reportTrueCost(request: object, cost: WrittenCost): void {
  reportTo(
    passesOf(request).flatMap(({ hold }) => hold ?? []),
    cost,
  );
}
