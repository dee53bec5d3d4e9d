import * as z from 'zod';
import { type Caller, callerKey } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type Answer, problem } from './message.ts';

export const DEFAULT_MAX_OPEN = 512;

const MAX_OPEN_RULE = 'must be a whole number of requests from 1 up, such as 512';

export const maxOpenSchema = z.int({ error: MAX_OPEN_RULE }).min(1, MAX_OPEN_RULE);

/** A key that is the same for all of one user's agents, and different for the person and for every other caller. */
export function groupKey(caller: Caller): string {
  const kind = caller.agent !== undefined ? 'a' : caller.person ? 'p' : 'm';
  return kind + callerKey(caller);
}

interface Group {
  total: number;
  /** A caller that is not an agent is alone in its group, under `undefined`. */
  readonly byAgent: Map<string | undefined, number>;
}

/**
 * Counts what each caller has open in this process, and keeps it to a maximum.
 *
 * A user's surplus agents count as one, so making up ids gains little. Once a user's agents together have twice the
 * maximum, each may have only a sixteenth of it: at 512, two full agents still leave a third room for 32.
 */
class OpenCounts {
  readonly #groups = new Map<string, Group>();
  readonly #quotas: Quotas;

  constructor(quotas: Quotas) {
    this.#quotas = quotas;
  }

  /**
   * Counts one more open request, unless the caller has no room. Call the returned function at the end, once or more.
   */
  add(caller: Caller, max: number): (() => void) | undefined {
    const key = groupKey(caller);
    const group = this.#groups.get(key) ?? { total: 0, byAgent: new Map() };
    if (group.total >= max && !this.#hasRoom(caller, group, max)) return undefined;
    if (group.total++ === 0) this.#groups.set(key, group);
    const { agent } = caller;
    group.byAgent.set(agent, (group.byAgent.get(agent) ?? 0) + 1);
    let isOpen = true;
    return () => {
      if (!isOpen) return;
      isOpen = false;
      const left = (group.byAgent.get(agent) as number) - 1;
      if (--group.total === 0) this.#groups.delete(key);
      else if (left === 0) group.byAgent.delete(agent);
      else group.byAgent.set(agent, left);
    };
  }

  #hasRoom(caller: Caller, { total, byAgent }: Group, max: number): boolean {
    if (caller.agent === undefined) return false;
    const allowed = total < 2 * max ? max : max / 16;
    if (!internalsOf(this.#quotas).isSurplus(caller)) return (byAgent.get(caller.agent) ?? 0) < allowed;
    let held = 0;
    for (const [agent, count] of byAgent)
      if (internalsOf(this.#quotas).isSurplus({ ...caller, agent: agent as string })) held += count;
    return held < allowed;
  }
}

/** What callers have open. A listening stream, such as MCP's GET, counts as both kinds. */
export type OpenRequests = Record<'requests' | 'listening streams', OpenCounts>;

export function openRequests(quotas: Quotas): OpenRequests {
  return { requests: new OpenCounts(quotas), 'listening streams': new OpenCounts(quotas) };
}

/** Listening streams get an eighth of `maxOpen`, so that a client which leaks them can still make calls. */
export function maxOf(kind: keyof OpenRequests, maxOpen: number): number {
  return kind === 'requests' ? maxOpen : Math.ceil(maxOpen / 8);
}

export function tooManyOpen(kind: keyof OpenRequests, max: number): Answer {
  const detail =
    `Too many ${kind} are open at once. A caller may have ${max}, or fewer if the user's other agents have many. ` +
    'Close some, or retry when one has ended.';
  return problem(429, detail, { 'retry-after': '1' }, { reason: 'too-many-open' });
}
