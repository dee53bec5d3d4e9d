import { redactUrl } from '../../common/redact.ts';
import { Timer } from '../../common/time.ts';
import { DAY_MS, HOUR_MS } from '../../model/period.ts';
import { type Delivery, type EventStore, RETRY_FOR_MS } from '../../settings/events/store.ts';
import type { WebhookAttempt } from '../events/types.ts';
import { type Failure, post, TIMEOUT_MS } from './request.ts';
import type { WebhookOptions } from './schema.ts';

const POLL_MS = 1000;
const MAX_IN_FLIGHT = 4;
/** If a process dies while it sends, another takes the delivery over after this long. */
const LEASE_MS = 4 * TIMEOUT_MS;
/** The waits after the first failures. Later ones are an hour. */
const BACKOFF_MS = [5000, 30_000, 120_000, 600_000, 1_800_000];
const MAX_BACKLOG = 50_000;
const TRIM_EVERY_MS = 60_000;
const GONE = 410;
/** With these statuses, `Retry-After` is about the receiver as a whole. */
const OVERLOADED = [429, 502, 503, 504];
const MAX_RETRY_AFTER_MS = DAY_MS / 2;
/** A flush stops waiting for further deliveries after this long. */
const FLUSH_MS = 5000;

export interface SenderParts {
  readonly store: EventStore;
  readonly now: () => number;
  readonly report: (attempt: WebhookAttempt) => void;
}

/** Sends the stored deliveries of one webhook. Each webhook has its own sender, so a dead receiver delays no other. */
export class Sender {
  #webhook: WebhookOptions;
  readonly #parts: SenderParts;
  readonly #timer = new Timer();
  readonly #inFlight = new Map<AbortController, Promise<void>>();
  #polling: Promise<void> | undefined;
  #mustPollAgain = false;
  #polledAt = -Infinity;
  #trimmedAt = -Infinity;
  /** Nothing is sent before then. */
  #resumesAt = -Infinity;
  #isClosing = false;
  #isStopped = false;

  constructor(webhook: WebhookOptions, parts: SenderParts) {
    this.#webhook = webhook;
    this.#parts = parts;
  }

  get webhook(): WebhookOptions {
    return this.#webhook;
  }

  /** Takes new secrets or events, and resumes sending if the receiver had asked for a stop. */
  configure(webhook: WebhookOptions): void {
    this.#webhook = webhook;
    this.#resumesAt = -Infinity;
  }

  /** Starts the deliveries that are due, as far as there is room. */
  poll(): void {
    this.#mustPollAgain = this.#polling !== undefined;
    if (this.#polling !== undefined || this.#isStopped) return;
    this.#polling = this.#startDue()
      // The deliveries stay in the store, which reports its own failures.
      .catch(() => {})
      .then(() => {
        this.#polling = undefined;
        if (this.#mustPollAgain) this.poll();
        else this.#pollLater();
      });
  }

  /** Polls if the timer has not, as in a frozen process. Resolves once nothing is being sent, or after `FLUSH_MS`. */
  async flush(): Promise<void> {
    if (Math.abs(this.#parts.now() - this.#polledAt) >= POLL_MS) this.poll();
    await this.#idle(performance.now() + FLUSH_MS);
  }

  /** Sends what is due for `graceMs` at most. What is cut off is due again at once, for any process. */
  async close(graceMs: number): Promise<void> {
    const stop = (): void => {
      this.#isStopped = true;
      for (const controller of this.#inFlight.keys()) controller.abort();
    };
    this.#isClosing = true;
    this.#timer.clear();
    // Fake timers do not hold this up.
    AbortSignal.timeout(graceMs).addEventListener('abort', stop);
    if (graceMs === 0) stop();
    await this.#idle(Infinity);
    stop();
  }

  #pollLater(): void {
    if (this.#isClosing || this.#timer.isSet || this.#parts.store.isEmpty?.(this.#webhook.url)) return;
    this.#timer.set(POLL_MS, () => this.poll());
  }

  async #idle(deadline: number): Promise<void> {
    while ((this.#polling || this.#inFlight.size > 0) && performance.now() < deadline)
      await Promise.all([this.#polling, ...this.#inFlight.values()]);
  }

  async #startDue(): Promise<void> {
    const { store, now, report } = this.#parts;
    const { url } = this.#webhook;
    this.#polledAt = now();
    const room = now() < this.#resumesAt ? 0 : MAX_IN_FLIGHT - this.#inFlight.size;
    for (const delivery of room > 0 ? await store.lease(url, room, now() + LEASE_MS, now()) : []) this.#start(delivery);
    if (Math.abs(now() - this.#trimmedAt) < TRIM_EVERY_MS) return;
    this.#trimmedAt = now();
    const count = await store.trim(url, MAX_BACKLOG);
    const reason = `more than ${MAX_BACKLOG} deliveries were waiting`;
    if (count > 0) report({ url: redactUrl(url), outcome: 'dropped', count, reason });
  }

  #start(delivery: Delivery): void {
    const controller = new AbortController();
    if (this.#isStopped) controller.abort();
    const sending = this.#send(delivery, controller)
      // If the outcome cannot be stored, the lease runs out and the delivery is sent again.
      .catch(() => false)
      .then((isDelivered) => {
        this.#inFlight.delete(controller);
        // After a failure the next deliveries wait for the timer, which spares a receiver that is struggling.
        if (isDelivered) this.poll();
      });
    this.#inFlight.set(controller, sending);
  }

  async #send(delivery: Delivery, controller: AbortController): Promise<boolean> {
    const { store, now, report } = this.#parts;
    const failure = await post(delivery, this.#webhook.secret, now(), controller);
    if (failure && this.#isStopped) {
      await store.postpone(delivery, now());
      return false;
    }
    if (failure) this.#resumesAt = Math.max(this.#resumesAt, now() + pauseAfter(failure));
    const retryAt = failure && retryTimeOf(delivery, failure, now());
    await (retryAt === undefined ? store.remove(delivery) : store.postpone(delivery, retryAt));
    const outcome = failure === undefined ? 'delivered' : retryAt === undefined ? 'dropped' : 'failed';
    report({ url: redactUrl(delivery.url), outcome, count: 1, id: delivery.id, reason: failure && reasonOf(failure) });
    return failure === undefined;
  }
}

/** For how long the receiver wants no deliveries at all. */
function pauseAfter({ status = 0, retryAfterMs = 0 }: Failure): number {
  if (status === GONE) return Infinity;
  return OVERLOADED.includes(status) ? Math.min(retryAfterMs, MAX_RETRY_AFTER_MS) : 0;
}

function reasonOf({ status, reason }: Failure): string {
  return status === GONE ? `${reason}, so this process sends it no more until a reload or restart` : reason;
}

/** Nothing if the delivery is given up. Up to a fifth is added to a wait, so that retries do not all come together. */
function retryTimeOf({ attempts, createdAt }: Delivery, failure: Failure, now: number): number | undefined {
  if (failure.status === GONE || now >= createdAt + RETRY_FOR_MS) return undefined;
  const waitMs = Math.max(BACKOFF_MS[attempts - 1] ?? HOUR_MS, Math.min(failure.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS));
  return now + Math.round(waitMs * (1 + Math.random() / 5));
}
