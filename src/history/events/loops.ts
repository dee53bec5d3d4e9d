import { randomUUID } from 'node:crypto';
import { Timer } from '../../common/time.ts';
import type { Refused } from '../../model/decision.ts';
import type { AgentCaller } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import { LOOP_REST_MS, type Retries } from '../../settings/events/store.ts';
import type { Batch } from '../../settings/store.ts';
import type { Settings } from '../../users/settings.ts';
import type { Unwritten } from '../../users/writer.ts';
import { isLoop, LoopDetector, MAX_GRANTS, type Streak } from './loop-detector.ts';
import type { Publisher } from './publisher.ts';
import type { ActiveLoop, Loop, LoopFilter } from './types.ts';

const SAVE_EVERY_MS = 1000;
/** A burst of refused calls is over within this time, and so is never stored. */
const BURST_MS = 1000;
/** A loop is over after three of its usual gaps with no retry, but no sooner than this. */
const LEAST_REST_MS = 10_000;
/** The retries of any further grants wait for the next batch. */
const RETRIES_PER_BATCH = 200;

export interface LoopParts {
  readonly settings: Settings;
  readonly now: () => number;
  readonly publisher: Publisher;
  emit(caller: AgentCaller, loop: Loop): void;
}

/**
 * Finds loops across processes. Each stores the retries that it has seen once a second, and a loop is their sum, so it
 * is found even if a load balancer spreads it thin.
 */
export class Loops implements Unwritten {
  isQueued = false;
  readonly #parts: LoopParts;
  readonly #process = randomUUID();
  readonly #detector = new LoopDetector();
  readonly #unsaved = new Set<Streak>();
  /** The streaks in the batch that is being written. */
  #saving: readonly Streak[] = [];
  #checking: Promise<void> | undefined;
  readonly #timer = new Timer();
  #queuedAt = -Infinity;

  constructor(parts: LoopParts) {
    this.#parts = parts;
  }

  onRefusal(caller: AgentCaller, refusal: Refused): void {
    const streak = this.#detector.count(caller, refusal, this.#parts.now());
    if (streak === undefined || !isWorthSaving(streak)) return;
    if (!streak.isReported && isLoop(streak)) this.#report(streak, streak);
    if (this.#unsaved.size < MAX_GRANTS) this.#unsaved.add(streak);
    // A process that is frozen between calls cannot rely on the timer.
    if (Math.abs(this.#parts.now() - this.#queuedAt) >= SAVE_EVERY_MS) this.#queue();
    else this.#queueLater();
  }

  async list({ tenant, user }: LoopFilter): Promise<ActiveLoop[]> {
    const { settings, now } = this.#parts;
    this.#queue();
    const filter = { tenant, user: user === undefined ? undefined : canonicalUserId(user) };
    const retries = await settings.readHistory(({ events }) => events.findRetries(filter, now()), [this]);
    return [...loopsOf(retries).values()].sort((a, b) => b.retries - a.retries);
  }

  erase(erasure: Erasure): void {
    this.#detector.erase(erasure);
  }

  /** Resolves once the last batch's retries have been added up with those of other processes. It never rejects. */
  async checked(): Promise<void> {
    await this.#checking;
  }

  close(): void {
    this.#queue();
  }

  takeChanges(batch: Batch): void {
    const taken = [...this.#unsaved].slice(0, RETRIES_PER_BATCH);
    for (const streak of taken) this.#unsaved.delete(streak);
    this.#saving = taken.filter((streak) => isWorthSaving(streak) && this.#detector.has(streak));
    batch.retries.push(...this.#saving.map((streak) => retriesOf(streak, this.#process)));
  }

  onWritten(): void {
    const unreported = this.#saving.filter(({ isReported }) => !isReported);
    this.#saving = [];
    if (this.#unsaved.size >= RETRIES_PER_BATCH) this.#queue();
    else if (this.#unsaved.size > 0) this.#queueLater();
    // If this fails, the next save tries again.
    if (unreported.length > 0 && this.#parts.publisher.wants('loop'))
      this.#checking = this.#check(unreported).catch(() => {});
  }

  #queueLater(): void {
    if (!this.#timer.isSet) this.#timer.set(SAVE_EVERY_MS, () => this.#queue());
  }

  #queue(): void {
    this.#timer.clear();
    if (this.#unsaved.size === 0) return;
    this.#queuedAt = this.#parts.now();
    this.#parts.settings.writer.addSoon(this);
  }

  /** Reports the streaks that are loops once other processes' retries are added. */
  async #check(streaks: readonly Streak[]): Promise<void> {
    const { settings, now } = this.#parts;
    const loops = loopsOf(await settings.store.events.findRetries({ keys: streaks.map(eventKeyOf) }, now()));
    for (const streak of streaks) {
      const loop = loops.get(eventKeyOf(streak));
      if (loop && !streak.isReported && this.#detector.has(streak)) this.#report(streak, loop);
    }
  }

  #report(streak: Streak, { retries, sinceMs }: Pick<Loop, 'retries' | 'sinceMs'>): void {
    const { publisher } = this.#parts;
    if (!publisher.wants('loop')) return;
    const { caller, refusal: latest } = streak;
    const { key, user, tenant, agent, refusal, lastMs } = retriesOf(streak, this.#process);
    streak.isReported = publisher.publish({
      type: 'loop',
      key,
      account: { user, tenant },
      expiresAt: lastMs + LOOP_REST_MS,
      data: { user, tenant, agent, retries, sinceMs, refusal },
      emit: () => this.#parts.emit(caller, { retries, sinceMs, refusal: latest }),
    });
  }
}

function isWorthSaving({ retries, sinceMs, lastMs }: Streak): boolean {
  return retries > 0 && lastMs - sinceMs >= BURST_MS;
}

const eventKeyOf = ({ key }: Streak): string => `loop ${key}`;

function retriesOf(streak: Streak, process: string): Retries {
  const { caller, refusal, retries, sinceMs, lastMs } = streak;
  const restMs = Math.min(LOOP_REST_MS, Math.max(LEAST_REST_MS, (3 * (lastMs - sinceMs)) / retries));
  return {
    key: eventKeyOf(streak),
    process,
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
  for (const { key, expiresAt: _, process: __, ...part } of all.toSorted((a, b) => a.lastMs - b.lastMs)) {
    const { retries = 0, sinceMs = Infinity } = sums.get(key) ?? {};
    sums.set(key, { ...part, retries: retries + part.retries, sinceMs: Math.min(sinceMs, part.sinceMs) });
  }
  return new Map([...sums].filter(([, sum]) => isLoop(sum)));
}
