import { QuotaError } from '../errors.ts';
import { type BasisPoints, ceilingOf, type Limit } from '../quota/limit.ts';
import type { AgentCaller } from './caller.ts';
import { parseOrThrow } from './faults.ts';
import { type LimitsSpec, type PolicyInput, policySchema } from './schema.ts';

export interface Plan {
  /** The policy's own limits are the plan with no name. */
  readonly name: string | undefined;
  readonly limits: readonly Limit[];
  /** The share of an agent for which the user has set none. */
  readonly agentShare: BasisPoints;
}

export interface Operator {
  readonly name: string;
  readonly limits: readonly Limit[];
}

/** A checked policy, with every default filled in and every limit in whole numbers. */
export interface Policy {
  readonly defaultPlan: Plan;
  readonly plans: ReadonlyMap<string, Plan>;
  readonly operators: ReadonlyMap<string, Operator>;
  /** The operator of each verified OAuth client. */
  readonly clients: ReadonlyMap<string, Operator>;
  /** Every unit in which a cost may be given. */
  readonly units: ReadonlySet<string>;
}

export function compilePolicy(input: PolicyInput): Policy {
  const spec = parseOrThrow(policySchema, input, 'policy', 'invalid-policy');
  const plans = new Map<string, Plan>();
  for (const [name, { user, reserve = spec.reserve, agentShare = spec.agentShare }] of Object.entries(spec.plans)) {
    plans.set(name, { name, limits: withReserve(user, reserve), agentShare });
  }
  const operators = new Map<string, Operator>();
  const clients = new Map<string, Operator>();
  for (const [name, written] of Object.entries(spec.operators)) {
    const operator = { name, limits: withReserve(written.limits ?? [], 0) };
    operators.set(name, operator);
    for (const client of written.clients) clients.set(client, operator);
  }
  const defaultPlan = { name: undefined, limits: withReserve(spec.user, spec.reserve), agentShare: spec.agentShare };
  const limits = [defaultPlan, ...plans.values(), ...operators.values()].flatMap((owner) => owner.limits);
  const units = new Set(['requests', ...limits.map(({ unit }) => unit)]);
  return { defaultPlan, plans, operators, clients, units };
}

export function planOf(policy: Policy, name: string | undefined): Plan {
  const plan = name === undefined ? policy.defaultPlan : policy.plans.get(name);
  if (plan) return plan;
  const known = policy.plans.size > 0 ? `its plans are ${[...policy.plans.keys()].join(', ')}` : 'it has no plans';
  const shown = JSON.stringify(String(name).slice(0, 80));
  throw new QuotaError('unknown-plan', `the policy has no plan ${shown}; ${known}`);
}

/** The verified operator of an agent, if the policy lists it. */
export function operatorOf(policy: Policy, { agent, operator }: AgentCaller): Operator | undefined {
  return operator === undefined ? policy.clients.get(agent) : policy.operators.get(operator);
}

function withReserve(limits: LimitsSpec, reserve: BasisPoints): Limit[] {
  return limits.map((limit) => ({ ...limit, ceiling: ceilingOf(limit.size, reserve) }));
}
