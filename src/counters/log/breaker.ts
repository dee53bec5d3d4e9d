import { setTimeout as sleep } from 'node:timers/promises';

/** The timeout is divided into this many ticks. After `SUSPECT_TICKS` silent ones, other servers are checked too. */
const WATCH_TICKS = 10;
const SUSPECT_TICKS = 2;
/** How often a server that is away gets a health check. */
const CHECK_MS = 250;
/** A connection that has failed health checks for this long is replaced. */
const RECONNECT_MS = 1500;

/** What a breaker guards. */
interface Circuit {
  /** Whether a request is waiting for its answer. */
  isWaiting(): boolean;
  /** The server has been silent for a fifth of the timeout. */
  onSuspect(): void;
  onOpen(error: Error): void;
  /** Rejects unless calls can be sent again. */
  checkHealth(): Promise<void>;
  reconnect(): void;
  onRecovery(): void;
}

/** A circuit breaker. It tells an outage from a slow moment, and checks the server until it is back. */
export class Breaker {
  #state: 'up' | 'down' | 'ended' = 'up';
  readonly #circuit: Circuit;
  readonly #timeoutMs: number;
  #watch: NodeJS.Timeout | undefined;
  #silentTicks = 0;

  constructor(circuit: Circuit, timeoutMs: number) {
    this.#circuit = circuit;
    this.#timeoutMs = timeoutMs;
  }

  get isUp(): boolean {
    return this.#state === 'up';
  }

  sent(): void {
    this.#watch ??= setInterval(() => this.#tick(), this.#timeoutMs / WATCH_TICKS);
  }

  answered(): void {
    this.#silentTicks = 0;
  }

  trip(error: Error): void {
    if (this.#state !== 'up') return;
    this.#state = 'down';
    this.#stopWatching();
    this.#circuit.onOpen(error);
    void this.#recover();
  }

  end(): void {
    this.#state = 'ended';
    this.#stopWatching();
  }

  /**
   * Silence is counted in ticks, not in time. While this process is too busy to read replies, its timer does not tick
   * either, so load alone never looks like an outage.
   */
  #tick(): void {
    if (!this.#circuit.isWaiting()) this.#stopWatching();
    else if (++this.#silentTicks > WATCH_TICKS) this.trip(new Error(`no answer within ${this.#timeoutMs} ms`));
    else if (this.#silentTicks === SUSPECT_TICKS) this.#circuit.onSuspect();
  }

  #stopWatching(): void {
    clearInterval(this.#watch);
    this.#watch = undefined;
    this.#silentTicks = 0;
  }

  async #recover(): Promise<void> {
    const pause = (ms: number): Promise<false> => sleep(ms, false, { ref: false });
    // A distant server needs as long for a health check as it is given for a call.
    const patienceMs = Math.max(RECONNECT_MS, 2 * this.#timeoutMs);
    for (let failingSince = performance.now(); this.#state === 'down'; ) {
      const attempt = this.#circuit.checkHealth().then(
        () => true,
        () => false,
      );
      const [passed] = await Promise.all([Promise.race([attempt, pause(patienceMs)]), pause(CHECK_MS)]);
      if (this.#state !== 'down') return;
      if (passed) {
        this.#state = 'up';
        this.#circuit.onRecovery();
      } else if (performance.now() - failingSince >= RECONNECT_MS) {
        this.#circuit.reconnect();
        failingSince = performance.now();
      }
    }
  }
}
