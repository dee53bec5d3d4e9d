import * as z from 'zod';
import { type Cost, costSchema, reportsSchema } from '../policy/cost.ts';
import { type Fault, section } from '../policy/faults.ts';
import { MONEY_UNIT } from '../policy/money.ts';
import { higherCost, isFree, reportsFaults, unitFaults } from './costs.ts';
import type { GuardRequest } from './message.ts';
import { matchesMethod, mayMatch, patternSchema, surelyMatches } from './pattern.ts';
import { methodsOf, spellingsOf } from './spellings.ts';
import type { Spender, UnitRule } from './unit-rule.ts';

/** From the most open to the strictest. */
const ACCESS = ['exempt', 'optional', 'required'] as const;

/** A request's own method and its overrides. More would multiply the work of matching. */
const MAX_METHODS = 3;

/** Whether a request needs credentials, and what it costs. */
export interface Terms {
  readonly access: (typeof ACCESS)[number];
  readonly cost: Cost;
  /** The routes that it may belong to, which decide the units that it is subject to. */
  readonly spenders: readonly Spender[];
  /** The cost of each message, if the request opens a WebSocket. With none, messages count as overhead. */
  readonly messageCost?: Cost | undefined;
  /** Set if the gateway reads the tokens and money of a call from its bodies, and adds them to `cost`. */
  readonly meter?: 'llm' | undefined;
}

/** The units in which `meter: llm` gives a cost. */
export const METERED_UNITS = ['tokens', MONEY_UNIT];

const termsShape = {
  cost: costSchema.optional(),
  reports: reportsSchema.optional(),
  access: z.enum(ACCESS, { error: 'must be required, optional or exempt' }).default('required'),
};

const isFreeIfExempt = ({ access, cost }: { access: string; cost?: Cost | undefined }): boolean =>
  access !== 'exempt' || !cost;
const EXEMPT_RULE = {
  path: ['cost'],
  error: 'has no effect on an exempt route, which is never counted; remove it, or make the route optional',
};

/** A route's terms, where a framework does the matching. */
export const termsSchema = section(termsShape).refine(isFreeIfExempt, EXEMPT_RULE);

const routeSchema = section({
  match: patternSchema,
  ...termsShape,
  messageCost: costSchema.optional(),
  meter: z.literal('llm', { error: 'must be llm' }).optional(),
})
  .refine(({ access, meter }) => access !== 'exempt' || !meter, { ...EXEMPT_RULE, path: ['meter'] })
  .refine(isFreeIfExempt, EXEMPT_RULE)
  .refine(({ access, messageCost }) => isFreeIfExempt({ access, cost: messageCost }), {
    ...EXEMPT_RULE,
    path: ['messageCost'],
  });

export const routesSchema = z.array(routeSchema, {
  error: 'must be a list of routes, such as [{ match: POST /reports/:id/export, cost: 5 }]',
});

export type Route = z.output<typeof routeSchema>;
export type RouteInput = z.input<typeof routeSchema>;

/** A fault for each unit that a route names and the policy does not count. */
export function routeFaults(routes: readonly Route[], units: ReadonlySet<string>): Fault[] {
  return routes.flatMap((route, index) => [
    ...(['cost', 'messageCost'] as const).flatMap((key) => unitFaults(route[key], units, ['routes', index, key])),
    ...reportsFaults(route.reports, units, ['routes', index]),
  ]);
}

/** Tells `rule` which units these routes name. */
export function declareRoutes(rule: UnitRule, routes: readonly Route[], defaultCost: Cost): void {
  rule.declare({ cost: defaultCost });
  for (const route of routes) {
    rule.declare(route);
    rule.declare({ cost: route.messageCost, reports: route.meter && METERED_UNITS });
  }
}

/** For middleware and forward-auth, which see a WebSocket's handshake but none of its messages. */
export function messageCostFaults(routes: readonly Route[]): Fault[] {
  const message = 'works only in a gateway with an upstream, since nothing else sees WebSocket messages; remove it';
  return routes.flatMap(({ messageCost = 0 }, index) =>
    isFree(messageCost) ? [] : { path: ['routes', index, 'messageCost'], message },
  );
}

/**
 * A fault for each metered route, for middleware and forward-auth, which see no bodies. `message` says what to do
 * instead.
 */
export function meterFaults(routes: readonly Route[], message: string): Fault[] {
  return routes.flatMap(({ meter }, index) => (meter ? { path: ['routes', index, 'meter'], message } : []));
}

/**
 * The terms of the first route that matches, or undefined if the path is too ambiguous to judge.
 *
 * Servers differ on whether `/Export/` is the route `/export`, and the guard cannot know which kind is behind it. So it
 * collects, in order, each route that a lenient server would pick, and stops at one that every server would pick. The
 * request gets the strictest access and the highest cost among those routes.
 */
export function termsFor(routes: readonly Route[], request: GuardRequest, defaultCost: Cost): Terms | undefined {
  // Requests that match no route count as one route, apart from those of middleware with another default cost.
  const defaultRoute = { key: JSON.stringify(defaultCost), cost: defaultCost };
  const unmatched: Terms = { access: 'required', cost: defaultCost, spenders: [defaultRoute] };
  if (routes.length === 0 || (request.target === '*' && request.method === 'OPTIONS')) return unmatched;
  const spellings = spellingsOf(request.target);
  const methods = methodsOf(request);
  if (!spellings || methods.size > MAX_METHODS) return undefined;
  const candidates: Terms[] = [];
  for (const method of methods) {
    for (const spelling of spellings) {
      const sure = routes.some(({ match, access, cost = defaultCost, reports, messageCost, meter }) => {
        // A metered route takes WebSockets whatever its method, or they would be a way round its meter.
        const takesMethod = matchesMethod(match, method) || (meter !== undefined && isHandshake(request));
        if (!takesMethod || !mayMatch(match, spelling)) return false;
        const spenders = [{ key: match.text, cost, reports }];
        candidates.push(access === 'exempt' ? EXEMPT : { access, cost, spenders, messageCost, meter });
        return surelyMatches(match, spelling);
      });
      if (!sure) candidates.push(unmatched);
    }
  }
  return candidates.reduce(stricter);
}

const EXEMPT: Terms = { access: 'exempt', cost: 0, spenders: [] };

function isHandshake(request: GuardRequest): boolean {
  return request.header('upgrade')?.toLowerCase() === 'websocket';
}

function stricter(a: Terms, b: Terms): Terms {
  const access = ACCESS.indexOf(a.access) > ACCESS.indexOf(b.access) ? a.access : b.access;
  return {
    access,
    cost: higherCost(a.cost, b.cost),
    spenders: [...a.spenders, ...b.spenders],
    messageCost: higherMessageCost(a.messageCost, b.messageCost),
    meter: a.meter ?? b.meter,
  };
}

/** With no `messageCost`, messages count as overhead. That ranks above a cost of 0 and below any other. */
function higherMessageCost(a: Cost | undefined, b: Cost | undefined): Cost | undefined {
  const higher = higherCost(a ?? 0, b ?? 0);
  return isFree(higher) && (a === undefined || b === undefined) ? undefined : higher;
}
