import { type AddressOf, addressReader } from '../identity/address.ts';
import type { Identity } from '../identity/identity.ts';
import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import { type Cors, exposed, isPreflight, withCors } from './cors.ts';
import { higherCost, unpaidCost } from './costs.ts';
import { type Endpoint, pathMatcher } from './endpoint.ts';
import { rateLimitFields } from './fields.ts';
import { type Answer, type Fields, type GuardRequest, problemAnswer } from './message.ts';
import { type Payee, type Payment, pay, type Sale } from './payment.ts';
import { refusalAnswer } from './refusal.ts';
import { type Route, termsFor } from './routes.ts';

export interface GuardOptions<Request extends GuardRequest> {
  readonly quotas: Payee;
  readonly identify: (request: Request) => Identity | Promise<Identity>;
  /** The address by which an unknown caller is limited. By default, no proxy is trusted. */
  readonly addressOf?: AddressOf | undefined;
  readonly routes?: readonly Route[] | undefined;
  /** The cost of a request for which no route gives one. */
  readonly cost?: Cost | undefined;
  readonly endpoint?: Endpoint<Request> | undefined;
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
  /** Present with `caller`. It ends by itself with the response, and takes reports of the true cost. */
  readonly payment?: Payment;
  /** If the guard has read the body, these bytes must go on in its place; null if there were none. */
  readonly body?: Buffer | null;
  readonly headers: Fields;
}

export type Outcome = Pass | ({ readonly kind: 'answer' } & Answer);

/**
 * `earlier` is the pass that the same request already has from a guard on the same quotas; it then pays the higher of
 * the two costs, or nothing if it is refused. Rejects if `identify` or `charge` does,
 * and then the request must not go through.
 */
export type Guard<Request extends GuardRequest = GuardRequest> = (request: Request, earlier?: Pass) => Promise<Outcome>;

const UNCOUNTED: Pass = { kind: 'pass', headers: {} };

/** A body that cannot be priced spends no quota, but reading it was work, so it counts towards the flood limit. */
const UNREADABLE = { cost: 0, overhead: 1 };

const AMBIGUOUS = problemAnswer({
  status: 400,
  title: 'Bad Request',
  detail: 'The request can be read in too many ways. Send one method, and a well-encoded path with no dot segments.',
});

/** The one path from a request to its outcome. Every way in translates to and from this, and decides nothing. */
export function createGuard<Request extends GuardRequest>(options: GuardOptions<Request>): Guard<Request> {
  const { quotas, identify, routes = [], cost: defaultCost = 1, cors, accountUrl, now = Date.now } = options;
  const { addressOf = addressReader({}), endpoint } = options;
  const isEndpoint = endpoint ? pathMatcher(endpoint.path) : () => false;

  const reply = (request: Request, answer: Answer): Outcome => ({ kind: 'answer', ...withCors(answer, request, cors) });

  function conclude(request: Request, caller: Caller, { decision, payment }: Sale): Outcome {
    if (!payment) return reply(request, refusalAnswer(decision, caller, now(), accountUrl));
    return { kind: 'pass', caller, payment, headers: exposed(rateLimitFields(decision, caller, now()), request) };
  }

  async function turnAway(request: Request, answer: Answer, earlier: Pass): Promise<Outcome> {
    await earlier.payment?.refund();
    return reply(request, answer);
  }

  async function topUp(request: Request, paid: Payment, cost: Cost): Promise<Outcome | undefined> {
    if (unpaidCost(cost, paid.cost) === 0) return undefined;
    const bill = { cost: higherCost(cost, paid.cost) };
    return conclude(request, paid.caller, await pay(quotas, paid.caller, bill, request.response, paid));
  }

  async function atEndpoint(request: Request, endpoint: Endpoint<Request>, earlier: Pass): Promise<Outcome> {
    const identity = earlier.caller?.user === undefined ? await identify(request) : known(earlier.caller);
    if (identity.kind !== 'caller') return turnAway(request, endpoint.challenge(challenge(identity), request), earlier);
    const order = await endpoint.read(request);
    if (order.kind === 'answer') {
      const { decision } = await pay(quotas, identity.caller, UNREADABLE, undefined, earlier.payment);
      return reply(request, decision.allowed ? order : refusalAnswer(decision, identity.caller, now(), accountUrl));
    }
    const caller = named(identity.caller, order.agentName);
    const sale = await pay(quotas, caller, order, request.response, earlier.payment);
    if (!sale.payment) return reply(request, order.refuse(sale.decision, caller, now()));
    return { ...(conclude(request, caller, sale) as Pass), body: order.body };
  }

  return async (request, earlier = UNCOUNTED) => {
    if (isPreflight(request)) return earlier;
    const byBody = isEndpoint(request.target);
    if (endpoint && byBody) return atEndpoint(request, endpoint, earlier);
    const terms = byBody === undefined ? undefined : termsFor(routes, request, defaultCost);
    if (!terms) return turnAway(request, AMBIGUOUS, earlier);
    const { access, cost } = terms;
    if (access === 'exempt') return earlier;
    const paid = earlier.payment;
    if (paid?.caller.user !== undefined) return (await topUp(request, paid, cost)) ?? earlier;

    const found = identify(request);
    const identity = 'kind' in found ? found : await found;
    if (identity.kind === 'caller' && !(paid && identity.caller.user === undefined)) {
      return conclude(request, identity.caller, await pay(quotas, identity.caller, { cost }, request.response, paid));
    }
    if (identity.kind !== 'caller' && (access === 'required' || identity.kind === 'unreachable')) {
      return turnAway(request, challenge(identity), earlier);
    }
    // An earlier guard let it in as an unknown caller, and it still is one.
    if (paid) return (await topUp(request, paid, cost)) ?? earlier;
    if (quotas.policy.anonymous === undefined) return UNCOUNTED;
    const caller = { address: addressOf(request) };
    return conclude(request, caller, await pay(quotas, caller, { cost }, request.response));
  };
}

function known(caller: Caller): Identity {
  return { kind: 'caller', caller };
}

/** A name that came with the credentials outranks the client's own word. */
function named(caller: Caller, agentName: string | undefined): Caller {
  return caller.agent === undefined || caller.agentName !== undefined || !agentName ? caller : { ...caller, agentName };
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
