import type { AgentCaller, KnownCaller, MachineCaller } from '../policy/caller.ts';
import { operatorOfClient, type Policy } from '../policy/policy.ts';
import { UNREADABLE_DAY } from './claims.ts';
import type { Subject } from './identity.ts';

/** The agent of a request that has the person's credentials and a signature that proves nothing. */
const UNVERIFIED_AGENT = '(unverified)';

const NO_CLIENTS: Policy['clients'] = new Map();

/** The caller that a subject is under the present policy. An unknown plan is replaced by the default plan. */
export function callerOf(subject: Subject, policy: Policy): KnownCaller {
  const { account, role, actors } = subject;
  const { user, tenant } = account;
  const plan = account.plan === undefined ? undefined : policy.plans.get(account.plan)?.name;
  const renewsOn = account.renewsOn === UNREADABLE_DAY ? undefined : account.renewsOn;
  if (role === 'person') return { user, tenant, plan, renewsOn, person: true };
  // Never undefined, which would let an agent id that equals a listed client spend that operator's quota.
  const operator = operatorNameOf(subject, policy) ?? null;
  const client = clientUnless(role === 'machine' ? user : role.agent, subject);
  const caller: AgentCaller | MachineCaller =
    role === 'machine'
      ? { user, tenant, plan, renewsOn, machine: true, operator, client }
      : { user, tenant, plan, renewsOn, agent: role.agent, agentName: role.name, operator, client };
  return actors === undefined ? caller : { ...caller, actors };
}

/** The subject's client, unless it is the same as the caller's own `id`. */
function clientUnless(id: string, { client }: Subject): string | undefined {
  const clientId = client && client.prefix + client.id;
  return clientId === id ? undefined : clientId;
}

function operatorNameOf({ client, operator }: Subject, policy: Policy): string | undefined {
  if (operator !== undefined) return policy.operators.get(operator)?.name;
  if (client === undefined) return undefined;
  if (client.prefix === '') return operatorOfClient(policy, client.id)?.name;
  // A listed client id is valid at one issuer only, but a metadata document's URL is the same at every issuer.
  const listed = policy.clients.get(client.prefix + client.id);
  return (listed ?? operatorOfClient({ clients: NO_CLIENTS, origins: policy.origins }, client.id))?.name;
}

/** The caller of a signed request, which is never the person. `operator` is null unless the signature verified. */
export function signedBy(caller: KnownCaller, operator: string | null, policy: Policy): KnownCaller {
  if (!caller.person) return { ...caller, operator };
  const { user, tenant, plan, renewsOn } = caller;
  if (operator === null) return { user, tenant, plan, renewsOn, agent: UNVERIFIED_AGENT, operator };
  const agentName = policy.operators.get(operator)?.displayName;
  return { user, tenant, plan, renewsOn, agent: `(signed:${operator})`, agentName, operator };
}
