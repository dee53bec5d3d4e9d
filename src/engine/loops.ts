import { LRUCache } from 'lru-cache';
import type { Decision, Refused } from '../model/decision.ts';
import type { AgentCaller, Caller } from '../policy/caller.ts';

const MIN_RETRIES = 20;
/** Calls sent all at once are a burst, however many are refused. */
const MIN_SPAN_MS = 5000;
/** A rest this long ends an episode. */
const QUIET_MS = 60_000;
/** Timers can fire a little early. */
const SLACK_MS = 5;
const MAX_GRANTS = 10_000;

/** An agent that keeps calling although it has been told to wait, or that waiting cannot help. */
export interface Loop {
  /** How many of its refused calls came too soon after an earlier refusal. */
  readonly retries: number;
  /** When it began, in Unix milliseconds. */
  readonly sinceMs: number;
  /** The latest refusal. */
  readonly refusal: Refused;
}

interface Episode {
  sinceMs: number;
  lastMs: number;
  waitMs: number;
  retries: number;
  reported: boolean;
}

/** Takes decisions, and calls `report` once for each episode. Of too many grants, the least lately refused is dropped. */
export function loopDetector(
  now: () => number,
  report: (caller: AgentCaller, loop: Loop) => void,
): (caller: Caller, decision: Decision) => void {
  let episodes: LRUCache<string, Episode> | undefined;
  return (caller, refusal) => {
    if (refusal.allowed || caller.agent === undefined || refusal.reason === 'unavailable') return;
    // Parallel calls that wait their turn behind running ones are each refused every second, and are no loop.
    if (refusal.violations.length > 0 && refusal.violations.every(({ reserved }) => reserved)) return;
    episodes ??= new LRUCache({ max: MAX_GRANTS });
    const key = JSON.stringify([caller.tenant, caller.user, caller.agent]);
    const [nowMs, waitMs] = [now(), refusal.retryAfterMs ?? Infinity];
    const episode = episodes.get(key);
    if (!episode || isOver(episode, nowMs)) {
      episodes.set(key, { sinceMs: nowMs, lastMs: nowMs, waitMs, retries: 0, reported: false });
      return;
    }
    if (nowMs - episode.lastMs < episode.waitMs - SLACK_MS) episode.retries++;
    episode.lastMs = nowMs;
    episode.waitMs = waitMs;
    if (episode.reported || episode.retries < MIN_RETRIES || nowMs - episode.sinceMs < MIN_SPAN_MS) return;
    episode.reported = true;
    report(caller, { retries: episode.retries, sinceMs: episode.sinceMs, refusal });
  };
}

/** Until it is reported, an agent clears itself by sitting out one `Retry-After`, which is at least a second. */
function isOver({ lastMs, waitMs, reported }: Episode, nowMs: number): boolean {
  const restMs = nowMs - lastMs;
  return restMs >= QUIET_MS || (!reported && restMs >= Math.max(1000, waitMs) - SLACK_MS);
}
