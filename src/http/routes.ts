import { z } from 'zod';
import { type Cost, costSchema } from '../policy/cost.ts';
import { type Fault, section } from '../policy/faults.ts';
import { higherCost, unitFaults } from './costs.ts';
import type { GuardRequest } from './message.ts';
import { matchesMethod, mayMatch, patternSchema, surelyMatches } from './pattern.ts';
import { methodsOf, spellingsOf } from './spellings.ts';

/** From the most open to the strictest. */
const ACCESS = ['exempt', 'optional', 'required'] as const;

/** What a request must show, and what it costs. */
export interface Terms {
  readonly access: (typeof ACCESS)[number];
  readonly cost: Cost;
}

const termsShape = {
  cost: costSchema.optional(),
  access: z.enum(ACCESS, { error: 'must be required, optional or exempt' }).default('required'),
};

const isCoherent = ({ access, cost }: { access: string; cost?: Cost | undefined }): boolean =>
  access !== 'exempt' || !cost;
const EXEMPT_RULE = {
  path: ['cost'],
  error: 'has no effect on an exempt route, which is never counted; remove it, or make the route optional',
};

/** A route's terms, where a framework does the matching. */
export const termsSchema = section(termsShape).refine(isCoherent, EXEMPT_RULE);

const routeSchema = section({ match: patternSchema, ...termsShape }).refine(isCoherent, EXEMPT_RULE);

export const routesSchema = z.array(routeSchema, {
  error: 'must be a list of routes, such as [{ match: POST /reports/:id/export, cost: 5 }]',
});

export type Route = z.output<typeof routeSchema>;
export type RouteInput = z.input<typeof routeSchema>;

/** The faults that `routes` has only beside a policy, given the units that the policy counts. */
export function routeFaults(routes: readonly Route[], units: ReadonlySet<string>): Fault[] {
  return routes.flatMap(({ cost }, index) => unitFaults(cost, units, ['routes', index, 'cost']));
}

/**
 * The terms of the first route that matches, or undefined if the path is too ambiguous to judge.
 * How the application reads a path is unknown here. So every route that may match counts, down to the first that
 * surely does, and the request gets the strictest access and the highest cost among them.
 */
export function termsFor(routes: readonly Route[], request: GuardRequest, defaultCost: Cost): Terms | undefined {
  const unmatched: Terms = { access: 'required', cost: defaultCost };
  if (routes.length === 0 || (request.target === '*' && request.method === 'OPTIONS')) return unmatched;
  const spellings = spellingsOf(request.target);
  const methods = methodsOf(request);
  if (!spellings || methods.size > 3) return undefined;
  const candidates: Terms[] = [];
  for (const method of methods) {
    for (const spelling of spellings) {
      const sure = routes.some(({ match, access, cost = defaultCost }) => {
        if (!matchesMethod(match, method) || !mayMatch(match, spelling)) return false;
        candidates.push({ access, cost: access === 'exempt' ? 0 : cost });
        return surelyMatches(match, spelling);
      });
      if (!sure) candidates.push(unmatched);
    }
  }
  return candidates.reduce(stricter);
}

function stricter(a: Terms, b: Terms): Terms {
  const access = ACCESS.indexOf(a.access) > ACCESS.indexOf(b.access) ? a.access : b.access;
  return { access, cost: higherCost(a.cost, b.cost) };
}
