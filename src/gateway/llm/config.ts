import { METERED_UNITS, type Route, routesSchema } from '../../http/routes.ts';
import { neverCharged } from '../../llm/admission.ts';
import { amountOf, amountsOf } from '../../policy/cost.ts';
import type { Fault } from '../../policy/faults.ts';
import type { Policy } from '../../policy/policy.ts';

/**
 * Comes after the routes of a gateway that holds a provider's key. A provider may serve its models at more paths than
 * the config names, as Gemini does under /v1 and /v1beta, and those must not be a way round the meter.
 * It takes every method, so that `onlyModelCalls` sees each request that no route allows.
 */
export const METER_THE_REST = routesSchema.parse([{ match: '/*', meter: 'llm' }]);

const NOTHING_COUNTED =
  'has no effect, since the policy counts neither tokens nor money; add a limit such as { limit: $20, resets: monthly } ' +
  'or { limit: 2000000, unit: tokens, resets: monthly }';
const NEVER_BILLED = 'has no effect, since only a POST is metered; write POST, or the path alone';
const UNKNOWN_UNLIMITED =
  'would let unknown callers use models without any limit; remove it, or give them limits in policy.anonymous';
const OWN_ESTIMATE = 'cannot have tokens or money beside meter, which works them out from each request; remove them';
const NO_WEBSOCKETS =
  'has no effect beside meter, which refuses WebSockets; give them a route of their own, above this one';

/** What is wrong with the metered routes of a gateway. */
export function meteredRouteFaults(routes: readonly Route[], { units, anonymous }: Policy): Fault[] {
  // The upstream can report a unit that a route names.
  const named = routes.flatMap(({ cost = 1, reports = [] }) => [...Object.keys(amountsOf(cost)), ...reports]);
  const notCharged = neverCharged(
    new Set([...units].filter((unit) => METERED_UNITS.includes(unit) || !named.includes(unit))),
  );
  return routes.flatMap(({ meter, match, access, cost = 1, messageCost }, index) => {
    if (!meter) return [];
    const checks: [key: string, isWrong: boolean, message: string][] = [
      ['meter', notCharged !== undefined, `${notCharged}`],
      ['meter', !notCharged && !METERED_UNITS.some((unit) => units.has(unit)), NOTHING_COUNTED],
      ['meter', (match.method ?? 'POST') !== 'POST', NEVER_BILLED],
      ['access', access === 'optional' && anonymous === undefined, UNKNOWN_UNLIMITED],
      ['cost', METERED_UNITS.some((unit) => amountOf(cost, unit) !== undefined), OWN_ESTIMATE],
      ['messageCost', messageCost !== undefined, NO_WEBSOCKETS],
    ];
    return checks.flatMap(([key, isWrong, message]) => (isWrong ? { path: ['routes', index, key], message } : []));
  });
}
