import type { EventEmitter } from 'node:events';
import type { Counters } from '../../counters/counters.ts';
import type { Refused } from '../../model/decision.ts';
import { DAY_MS } from '../../model/period.ts';
import { type AgentCaller, type Caller, canonicalUser, nameOf } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { parseOrThrow, section } from '../../policy/faults.ts';
import { idSchema } from '../../policy/values.ts';
import type { Settings } from '../../users/settings.ts';
import { Webhooks } from '../webhooks/webhooks.ts';
import type { Policies } from './budgets.ts';
import { grantKey } from './loop-detector.ts';
import { Loops } from './loops.ts';
import { DEFAULT_THRESHOLDS } from './options.ts';
import { Publisher } from './publisher.ts';
import { Thresholds } from './thresholds.ts';
import type { ActiveLoop, EventOptions, LoopFilter, NotifierEvents, WebhookAttempt } from './types.ts';
import { UsageEvents } from './usage.ts';

/** An agent that is still waiting after this long is reported again. */
const APPROVAL_MS = 30 * DAY_MS;

const filterSchema = section({ tenant: idSchema.optional(), user: idSchema.optional() });

export interface NotifierParts {
  readonly emitter: Pick<EventEmitter<NotifierEvents>, 'emit' | 'listenerCount'>;
  readonly counters: Counters;
  readonly settings: Settings;
  readonly now: () => number;
  policies(): Policies;
}

/** Turns calls into events for listeners and webhooks. No call ever waits for it. */
export class Notifier {
  readonly thresholds: Thresholds;
  readonly usage: UsageEvents;
  readonly #parts: NotifierParts;
  readonly #webhooks: Webhooks;
  readonly #publisher: Publisher;
  readonly #loops: Loops;

  constructor(parts: NotifierParts) {
    const { emitter, counters, settings, now, policies } = parts;
    this.#parts = parts;
    const webhooks = new Webhooks({ store: settings.store.events, now, report: (attempt) => this.#onAttempt(attempt) });
    const publisher = new Publisher({
      writer: settings.writer,
      webhooks,
      hasListener: (type) => emitter.listenerCount(type) > 0,
    });
    this.#webhooks = webhooks;
    this.#publisher = publisher;
    this.usage = new UsageEvents(emitter, now);
    this.thresholds = new Thresholds({
      counters,
      publisher,
      policies,
      emit: (event) => emitter.emit('threshold', event),
    });
    this.#loops = new Loops({ settings, publisher, now, emit: (caller, loop) => emitter.emit('loop', caller, loop) });
  }

  /** The options must have been checked. */
  configure({ thresholds = DEFAULT_THRESHOLDS, webhooks = [] }: EventOptions): void {
    this.thresholds.percents = thresholds.toSorted((a, b) => a - b);
    this.#webhooks.set(webhooks);
  }

  onRefusal(caller: Caller, refusal: Refused): void {
    if (caller.agent === undefined) return;
    this.#loops.onRefusal(caller, refusal);
    // With another scope, the user has had too many new agents, and this one is not listed for approval.
    if (refusal.reason === 'pending' && refusal.scope === 'grant') this.onPending(caller);
  }

  async loops(filter: LoopFilter = {}): Promise<ActiveLoop[]> {
    return this.#loops.list(parseOrThrow(filterSchema, filter, 'loops', 'invalid-options'));
  }

  /** For a process about to be frozen, after the settings' flush: stores and sends the events that it led to. */
  async flush(): Promise<void> {
    await this.#loops.checked();
    if (this.#publisher.isQueued) await this.#parts.settings.flush();
    await this.#webhooks.flush();
  }

  /** Drops what this process keeps of erased users. */
  erase(erasure: Erasure): void {
    this.#loops.erase(erasure);
    this.#publisher.erase(erasure);
  }

  /** Stores the events that wait, and sends webhooks for a moment more. What fails is noticed again by a later call. */
  async close(): Promise<void> {
    this.#loops.close();
    this.usage.close();
    await this.#parts.settings.flush().catch(() => {});
    await this.#webhooks.close();
  }

  /** Asks for the approval of a listed agent, unless that has been done lately. */
  onPending(caller: AgentCaller): void {
    if (!this.#publisher.wants('approval')) return;
    const [key, now] = [`approval ${grantKey(caller)}`, this.#parts.now()];
    if (this.#publisher.knows(key, now)) return;
    const { user, tenant } = canonicalUser(caller);
    const approval = { user, tenant, agent: caller.agent, agentName: nameOf(caller) };
    this.#publisher.publish({
      type: 'approval',
      key,
      account: { user, tenant },
      expiresAt: now + APPROVAL_MS,
      data: approval,
      emit: () => this.#parts.emitter.emit('approval', approval),
    });
  }

  /** A listener that throws must not stop the sender. With no listener, a dropped delivery gives a process warning. */
  #onAttempt(attempt: WebhookAttempt): void {
    queueMicrotask(() => {
      if (this.#parts.emitter.emit('webhook', attempt) || attempt.outcome !== 'dropped') return;
      process.emitWarning(`grantquota gave up ${attempt.count} of its deliveries to ${attempt.url}: ${attempt.reason}`);
    });
  }
}
