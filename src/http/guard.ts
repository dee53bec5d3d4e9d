import type { Identity } from '../identity/identity.ts';
import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import type { Decision } from '../quota/decision.ts';
import type { Quotas } from '../quotas.ts';
import { type Cors, exposed, isPreflight, withCors } from './cors.ts';
import { higherCost, unpaidCost } from './costs.ts';
import { rateLimitFields } from './fields.ts';
import { type Answer, type Fields, type GuardRequest, problemAnswer } from './message.ts';
import { chargeAndWatch } from './pause.ts';
import { refusalAnswer } from './refusal.ts';
import { type Route, termsFor } from './routes.ts';

export interface GuardOptions<Request extends GuardRequest> {
  readonly quotas: Pick<Quotas, 'charge' | 'onPause'>;
  readonly identify: (request: Request) => Identity | Promise<Identity>;
  readonly routes?: readonly Route[] | undefined;
  /** The cost of a request for which no route gives one. */
  readonly cost?: Cost | undefined;
  readonly cors?: Cors | undefined;
  /** Where a user manages their agents. Refusals point to it. */
  readonly accountUrl?: string | undefined;
  readonly now?: (() => number) | undefined;
}

/** Let the request through, and add `headers` to its response with `mergeFields`. */
export interface Pass {
  readonly kind: 'pass';
  /** Absent for a preflight, an exempt route, and an unknown caller on an optional one. */
  readonly caller?: Caller;
  /** All that the request has been charged. */
  readonly paid?: Cost;
  readonly headers: Fields;
}

export type Outcome = Pass | ({ readonly kind: 'answer' } & Answer);

/**
 * `earlier` is the pass that the same request already has from a guard on the same quotas; then only what it has not
 * paid is charged. Rejects if `identify` or `charge` does, and then the request must not go through.
 */
export type Guard<Request extends GuardRequest = GuardRequest> = (request: Request, earlier?: Pass) => Promise<Outcome>;

const UNCOUNTED: Pass = { kind: 'pass', headers: {} };

const AMBIGUOUS = problemAnswer({
  status: 400,
  title: 'Bad Request',
  detail: 'The request can be read in too many ways. Send one method, and a well-encoded path with no dot segments.',
});

/** The one path from a request to its outcome. Every way in translates to and from this, and decides nothing. */
export function createGuard<Request extends GuardRequest>(options: GuardOptions<Request>): Guard<Request> {
  const { quotas, identify, routes = [], cost: defaultCost = 1, cors, accountUrl, now = Date.now } = options;

  const reply = (request: Request, answer: Answer): Outcome => ({ kind: 'answer', ...withCors(answer, request, cors) });

  function conclude(request: Request, caller: Caller, paid: Cost, decision: Decision): Outcome {
    const person = caller.person === true;
    if (!decision.allowed) return reply(request, refusalAnswer(decision, person, now(), accountUrl));
    return { kind: 'pass', caller, paid, headers: exposed(rateLimitFields(decision, person, now()), request) };
  }

  function admit({ response }: Request, caller: Caller, cost: Cost): Promise<Decision> {
    const charge = (): Promise<Decision> => quotas.charge(caller, { cost });
    return caller.person === true || !response ? charge() : chargeAndWatch(quotas, caller, response, charge);
  }

  async function topUp(request: Request, caller: Caller, paid: Cost, cost: Cost): Promise<Outcome | undefined> {
    const owed = unpaidCost(cost, paid);
    if (owed === 0) return undefined;
    const total = higherCost(cost, paid);
    const decision = await quotas.charge(caller, { cost: owed });
    // A retry must pay the whole cost, so only a refusal of the whole gives its true wait, or says it never fits.
    return conclude(request, caller, total, decision.allowed ? decision : await quotas.charge(caller, { cost: total }));
  }

  return async (request, earlier = UNCOUNTED) => {
    if (isPreflight(request)) return earlier;
    const terms = termsFor(routes, request, defaultCost);
    if (!terms) return reply(request, AMBIGUOUS);
    const { access, cost } = terms;
    if (access === 'exempt') return earlier;
    if (earlier.caller) return (await topUp(request, earlier.caller, earlier.paid ?? 0, cost)) ?? earlier;

    const identity = await identify(request);
    if (identity.kind === 'caller') {
      return conclude(request, identity.caller, cost, await admit(request, identity.caller, cost));
    }
    return access === 'optional' && identity.kind !== 'unreachable' ? UNCOUNTED : reply(request, challenge(identity));
  };
}

/** The answer to a request whose caller is not known. */
export function challenge(identity: Exclude<Identity, { kind: 'caller' }>): Answer {
  if (identity.kind === 'unreachable') {
    const detail = 'The access token cannot be checked, because its issuer is unreachable. Retry in 5 seconds.';
    return problemAnswer({ status: 503, title: 'Service Unavailable', detail }, { 'retry-after': '5' });
  }
  // RFC 6750 gives no error code to a request that had no credentials.
  const [detail, header] =
    identity.kind === 'none'
      ? ['This request needs credentials, and has none that this service accepts.', 'Bearer']
      : [identity.detail, `Bearer error="invalid_token", error_description="${identity.detail}"`];
  return problemAnswer({ status: 401, title: 'Unauthorized', detail }, { 'www-authenticate': header });
}
