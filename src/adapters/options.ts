import { z } from 'zod';
import { type CorsInput, corsSchema } from '../http/cors.ts';
import type { GuardOptions } from '../http/guard.ts';
import type { GuardRequest } from '../http/message.ts';
import { type RouteInput, routesSchema } from '../http/routes.ts';
import type { Caller } from '../policy/caller.ts';
import { type Cost, costSchema } from '../policy/cost.ts';
import { parseOrThrow, section } from '../policy/faults.ts';

type Charger = GuardOptions<GuardRequest>['quotas'];
type MaybeCaller = Caller | null | undefined;

export interface MiddlewareOptions<Request> {
  readonly quotas: Charger;
  /** Who is calling, from credentials that the application has verified; nothing, if that is unknown. */
  readonly caller: (request: Request) => MaybeCaller | Promise<MaybeCaller>;
  readonly routes?: readonly RouteInput[] | undefined;
  /** The cost of a request for which no route gives one. Default 1. */
  readonly cost?: Cost | undefined;
  /** The origins whose scripts may read refusals. Not needed behind the application's own CORS middleware. */
  readonly cors?: CorsInput | undefined;
  /** Where a user manages their agents. Refusals point to it. */
  readonly accountUrl?: string | undefined;
}

const optionsSchema = section({
  quotas: z.custom<Charger>(
    (value) => typeof (value as Charger | undefined)?.charge === 'function',
    'must be the result of createQuotas()',
  ),
  caller: z.custom((value) => typeof value === 'function', 'must be a function from a request to its caller'),
  routes: routesSchema.optional(),
  cost: costSchema.optional(),
  cors: corsSchema.optional(),
  accountUrl: z.url({ error: 'must be a full URL, such as https://example.com/account' }).optional(),
});

/** Checks what an application gave an adapter. `unwrap` gives back the framework's own request. */
export function guardOptions<Request, Wrapped extends GuardRequest>(
  options: MiddlewareOptions<Request>,
  unwrap: (request: Wrapped) => Request,
): GuardOptions<Wrapped> {
  return {
    ...parseOrThrow(optionsSchema, options, 'options', 'invalid-options'),
    async identify(request) {
      const caller = await options.caller(unwrap(request));
      return caller ? { kind: 'caller', caller } : { kind: 'none' };
    },
  };
}
