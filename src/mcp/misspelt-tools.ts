// A price under a misspelt name would never apply, and its tool would run at the default cost.

import { isNearMiss } from '../policy/near-miss.ts';
import type { Prices } from './config.ts';
import { looseName, type Message } from './message.ts';
import { memberAt } from './rpc.ts';

type Tools = Prices['tools'];

/** The tool that a message calls, if it calls one. */
export function toolCalledBy({ method, params }: Message): string | undefined {
  const name = method === 'tools/call' ? memberAt(params, 'name') : undefined;
  return typeof name === 'string' ? name : undefined;
}

/** The priced names that may have been meant for `tool`. There are none if a price applies to it: see `toolCost`. */
export function pricesNear(tool: string, tools: Tools): string[] {
  if (tools.has(tool)) return [];
  const near = [...tools.keys()].filter((priced) => isNearMiss(tool, priced));
  return near.some((priced) => looseName(priced) === looseName(tool)) ? [] : near;
}

/** What is wrong, if the server has `tool`, with no price, and lacks a priced tool of nearly the same name. */
export function misspellingOf(tool: string, served: readonly string[], tools: Tools): string | undefined {
  const priced = pricesNear(tool, tools).find((name) => !served.includes(name));
  if (priced === undefined || !served.includes(tool)) return undefined;
  return (
    `options.tools.${priced}: the server has no such tool; did you mean ${tool}? ` +
    `If these are two tools, give ${tool} a cost too.`
  );
}

/** A server may be made for each request, and would repeat its warnings with each. */
const warned = new Set<string>();

/** Only a warning, since the priced tool may yet be registered. A call that would miss its price fails. */
export function warnOfMisspellings(served: readonly string[], tools: Tools): void {
  for (const tool of served) {
    const fault = misspellingOf(tool, served, tools);
    if (fault === undefined || warned.has(fault)) continue;
    warned.add(fault);
    process.emitWarning(fault, 'GrantquotaWarning');
  }
}
