import { LRUCache } from 'lru-cache';
import type { Refused } from '../../model/decision.ts';
import type { AgentCaller, Grant } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import { LOOP_REST_MS } from '../../settings/events/store.ts';

const MIN_RETRIES = 20;
/** Calls sent all at once are a burst, however many are refused. */
const MIN_SPAN_MS = 5000;
/** Timers can fire a little early. */
const SLACK_MS = 5;
export const MAX_GRANTS = 10_000;

/** One grant's refusals in this process, since the agent last waited as it was told. */
export interface Streak {
  readonly key: string;
  caller: AgentCaller;
  refusal: Refused;
  sinceMs: number;
  lastMs: number;
  retries: number;
  /** Whether the loop has been reported. This outlasts the streak, until the agent has rested for `LOOP_REST_MS`. */
  isReported: boolean;
}

export function isLoop({ retries, sinceMs, lastMs }: Pick<Streak, 'retries' | 'sinceMs' | 'lastMs'>): boolean {
  return retries >= MIN_RETRIES && lastMs - sinceMs >= MIN_SPAN_MS;
}

/** Counts the retries that come too soon. It tracks the `MAX_GRANTS` grants that were refused most recently. */
export class LoopDetector {
  #streaks: LRUCache<string, Streak> | undefined;

  /** The grant's streak, with this refusal counted. Nothing if the refusal is not the agent's doing. */
  count(caller: AgentCaller, refusal: Refused, now: number): Streak | undefined {
    if (refusal.reason === 'unavailable') return undefined;
    // Parallel calls that wait their turn behind running ones are each refused every second, and are no loop.
    if (refusal.violations.length > 0 && refusal.violations.every(({ reserved }) => reserved)) return undefined;
    this.#streaks ??= new LRUCache({ max: MAX_GRANTS });
    const key = grantKey(caller);
    let streak = this.#streaks.get(key);
    if (streak === undefined || now - streak.lastMs >= LOOP_REST_MS) {
      streak = { key, caller, refusal, sinceMs: now, lastMs: now, retries: 0, isReported: false };
      this.#streaks.set(key, streak);
      return streak;
    }
    const restMs = now - streak.lastMs + SLACK_MS;
    const waitMs = streak.refusal.retryAfterMs ?? Infinity;
    if (restMs < waitMs) streak.retries++;
    // An agent clears itself by sitting out one `Retry-After`, which is at least a second.
    else if (restMs >= 1000) [streak.sinceMs, streak.retries] = [now, 0];
    streak.caller = caller;
    streak.refusal = refusal;
    streak.lastMs = now;
    return streak;
  }

  /** False once the streak has been erased, dropped or replaced. */
  has(streak: Streak): boolean {
    return this.#streaks?.peek(streak.key) === streak;
  }

  erase(erasure: Erasure): void {
    for (const { key, caller } of [...(this.#streaks?.values() ?? [])])
      if (erasure({ ...caller, user: canonicalUserId(caller.user) })) this.#streaks?.delete(key);
  }
}

/** The lengths keep ids apart, at less cost than JSON. */
export function grantKey({ tenant = '', user, agent }: Grant): string {
  return `${tenant.length} ${agent.length} ${tenant}${agent}${canonicalUserId(user)}`;
}
