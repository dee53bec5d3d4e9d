import { type AddressOf, addressReader } from '../identity/address.ts';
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
  readonly quotas: Pick<Quotas, 'charge' | 'onPause' | 'policy'>;
  readonly identify: (request: Request) => Identity | Promise<Identity>;
  /** The address by which an unknown caller is limited. By default, no proxy is trusted. */
  readonly addressOf?: AddressOf | undefined;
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
  /** Absent for a preflight, an exempt route, and an unknown caller whom the policy does not limit. */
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
  const { addressOf = addressReader({}) } = options;

  const reply = (request: Request, answer: Answer): Outcome => ({ kind: 'answer', ...withCors(answer, request, cors) });

  function conclude(request: Request, caller: Caller, paid: Cost, decision: Decision): Outcome {
    if (!decision.allowed) return reply(request, refusalAnswer(decision, caller, now(), accountUrl));
    return { kind: 'pass', caller, paid, headers: exposed(rateLimitFields(decision, caller, now()), request) };
  }

  function admit({ response }: Request, caller: Caller, cost: Cost): Promise<Decision> {
    const charge = (): Promise<Decision> => quotas.charge(caller, { cost });
    return caller.agent === undefined || !response ? charge() : chargeAndWatch(quotas, caller, response, charge);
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
    const { caller: charged, paid = 0 } = earlier;
    if (charged?.user !== undefined) return (await topUp(request, charged, paid, cost)) ?? earlier;

    const found = identify(request);
    const identity = 'kind' in found ? found : await found;
    if (identity.kind === 'caller' && !(charged && identity.caller.user === undefined)) {
      return conclude(request, identity.caller, cost, await admit(request, identity.caller, cost));
    }
    if (identity.kind !== 'caller' && (access === 'required' || identity.kind === 'unreachable')) {
      return reply(request, challenge(identity));
    }
    // An earlier guard let it in as an unknown caller, and it still is one.
    if (charged) return (await topUp(request, charged, paid, cost)) ?? earlier;
    if (quotas.policy.anonymous === undefined) return UNCOUNTED;
    const caller = { address: addressOf(request) };
    return conclude(request, caller, cost, await admit(request, caller, cost));
  };
}

/** The answer to a request whose caller is not known. */
export function challenge(identity: Exclude<Identity, { kind: 'caller' }>): Answer {
  if (identity.kind === 'unreachable') {
    const detail =
      'The credentials cannot be checked at the moment: their issuer is unreachable or busy. Retry in 5 seconds.';
    return problemAnswer({ status: 503, title: 'Service Unavailable', detail }, { 'retry-after': '5' });
  }
  // RFC 6750 gives no error code to a request that had no credentials.
  const [detail, header] =
    identity.kind === 'none'
      ? [identity.detail ?? 'This request needs credentials, and has none that this service accepts.', 'Bearer']
      : [identity.detail, `Bearer error="invalid_token", error_description="${identity.detail}"`];
  return problemAnswer({ status: 401, title: 'Unauthorized', detail }, { 'www-authenticate': header });
}
