// What a chain of delegation means for operators. Only the client that is calling can earn an operator's standing. The
// chain's other actors can only take away: RFC 8693, 4.1, lets no earlier actor be used to permit anything.

import type { AgentCaller, MachineCaller } from './caller.ts';
import { type Operator, operatorOf, operatorOfClient, type Policy } from './policy.ts';

type Client = AgentCaller | MachineCaller;

const NO_CLIENTS: Policy['clients'] = new Map();

/** The ids that take part in a call, unless the caller is its own OAuth client and acts alone. */
export function chainOf({ agent, actors = [], client }: Client): readonly string[] {
  return agent === undefined || (actors.length === 0 && client === undefined) ? actors : [agent, ...actors];
}

/** The client by which the policy's lists give a caller its operator. */
export function actingClientOf({ user, agent, actors, client }: Client): string {
  return agent !== undefined && actors?.length ? (client ?? (actors.at(-1) as string)) : (agent ?? user);
}

/** The operator of an id that may have an issuer's prefix. A metadata document's URL is the same at every issuer. */
export function operatorOfActor(policy: Policy, id: string): Operator | undefined {
  const url = id.slice(Math.max(0, id.indexOf('https://')));
  return policy.clients.get(id) ?? operatorOfClient({ clients: NO_CLIENTS, origins: policy.origins }, url);
}

/** The caller's operator, with the denial and the cap on shares of every operator that lists an actor in its chain. */
export function operatorOfCaller(policy: Policy, caller: Client): Operator {
  let operator = operatorOf(policy, actingClientOf(caller), caller.operator);
  for (const id of chainOf(caller)) {
    const { denied, maxShare } = operatorOfActor(policy, id) ?? operator;
    operator = { ...operator, denied: operator.denied || denied, maxShare: Math.min(operator.maxShare, maxShare) };
  }
  return operator;
}
