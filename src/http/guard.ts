import { wallClock } from '../common/time.ts';
import { DEFAULT_WAIT_MS } from '../engine/calls.ts';
import type { Hold } from '../engine/hold.ts';
import { addressReader } from '../identity/address.ts';
import type { Identity } from '../identity/identity.ts';
import type { Decision } from '../model/decision.ts';
import { type Caller, checkCaller, named } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type BodyPrice, type Endpoint, pathMatcher, type RouteMeter } from './body-pricing.ts';
import { challenge } from './challenge.ts';
import { chargeRequest, holdOf, type Price } from './charge.ts';
import { type Cors, exposed, isPreflight, withCors } from './cors.ts';
import { higherCost, isFree, unpaidCost } from './costs.ts';
import { rateLimitFields } from './fields.ts';
import { type Answer, type CallerAnswer, type Fields, type GuardRequest, problem, readableBy } from './message.ts';
import { DEFAULT_MAX_OPEN, maxOf, type OpenRequests, openRequests, tooManyOpen } from './open-requests.ts';
import { refusalAnswer } from './refusal.ts';
import { declareRoutes, type Route, type Terms, termsFor } from './routes.ts';
import { spellingsOf } from './spellings.ts';
import { type UnitRule, unitRuleOf } from './unit-rule.ts';

export interface GuardOptions<Request extends GuardRequest> {
  readonly quotas: Quotas;
  readonly identify: (request: Request) => Identity | Promise<Identity>;
  /** The address by which an unknown caller is limited. By default, no proxy is trusted. */
  readonly addressOf?: ((request: Request) => string) | undefined;
  readonly routes?: readonly Route[] | undefined;
  /** The terms of the route that the application's own router has picked, if it has any. They replace `routes`. */
  readonly termsOf?: ((request: Request) => Terms | undefined) | undefined;
  /** The cost of a request for which no route gives one. */
  readonly cost?: Cost | undefined;
  /** By default, the one that all middleware on these quotas shares. */
  readonly unitRule?: UnitRule | undefined;
  readonly endpoint?: Endpoint<Request> | undefined;
  readonly meter?: RouteMeter<Request> | undefined;
  /** Set if nothing behind the guard checks credentials. Shadow mode then lets no unknown caller past a 401. */
  readonly isOnlyGate?: boolean;
  /** How long a request may wait for a slot, or for what running calls have reserved. */
  readonly waitMs?: number | undefined;
  /** How many requests one caller may have open at once. */
  readonly maxOpen?: number | undefined;
  /** The counts of open requests, if they must outlast this guard, as across a reload. */
  readonly open?: OpenRequests | undefined;
  /** Told of each request that is refused for `maxOpen`. No quota decides that, so the quotas have no event for it. */
  readonly onTooManyOpen?: ((caller: Caller, request: Request) => void) | undefined;
  readonly cors?: Cors | undefined;
  /** Where a user manages their agents. Refusals point to it. */
  readonly accountUrl?: string | undefined;
  /**
   * Told of each 400, 401, 503 or the like that shadow mode did not send. A quota's refusal is not among them: that is
   * the `shadow` of its decision.
   */
  readonly onShadow?: ((answer: Answer, request: Request) => void) | undefined;
  readonly now?: (() => number) | undefined;
}

/** Let the request through, and add `headers` to its response with `mergeFields`. */
export interface Pass {
  readonly kind: 'pass';
  /**
   * Absent for a preflight, an exempt route, an unknown caller whom the policy does not limit, and a request that only
   * shadow mode lets through.
   */
  readonly caller?: Caller;
  /** Present with `caller`, unless the request is free. The hold ends with the response, and takes cost reports. */
  readonly hold?: Hold | undefined;
  /** If the guard has read the body, these bytes must go on in its place; null if there were none. */
  readonly body?: Buffer | null;
  /** Set if `body` is as the client sent it, so that its Content-Encoding still applies. */
  readonly verbatim?: true;
  /** The route's, if it has one. */
  readonly messageCost?: Cost | undefined;
  readonly headers: Fields;
}

/** Send this answer, and let the request go no further. It is a refusal, or the status endpoint's report. */
export interface Answered extends CallerAnswer {
  readonly kind: 'answer';
}

export type GuardOutcome = Pass | Answered;

/**
 * `earlier` is the pass that the same request already has from a guard on the same quotas. The request then pays the
 * higher of the two costs, or nothing if it is refused. If `identify` or the charge fails, the guard rejects, and the
 * request must not go through.
 */
export type Guard<Request extends GuardRequest = GuardRequest> = (
  request: Request,
  earlier?: Pass,
) => Promise<GuardOutcome>;

const UNCOUNTED: Pass = { kind: 'pass', headers: {} };

/** A body that cannot be priced spends no quota, but reading it was work, so it counts against `overhead`. */
const UNREADABLE = { cost: 0, overhead: 1 };

const AMBIGUOUS = problem(
  400,
  'The request can be read in too many ways. Send one method, and a well-encoded path with no dot segments.',
);

/** The one path from a request to its outcome. Middleware, the proxy and forward-auth only translate to and from it. */
export function createGuard<Request extends GuardRequest>(options: GuardOptions<Request>): Guard<Request> {
  const { quotas, identify, routes = [], cost: defaultCost = 1, cors, accountUrl, now = wallClock } = options;
  const { addressOf = addressReader({}), endpoint, meter, isOnlyGate, termsOf, onShadow } = options;
  const { waitMs = DEFAULT_WAIT_MS, maxOpen = DEFAULT_MAX_OPEN, open = openRequests(quotas), onTooManyOpen } = options;
  const isEndpointPath = endpoint ? pathMatcher(endpoint.path) : () => false;
  const { unitRule = unitRuleOf(quotas) } = options;
  declareRoutes(unitRule, routes, defaultCost);

  const reply = (request: Request, answer: Answer, caller?: Caller): GuardOutcome => ({
    kind: 'answer',
    ...withCors(readableBy(request, answer), request, cors),
    caller,
  });

  const charge = (request: Request, caller: Caller, price: Price, earlier: Pass): Promise<Decision> =>
    chargeRequest(quotas, caller, price, request, waitMs, earlier.hold);

  function outcomeOf(request: Request, caller: Caller, decision: Decision, messageCost?: Cost): GuardOutcome {
    if (!decision.allowed) return reply(request, refusalAnswer(decision, caller, now(), accountUrl), caller);
    const headers = exposed(rateLimitFields(decision, caller, now()), request);
    return { kind: 'pass', caller, hold: holdOf(decision), messageCost, headers };
  }

  /**
   * Has `judge` decide a request if its caller has room under `maxOpen`, and counts the request while it stays open.
   */
  async function withinMaxOpen(
    kind: keyof OpenRequests,
    request: Request,
    caller: Caller,
    judge: () => Promise<GuardOutcome>,
  ): Promise<GuardOutcome> {
    const { response } = request;
    if (response === undefined) return judge();
    checkCaller(caller);
    const max = maxOf(kind, maxOpen);
    const close = open[kind].add(caller, max);
    if (close === undefined) {
      if (quotas.policy.shadow) {
        onShadow?.(tooManyOpen(kind, max), request);
        return judge();
      }
      onTooManyOpen?.(caller, request);
      return reply(request, tooManyOpen(kind, max), caller);
    }
    let outcome: GuardOutcome | undefined;
    try {
      outcome = await judge();
      return outcome;
    } finally {
      if (outcome?.kind === 'pass') response.onOver(close);
      else close();
    }
  }

  /** A request that an earlier guard let in is counted as open there. */
  function admit(request: Request, caller: Caller, terms: Terms, earlier: Pass): Promise<GuardOutcome> {
    const { cost, spenders, messageCost } = terms;
    const price = { cost, reporting: unitRule.reportingOf(spenders) };
    const judge = async (): Promise<GuardOutcome> =>
      terms.meter && meter?.applies(request)
        ? chargeByBody(request, caller, await meter.read(request, caller, quotas.policy.shadow, terms), earlier)
        : outcomeOf(request, caller, await charge(request, caller, price, earlier), messageCost);
    return earlier.caller ? judge() : withinMaxOpen('requests', request, caller, judge);
  }

  async function turnAway(request: Request, answer: Answer, earlier: Pass): Promise<GuardOutcome> {
    await earlier.hold?.refund();
    if (!quotas.policy.shadow || isOnlyGate) return reply(request, answer);
    onShadow?.(answer, request);
    return UNCOUNTED;
  }

  /** Even in shadow mode, no way of writing a request takes a caller past a pause or a block. */
  async function ambiguous(request: Request, earlier: Pass): Promise<GuardOutcome> {
    const identity = quotas.policy.shadow ? await identityOf(request, earlier) : undefined;
    if (identity?.kind === 'caller' && identity.caller.user !== undefined) {
      const decision = await charge(request, identity.caller, { cost: 0 }, earlier);
      if (!decision.allowed) return outcomeOf(request, identity.caller, decision);
    }
    return turnAway(request, AMBIGUOUS, earlier);
  }

  function identityOf(request: Request, { caller }: Pass): Identity | Promise<Identity> {
    return caller?.user === undefined ? identify(request) : { kind: 'caller', caller };
  }

  /** For a request that an earlier guard has charged to `caller`: it pays the higher of the two costs. */
  async function raise(
    request: Request,
    caller: Caller,
    { cost, spenders }: Terms,
    earlier: Pass,
  ): Promise<GuardOutcome> {
    const paid = earlier.hold?.estimate ?? 0;
    const reporting = unitRule.reportingOf(spenders);
    const isSubjectTo = (unit: string): boolean => earlier.hold?.reporting?.reports.includes(unit) === true;
    if (isFree(cost) || (unpaidCost(cost, paid) === 0 && (reporting?.reports ?? []).every(isSubjectTo))) return earlier;
    return outcomeOf(
      request,
      caller,
      await charge(request, caller, { cost: higherCost(cost, paid), reporting }, earlier),
    );
  }

  async function atEndpoint(request: Request, endpoint: Endpoint<Request>, earlier: Pass): Promise<GuardOutcome> {
    const identity = await identityOf(request, earlier);
    if (identity.kind !== 'caller') return turnAway(request, endpoint.challenge(challenge(identity), request), earlier);
    const { caller } = identity;
    return withinMaxOpen('requests', request, caller, async () =>
      chargeByBody(request, caller, await endpoint.read(request, caller, quotas.policy.shadow), earlier),
    );
  }

  /** An MCP header or an odd spelling must not take a call to a metered route past its meter. */
  function isMeteredInstead(request: Request): boolean {
    if (!meter || (isEndpointPath(request.target) && spellingsOf(request.target)?.length === 1)) return false;
    return termsFor(routes, request, defaultCost)?.meter !== undefined;
  }

  async function chargeByBody(
    request: Request,
    sender: Caller,
    priced: BodyPrice,
    earlier: Pass,
  ): Promise<GuardOutcome> {
    const { shadow } = quotas.policy;
    if (priced.kind === 'unread') return reply(request, priced.answer, sender);
    if (priced.kind === 'unpriced') {
      const { answer, taken } = priced;
      const decision = await charge(request, sender, UNREADABLE, earlier);
      if (!decision.allowed) return outcomeOf(request, sender, decision);
      if (!shadow) return reply(request, answer, sender);
      onShadow?.(answer, request);
      return taken ? { ...UNCOUNTED, body: taken, verbatim: true } : UNCOUNTED;
    }
    const caller = named(sender, priced.agentName);
    const judge = async (): Promise<GuardOutcome> => {
      const refusal = priced.open?.(caller);
      if (refusal) {
        priced.onDecided(false);
        return reply(request, refusal, caller);
      }
      const decision = await charge(request, caller, priced, earlier);
      priced.onDecided(decision.allowed);
      if (!decision.allowed) return reply(request, priced.refuse(decision, caller, now()), caller);
      priced.accept(holdOf(decision));
      return Object.assign(outcomeOf(request, caller, decision) as Pass, { body: priced.body });
    };
    return priced.listens ? withinMaxOpen('listening streams', request, caller, judge) : judge();
  }

  return async (request, earlier = UNCOUNTED) => {
    if (isPreflight(request)) return earlier;
    // Undefined if the path is too ambiguous to tell.
    const isForEndpoint = endpoint?.recognises(request) || isEndpointPath(request.target);
    if (endpoint && isForEndpoint) {
      if (!isMeteredInstead(request)) return atEndpoint(request, endpoint, earlier);
      if (isEndpointPath(request.target)) return ambiguous(request, earlier);
    }
    const terms =
      isForEndpoint === undefined ? undefined : (termsOf?.(request) ?? termsFor(routes, request, defaultCost));
    if (!terms) return ambiguous(request, earlier);
    const { access } = terms;
    if (access === 'exempt') return earlier;
    const chargedCaller = earlier.caller;
    if (chargedCaller?.user !== undefined) return raise(request, chargedCaller, terms, earlier);

    const found = identify(request);
    const identity = 'kind' in found ? found : await found;
    if (identity.kind === 'caller' && !(chargedCaller && identity.caller.user === undefined)) {
      return admit(request, identity.caller, terms, earlier);
    }
    if (identity.kind !== 'caller' && (access === 'required' || identity.kind === 'unreachable')) {
      return turnAway(request, challenge(identity), earlier);
    }
    // An earlier guard let it in as an unknown caller, and it still is one.
    if (chargedCaller) return raise(request, chargedCaller, terms, earlier);
    if (quotas.policy.anonymous === undefined) return UNCOUNTED;
    return admit(request, { address: addressOf(request) }, terms, earlier);
  };
}
