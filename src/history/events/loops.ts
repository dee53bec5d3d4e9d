import { randomUUID } from 'node:crypto';
import { WriteBuffer } from '../../common/write-buffer.ts';
import type { Refused } from '../../model/decision.ts';
import type { AgentCaller } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import type { EventStore, Retries } from '../../settings/events/store.ts';
import { USERS_PER_WRITE } from '../../settings/store.ts';
import { isLoop, LoopDetector, QUIET_MS, type Streak } from './loop-detector.ts';
import type { Publisher } from './publisher.ts';
import type { ActiveLoop, Loop, LoopFilter } from './types.ts';

const SAVE_EVERY_MS = 1000;
/** A burst of refused calls is over within this time, and so is never stored. */
const BURST_MS = 1000;
/** A loop is over after three of its usual gaps with no retry, but no sooner than this. */
const LEAST_REST_MS = 10_000;
const MAX_UNSAVED = 10_000;
const BATCHES_BEFORE_LISTING = 5;

export interface LoopParts {
  readonly store: EventStore;
  readonly now: () => number;
  readonly publisher: Publisher;
  emit(caller: AgentCaller, loop: Loop): void;
}

/**
 * Finds loops across processes. Each stores the retries that it has seen once a second, and a loop is their sum, so it
 * is found even if a load balancer spreads it thin.
 */
export class Loops {
  readonly #parts: LoopParts;
  readonly #process = randomUUID();
  readonly #detector = new LoopDetector();
  readonly #unsaved = new WriteBuffer<Streak>({
    delayMs: SAVE_EVERY_MS,
    batchSize: USERS_PER_WRITE,
    capacity: MAX_UNSAVED,
    write: (streaks) => this.#write(streaks.filter(isWorthSaving)),
  });
  #flushedAt = -Infinity;

  constructor(parts: LoopParts) {
    this.#parts = parts;
  }

  onRefusal(caller: AgentCaller, refusal: Refused): void {
    const streak = this.#detector.count(caller, refusal, this.#parts.now());
    if (streak === undefined || !isWorthSaving(streak)) return;
    if (!streak.isReported && isLoop(streak)) this.#report(streak, streak);
    this.#unsaved.set(streak.key, streak);
  }

  async list({ tenant, user }: LoopFilter): Promise<ActiveLoop[]> {
    // A long backlog is left to the timer, so that the list stays quick.
    if (this.#unsaved.size <= BATCHES_BEFORE_LISTING * USERS_PER_WRITE) await this.#unsaved.flush();
    const filter = { tenant, user: user === undefined ? undefined : canonicalUserId(user) };
    const loops = loopsOf(await this.#parts.store.findRetries(filter, this.#parts.now()));
    return [...loops.values()].sort((a, b) => b.retries - a.retries);
  }

  /** For a process that is frozen between calls. It saves once a second at most, and never rejects. */
  async flush(): Promise<void> {
    const now = this.#parts.now();
    if (this.#unsaved.size === 0 || Math.abs(now - this.#flushedAt) < SAVE_EVERY_MS) return;
    this.#flushedAt = now;
    await this.#unsaved.flush().catch(() => {});
  }

  /** Resolves once no write under way can bring the erased users back. */
  erase(erasure: Erasure): Promise<void> {
    this.#detector.erase(erasure);
    return this.#unsaved.drop((streak) => erasure(retriesOf(streak)));
  }

  /** What cannot be saved would have expired within a minute anyway. */
  close(): Promise<void> {
    return this.#unsaved.close().catch(() => {});
  }

  async #write(streaks: readonly Streak[]): Promise<void> {
    if (streaks.length === 0) return;
    const { store, publisher, now } = this.#parts;
    const lastMs = Math.min(...streaks.map((streak) => streak.lastMs));
    await store.saveRetries(this.#process, streaks.map(retriesOf), lastMs + QUIET_MS, now());

    const unreported = streaks.filter(({ isReported }) => !isReported);
    if (unreported.length === 0 || !publisher.wants('loop')) return;
    const loops = loopsOf(await store.findRetries({ keys: unreported.map(eventKeyOf) }, now()));
    for (const streak of unreported) {
      const loop = loops.get(eventKeyOf(streak));
      if (loop && !streak.isReported && this.#detector.has(streak)) this.#report(streak, loop);
    }
  }

  #report(streak: Streak, { retries, sinceMs }: Pick<Loop, 'retries' | 'sinceMs'>): void {
    const { publisher } = this.#parts;
    if (!publisher.wants('loop')) return;
    const { caller, refusal: latest } = streak;
    const { key, user, tenant, agent, refusal, lastMs } = retriesOf(streak);
    streak.isReported = publisher.publish({
      type: 'loop',
      key,
      account: { user, tenant },
      expiresAt: lastMs + QUIET_MS,
      data: { user, tenant, agent, retries, sinceMs, refusal },
      emit: () => this.#parts.emit(caller, { retries, sinceMs, refusal: latest }),
    });
  }
}

function isWorthSaving({ retries, sinceMs, lastMs }: Streak): boolean {
  return retries > 0 && lastMs - sinceMs >= BURST_MS;
}

const eventKeyOf = ({ key }: Streak): string => `loop ${key}`;

function retriesOf(streak: Streak): Retries {
  const { caller, refusal, retries, sinceMs, lastMs } = streak;
  const restMs = Math.min(QUIET_MS, Math.max(LEAST_REST_MS, (3 * (lastMs - sinceMs)) / retries));
  return {
    key: eventKeyOf(streak),
    user: canonicalUserId(caller.user),
    tenant: caller.tenant,
    agent: caller.agent,
    retries,
    sinceMs,
    lastMs,
    expiresAt: lastMs + restMs,
    refusal: { reason: refusal.reason, scope: refusal.scope, limit: refusal.violations[0]?.limit.name },
  };
}

/** Adds up the processes' retries for each grant, and keeps the sums that make a loop. */
function loopsOf(all: readonly Retries[]): Map<string, ActiveLoop> {
  const sums = new Map<string, ActiveLoop>();
  for (const { key, expiresAt: _, ...part } of all.toSorted((a, b) => a.lastMs - b.lastMs)) {
    const { retries = 0, sinceMs = Infinity } = sums.get(key) ?? {};
    sums.set(key, { ...part, retries: retries + part.retries, sinceMs: Math.min(sinceMs, part.sinceMs) });
  }
  return new Map([...sums].filter(([, sum]) => isLoop(sum)));
}
