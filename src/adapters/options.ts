import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { waitMsSchema } from '../engine/calls.ts';
import { type CorsInput, corsSchema } from '../http/cors.ts';
import { unitFaults } from '../http/costs.ts';
import type { GuardOptions } from '../http/guard.ts';
import type { Answer, GuardRequest } from '../http/message.ts';
import { maxOpenSchema } from '../http/open-requests.ts';
import { accountUrlSchema } from '../http/refusal.ts';
import { messageCostFaults, meterFaults, type RouteInput, routeFaults, routesSchema } from '../http/routes.ts';
import { type GuardWithStatusOptions, statusPathSchema } from '../http/status.ts';
import {
  type AddressInput,
  type AddressOf,
  addressReader,
  addressShape,
  UNKNOWN_ADDRESS,
} from '../identity/address.ts';
import type { Identify } from '../identity/identifier.ts';
import { type Identity, NOBODY } from '../identity/identity.ts';
import type { MaybeCaller } from '../policy/caller.ts';
import { costSchema, type WrittenCost } from '../policy/cost.ts';
import { addFaults, parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import type { Quotas } from '../quotas/quotas.ts';

export interface MiddlewareOptions<Request> extends AddressInput {
  readonly quotas: Quotas;
  /**
   * Who is calling, from credentials that the application has verified; nothing, if that is unknown. If this throws or
   * gives a malformed caller, the framework's error handler gets the error, and nothing is charged.
   */
  readonly caller?: ((request: Request) => MaybeCaller | Promise<MaybeCaller>) | undefined;
  /** In place of `caller`: the result of `createIdentifier`. */
  readonly identify?: Identify | undefined;
  readonly routes?: readonly RouteInput[] | undefined;
  /** The cost of a request for which no route gives one. Default 1. */
  readonly cost?: WrittenCost | undefined;
  /** How many requests one caller may have open at once through this middleware. Default 512. */
  readonly maxOpen?: number | undefined;
  /** How long a request may wait for a slot, or for reserved units. Default 15,000. With 0 it gets 429 at once. */
  readonly waitMs?: number | undefined;
  /** The origins whose scripts may read refusals. Not needed behind the application's own CORS middleware. */
  readonly cors?: CorsInput | undefined;
  /** Where a user manages their agents. Refusals point to it. */
  readonly accountUrl?: string | undefined;
  /**
   * The whole path at which callers read what they have left, such as `/_quota/status`. Default: none. Give this to the
   * first middleware that a request passes, since an earlier one would refuse an exhausted agent.
   */
  readonly statusPath?: string | undefined;
  /** Called with each answer that shadow mode did not send, such as a 400, 401 or 503, but not a quota's refusal. */
  readonly onShadow?: ((answer: Answer) => void) | undefined;
}

export interface PeerOption<Args extends unknown[]> {
  /**
   * The address at the other end of the connection, where the server does not tell it. Unknown callers are limited by
   * address. Proxies count only if they are in `trustedProxies`: the framework's own setting is ignored.
   */
  readonly peer?: ((...args: Args) => string | undefined) | undefined;
}

export function peerReader<Args extends unknown[]>(
  peer: PeerOption<Args>['peer'],
): (...args: Args) => string | undefined {
  parseOrThrow(z.object({ peer: functionSchema().optional() }), { peer }, 'options', 'invalid-options');
  return peer ?? (() => undefined);
}

const PEER_NEEDED =
  "options.peer: must be a function that returns the client's IP address, since policy.anonymous limits each address " +
  'on optional routes and the server does not tell it';

/** For an adapter that never learns an address by itself. Throws if unknown callers would all share one quota. */
export function requirePeer(
  { quotas, routes = [] }: Pick<GuardOptions<never>, 'quotas' | 'routes'>,
  peer: unknown,
): void {
  if (peer === undefined && quotas.policy.anonymous && routes.some(({ access }) => access === 'optional')) {
    throw new QuotaError('invalid-options', PEER_NEEDED);
  }
}

/** Fails the request of an unknown caller who has no address, unless shadow mode must let it through. */
function requiringAddress(addressOf: AddressOf, quotas: Quotas): (request: GuardRequest) => string {
  return (request) => {
    const address = addressOf(request);
    if (address !== UNKNOWN_ADDRESS || quotas.policy.shadow || hasLeft(request)) return address;
    throw new QuotaError('invalid-options', PEER_NEEDED);
  };
}

/** A socket that has closed tells no address, which is no fault of the options. */
function hasLeft({ response }: GuardRequest): boolean {
  let isOver = false;
  response?.onOver(() => {
    isOver = true;
  });
  return isOver;
}

const METER_NEEDS_GATEWAY =
  "works only in the gateway, which sees the provider's response; remove it, and give your model's client " +
  'meteredFetch from grantquota/llm';

const optionsSchema = section({
  quotas: quotasSchema<Quotas>(),
  caller: functionSchema('must be a function from a request to its caller').optional(),
  identify: functionSchema('must be the result of createIdentifier()').optional(),
  ...addressShape,
  routes: routesSchema.optional(),
  cost: costSchema.optional(),
  maxOpen: maxOpenSchema.optional(),
  waitMs: waitMsSchema.optional(),
  cors: corsSchema.optional(),
  accountUrl: accountUrlSchema.optional(),
  statusPath: statusPathSchema.optional(),
  onShadow: functionSchema().optional(),
}).superRefine(
  ({ quotas: { policy }, routes = [], cost, caller, identify }, context) => {
    if (!caller === !identify) {
      const message = 'must be a function from a request to its caller, or else give identify, but not both';
      context.addIssue({ code: 'custom', path: ['caller'], message });
    }
    addFaults(context, [...messageCostFaults(routes), ...meterFaults(routes, METER_NEEDS_GATEWAY)]);
    addFaults(context, [...routeFaults(routes, policy.units), ...unitFaults(cost, policy.units, ['cost'])]);
  },
  { when: ({ issues }) => issues.length === 0 },
);

function identityOf(caller: MaybeCaller): Identity {
  return caller ? { kind: 'caller', caller } : NOBODY;
}

/** Checks what an application gave an adapter. `unwrap` gives back the framework's own request. */
export function guardOptions<Request, Wrapped extends GuardRequest>(
  options: MiddlewareOptions<Request>,
  unwrap: (request: Wrapped) => Request,
): GuardWithStatusOptions<Wrapped> {
  const checked = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  const byCaller: GuardOptions<Wrapped>['identify'] = (request) => {
    const found = options.caller?.(unwrap(request));
    // Any thenable will do, such as a database library's query.
    return typeof (found as Promise<MaybeCaller>)?.then === 'function'
      ? Promise.resolve(found).then(identityOf)
      : identityOf(found as MaybeCaller);
  };
  return {
    ...checked,
    identify: options.identify ?? byCaller,
    onShadow: (answer) => options.onShadow?.(answer),
    addressOf: requiringAddress(addressReader(checked), checked.quotas),
  };
}
