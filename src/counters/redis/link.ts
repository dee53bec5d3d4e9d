import { setTimeout as sleep } from 'node:timers/promises';
import type { QuotaError } from '../../errors.ts';
import type { Claim } from '../../quota/rules.ts';
import { type Connection, misconfiguration } from './connection.ts';
import { type Answer, encodeBatch, type Request } from './protocol.ts';

/** Small enough that Redis works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_IN_FLIGHT = 1024;
const WATCH_TICKS = 8;
const CONNECT_MS = 2000;
const PROBE_MS = 250;

/** A real charge on a key of its own, so that a probe passes only where a call would. */
const PROBE: Claim = {
  limit: {
    key: 'probe',
    name: 'probe',
    unit: 'requests',
    period: { kind: 'rolling', perMs: 1000 },
    size: 1e9,
    ceiling: 1e9,
    shadow: false,
  },
  units: 1,
  allowance: 1e9,
};

export interface LinkOptions {
  readonly probeKey: string;
  readonly timeoutMs: number;
  readonly now: (() => number) | undefined;
}

interface Batch {
  readonly requests: Request[];
  readonly resolvers: ((answer: Answer | undefined) => void)[];
}

/**
 * The line to one Redis. It sends the requests of one event-loop turn as batches, and notices when Redis stops
 * answering. From then until a probe passes, it answers `undefined` at once.
 */
export class Link {
  /** Resolves when the first connection has been made or has failed. */
  readonly started: Promise<void>;
  /** Set while Redis has never let this process in, for a reason that waiting will not cure. */
  fault: QuotaError | undefined;
  /** This process's steady clock, in milliseconds. */
  readonly clock: () => number;

  readonly #connection: Connection;
  readonly #options: LinkOptions;
  #state: 'connecting' | 'up' | 'down' | 'closed' = 'connecting';
  #queue: Batch[] = [];
  readonly #inFlight = new Set<Batch>();
  #requestsInFlight = 0;
  #flushing = false;
  /** Redis's time less `clock()`. It errs high, by the way there. */
  #offsetMs: number;
  #watch: NodeJS.Timeout | undefined;
  #silentTicks = 0;

  constructor(connection: Connection, options: LinkOptions) {
    this.#connection = connection;
    this.#options = options;
    this.clock = options.now ?? (() => performance.now());
    this.#offsetMs = options.now ? 0 : Date.now() - this.clock();
    this.started = this.#start();
  }

  /** The best guess at Redis's time. */
  now(): number {
    return Math.floor(this.clock() + this.#offsetMs);
  }

  /** `undefined` means that Redis is away. It may have run the request, but will not run it later. */
  ask(request: Request): Promise<Answer | undefined> {
    if (this.#state === 'down' || this.#state === 'closed') return Promise.resolve(undefined);
    return new Promise((resolve) => {
      let batch = this.#queue.at(-1);
      if (batch === undefined || batch.requests.length === BATCH_SIZE) {
        batch = { requests: [], resolvers: [] };
        this.#queue.push(batch);
      }
      batch.resolvers.push(resolve);
      if (batch.requests.push(request) === BATCH_SIZE) this.#flush();
      else this.#flushSoon();
    });
  }

  /** Whether no request is waiting for an answer. */
  get idle(): boolean {
    return this.#queue.length === 0 && this.#inFlight.size === 0;
  }

  close(): void {
    this.#giveUp('closed');
    this.#connection.close();
  }

  #flushSoon(): void {
    if (this.#flushing) return;
    this.#flushing = true;
    setImmediate(() => {
      this.#flushing = false;
      this.#flush();
    });
  }

  #flush(): void {
    while (this.#state === 'up' && this.#requestsInFlight < MAX_IN_FLIGHT) {
      const batch = this.#queue.shift();
      if (batch === undefined) return;
      void this.#send(batch);
    }
  }

  async #send(batch: Batch): Promise<void> {
    this.#inFlight.add(batch);
    this.#requestsInFlight += batch.requests.length;
    this.#watch ??= setInterval(() => this.#tick(), this.#options.timeoutMs / WATCH_TICKS);
    const sentAt = this.clock();
    const result = await this.#run(batch.requests, sentAt).catch(() => undefined);
    if (!this.#inFlight.has(batch)) return;
    if (result === undefined) {
      this.#fail();
      return;
    }

    this.#inFlight.delete(batch);
    this.#requestsInFlight -= batch.requests.length;
    this.#silentTicks = 0;
    const [at] = result;
    const receivedAt = this.clock();
    if (result.length === 1) this.#queue.unshift(batch);
    else
      for (const [i, resolve] of batch.resolvers.entries()) resolve({ reply: result[i + 1], at, sentAt, receivedAt });
    if (this.#queue.length > 0) this.#flushSoon();
  }

  async #run(requests: readonly Request[], sentAt: number): Promise<[number, ...unknown[]]> {
    const estimate = Math.floor(sentAt + this.#offsetMs);
    const times = { estimate, notAfter: estimate + this.#options.timeoutMs, now: this.#options.now && estimate };
    const keys = requests.map(({ key }) => key);
    const result = await this.#connection.run(keys, encodeBatch(requests, times));
    this.#offsetMs = result[0] - sentAt;
    return result;
  }

  /**
   * Silence is counted in ticks, not in time. While this process is too busy to read replies, its timer does not tick
   * either, so load alone never looks like an outage.
   */
  #tick(): void {
    if (this.#inFlight.size === 0) this.#stopWatching();
    else if (++this.#silentTicks > WATCH_TICKS) this.#fail();
  }

  #stopWatching(): void {
    clearInterval(this.#watch);
    this.#watch = undefined;
    this.#silentTicks = 0;
  }

  #fail(): void {
    this.#giveUp('down');
    void this.#recover();
  }

  #giveUp(state: 'down' | 'closed'): void {
    this.#state = state;
    for (const batch of [...this.#inFlight, ...this.#queue]) for (const resolve of batch.resolvers) resolve(undefined);
    this.#inFlight.clear();
    this.#requestsInFlight = 0;
    this.#queue = [];
    this.#stopWatching();
  }

  /** Calls wait for the first connection, so that a process that has just started does not decide alone. */
  async #start(): Promise<void> {
    const signal = AbortSignal.timeout(CONNECT_MS);
    try {
      await this.#connection.opened(signal);
      await Promise.race([this.#probe(), sleep(CONNECT_MS, undefined, { ref: false })]);
    } catch (error) {
      this.fault = misconfiguration(error);
    }
    if (this.#state === 'connecting') this.#fail();
  }

  async #recover(): Promise<void> {
    while (this.#state === 'down') {
      const pause = sleep(PROBE_MS, undefined, { ref: false });
      await Promise.all([pause, this.#probe().catch(() => {})]);
    }
  }

  async #probe(): Promise<void> {
    const request: Request = { op: 'charge', key: this.#options.probeKey, holder: 'probe', claims: [PROBE] };
    // A probe that came too late was not run, but its reply has corrected the guess at Redis's time.
    while ((await this.#run([request], this.clock())).length === 1);
    if (this.#state === 'closed') return;
    this.#state = 'up';
    this.fault = undefined;
    this.#flush();
  }
}
