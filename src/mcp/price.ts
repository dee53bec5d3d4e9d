import { higherCost, isFree } from '../http/costs.ts';
import type { Spender } from '../http/unit-rule.ts';
import { MAX_UNITS } from '../model/limit.ts';
import { amountOf, type Cost } from '../policy/cost.ts';
import type { Prices } from './config.ts';
import { agentNameIn, looseName, type Message, mayCallTool } from './message.ts';
import { memberAt } from './rpc.ts';

/** The price of some messages. With `slots` above 0 they need `quotas.hold`, and otherwise `quotas.charge`. */
export interface Price {
  readonly cost: Cost;
  /** How many of the messages spend no quota. */
  readonly overhead: number;
  /** How many of them are work to do, which a server runs side by side and which has a true cost. */
  readonly slots: number;
  /** What the client calls itself, if it says so here. */
  readonly agentName?: string | undefined;
}

/** The requests that keep a client connected, or follow up a call that it has paid for. */
const OVERHEAD_METHODS = new Set([
  'initialize',
  'server/discover',
  'ping',
  'logging/setLevel',
  'tools/list',
  'prompts/list',
  'resources/list',
  'resources/templates/list',
  'resources/subscribe',
  'resources/unsubscribe',
  'subscriptions/listen',
  'tasks/list',
  'tasks/get',
  'tasks/result',
  'tasks/update',
  'tasks/cancel',
]);

/** The price of messages that pass or fail together. */
export function priceOf(messages: readonly Message[], prices: Prices): Price {
  const costs = messages.map((message) => costOf(message, prices)).filter((cost) => !isFree(cost));
  return {
    cost: sumOf(costs),
    overhead: messages.length - costs.length,
    slots: costs.length,
    agentName: messages.map(agentNameIn).find(Boolean),
  };
}

/** The tools, or else the methods, that the paid messages call. */
export function spendersOf(messages: readonly Message[], prices: Prices): Spender[] {
  return messages.flatMap((message) => {
    const cost = costOf(message, prices);
    if (isFree(cost)) return [];
    const name = memberAt(message.params, 'name');
    if (!mayCallTool(message) || typeof name !== 'string') return { key: `method ${message.method}`, cost };
    const reports = message.method === 'tools/call' ? prices.tools.get(name)?.reports : undefined;
    // A lenient server takes many names for one tool, and a new spelling must not escape what was learnt of it.
    return { key: `tool ${looseName(name)}`, cost, reports };
  });
}

/** Whether a message gives the server work to do, even if its price is 0. */
export function isWork({ id, method }: Message): boolean {
  if (method === undefined || OVERHEAD_METHODS.has(method)) return false;
  return id !== undefined || !/^notifications\/[\w/-]+$/.test(method);
}

function costOf(message: Message, prices: Prices): Cost {
  if (!isWork(message)) return 0;
  const { method, params } = message;
  const name = memberAt(params, 'name');
  if (!mayCallTool(message) || typeof name !== 'string') return prices.cost;
  const cost = toolCost(name, prices);
  return method === 'tools/call' ? cost : higherCost(cost, prices.cost);
}

/** A lenient server may run `deep_search` for `Deep-Search`, so a near name costs no less than the listed one. */
function toolCost(name: string, { tools, cost }: Prices): Cost {
  const listed = tools.get(name);
  if (listed) return listed.cost;
  const loose = looseName(name);
  return [...tools].reduce(
    (most, [other, tool]) => (looseName(other) === loose ? higherCost(most, tool.cost) : most),
    cost,
  );
}

/** The cost of a batch. An estimate of 0 counts as 1 in the sum, since a single call with that estimate holds 1. */
function sumOf(costs: readonly Cost[]): Cost {
  const held = (amount: number | undefined): number => (amount === undefined ? 0 : Math.max(1, amount));
  const total = (unit: string): number =>
    Math.min(
      MAX_UNITS,
      costs.reduce((sum: number, cost) => sum + held(amountOf(cost, unit)), 0),
    );
  const units = costs.flatMap((cost) => (typeof cost === 'number' ? [] : Object.keys(cost)));
  if (units.length === 0) return total('requests');
  return Object.fromEntries([...new Set(['requests', ...units])].map((unit) => [unit, total(unit)]));
}
