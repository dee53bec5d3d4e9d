import type { Claim } from '../../quota/rules.ts';
import { Breaker } from './breaker.ts';
import type { Connection, ScriptReply } from './connection.ts';
import { Doubts, type Marks } from './marks.ts';
import {
  type Answer,
  encodeBatch,
  isBudget,
  keyOf,
  type Mark,
  needsMark,
  type Request,
  readBegun,
} from './protocol.ts';

/** Small enough that Redis works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_IN_FLIGHT = 1024;
/** The guess at Redis's time gains so little with each reply, unless Redis's clock has been set. */
const CLOCK_DRIFT_MS = 0.1;
const CLOCK_STEP_MS = 1000;

/** A real charge on a key of its own, so that a probe passes only where a call would. */
const PROBE: Claim = {
  limit: {
    key: 'probe',
    name: 'probe',
    unit: 'requests',
    period: { kind: 'rolling', perMs: 1000, aligned: false },
    size: 1e9,
    ceiling: 1e9,
    shadow: false,
  },
  units: 1,
  allowance: 1e9,
};

/** What all of a process's links share. */
export interface LinkContext {
  readonly connection: Connection;
  readonly prefix: string;
  /** Tells this process from all others. */
  readonly id: string;
  readonly timeoutMs: number;
  /** This process's steady clock, in milliseconds. */
  readonly clock: () => number;
  /** Whether `clock` replaces Redis's own. */
  readonly setsTime: boolean;
  /** The best guess at Redis's time less `clock()`. */
  offsetMs: number;
  readonly marks: Marks;
  onHealth(server: string, error?: Error): void;
  /** A server has been silent for a part of the timeout. */
  onSuspect(): void;
  /** Told of each write to a budget before its sender is, with the keys of those that it began, and Redis's time. */
  onBudget(request: Request, begun: readonly string[], at: number): void;
}

interface Batch {
  readonly slot: number;
  readonly requests: Request[];
  readonly resolvers: ((answer: Answer | undefined) => void)[];
  mark: Mark | undefined;
}

/**
 * The line to one server. It sends the requests of one event-loop turn as batches. From when the server stops answering
 * until a probe passes, it answers `undefined` at once.
 */
export class Link {
  readonly #context: LinkContext;
  readonly #breaker: Breaker;
  readonly #doubts: Doubts;
  /** A slot that the server had, where probes go. After a failover they reach its successor. */
  #slot: number;
  #queue: Batch[] = [];
  /** Each slot's queued batch that still has room. */
  readonly #filling = new Map<number, Batch>();
  readonly #inFlight = new Set<Batch>();
  #requestsInFlight = 0;
  #flushing = false;
  /** The server's time less `clock()`. It errs high, by the way there. */
  #offsetMs: number;
  #everAnswered = false;

  constructor(server: string, slot: number, context: LinkContext) {
    this.#slot = slot;
    this.#context = context;
    this.#offsetMs = context.offsetMs;
    this.#doubts = new Doubts(context.marks, context.clock);
    this.#breaker = new Breaker(
      {
        isWaiting: () => this.#inFlight.size > 0,
        onSuspect: context.onSuspect,
        onOpen: (error) => {
          this.#giveUp();
          context.onHealth(server, error);
        },
        retry: () => this.probe().then(() => this.#doubts.settle((request) => this.#runAlone(request))),
        reconnect: () => context.connection.reconnect(server),
        onRecovery: () => context.onHealth(server),
      },
      context.timeoutMs,
    );
  }

  get isUp(): boolean {
    return this.#breaker.isUp;
  }

  /** Whether no request is waiting for an answer. */
  get idle(): boolean {
    return this.#queue.length === 0 && this.#inFlight.size === 0;
  }

  /** `undefined` means that the server is away. It may have run the request, or may yet within the timeout. */
  ask(request: Request, slot: number): Promise<Answer | undefined> {
    if (!this.#breaker.isUp) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      let batch = this.#filling.get(slot);
      if (batch === undefined) {
        batch = { slot, requests: [], resolvers: [], mark: undefined };
        this.#filling.set(slot, batch);
        this.#queue.push(batch);
        this.#flushSoon();
      }
      batch.resolvers.push(resolve);
      if (batch.requests.push(request) < BATCH_SIZE) return;
      this.#filling.delete(slot);
      this.#flush();
    });
  }

  /** Rejects unless the server can take calls. */
  async probe(): Promise<void> {
    await this.#runAlone(this.#probeRequest());
  }

  /** Gives an idle line something to answer, so that its breaker would notice an outage. */
  poke(): void {
    if (this.idle) void this.ask(this.#probeRequest(), this.#slot);
  }

  fail(error: Error): void {
    this.#breaker.trip(error);
  }

  close(): void {
    this.#breaker.end();
    this.#giveUp();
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
    let sent = 0;
    for (; sent < this.#queue.length && this.#requestsInFlight < MAX_IN_FLIGHT; sent++) {
      void this.#send(this.#queue[sent] as Batch);
    }
    this.#queue.splice(0, sent);
  }

  async #send(batch: Batch): Promise<void> {
    const { requests, slot } = batch;
    const context = this.#context;
    if (this.#filling.get(slot) === batch) this.#filling.delete(slot);
    this.#inFlight.add(batch);
    this.#requestsInFlight += requests.length;
    this.#slot = slot;
    this.#breaker.sent();
    batch.mark = requests.some(needsMark)
      ? context.marks.take(slot, this.#keyIn(slot, `ran:${context.id}`))
      : undefined;
    const sentAt = context.clock();
    const result = await this.#run(requests, sentAt, batch.mark).catch((error: Error) => error);
    if (!this.#inFlight.has(batch)) return;
    if (result instanceof Error) {
      this.#slot = slot;
      this.fail(result);
      return;
    }

    this.#inFlight.delete(batch);
    this.#requestsInFlight -= requests.length;
    this.#breaker.answered();
    if (batch.mark) context.marks.free(batch.mark);
    // It came too late and was not run. Nobody has given up on it, so it was this process that was slow.
    if (result.length === 1) this.#queue.unshift(batch);
    else this.#answer(batch, result, sentAt);
    if (this.#queue.length > 0) this.#flushSoon();
  }

  #answer({ requests, resolvers, mark }: Batch, result: ScriptReply, sentAt: number): void {
    const [at] = result;
    if (mark !== undefined) {
      const begun = readBegun(result, requests.length);
      for (const [index, request] of requests.entries()) {
        if (needsMark(request) && request.claims.some(isBudget))
          this.#context.onBudget(request, begun.get(index) ?? [], at);
      }
    }
    const receivedAt = this.#context.clock();
    for (const [index, resolve] of resolvers.entries()) resolve({ reply: result[index + 1], at, sentAt, receivedAt });
  }

  /** Goes past the queue and the breaker. */
  async #runAlone(request: Request): Promise<unknown> {
    for (;;) {
      // One that came too late was not run, but its reply has corrected the guess at the server's time.
      const result = await this.#run([request], this.#context.clock());
      if (result.length > 1) return result[1];
    }
  }

  async #run(requests: readonly Request[], sentAt: number, mark?: Mark): Promise<ScriptReply> {
    const { connection, timeoutMs, setsTime } = this.#context;
    const estimate = Math.floor(sentAt + this.#offsetMs);
    const header = { estimate, notAfter: estimate + timeoutMs, now: setsTime ? estimate : undefined, mark };
    const keys = requests.map(({ key }) => key);
    if (mark !== undefined) keys.push(mark.key);
    const result = await connection.run(keys, encodeBatch(requests, header));
    this.#offsetMs = result[0] - sentAt;
    if (result.length > 1) this.#shareOffset();
    return result;
  }

  /** A slow request must not move the fallback's clock forward, which would expire its units early. */
  #shareOffset(): void {
    const context = this.#context;
    const isStep = !this.#everAnswered || this.#offsetMs - context.offsetMs > CLOCK_STEP_MS + context.timeoutMs;
    context.offsetMs = isStep ? this.#offsetMs : Math.min(this.#offsetMs, context.offsetMs + CLOCK_DRIFT_MS);
    this.#everAnswered = true;
  }

  #giveUp(): void {
    for (const { mark, requests } of this.#inFlight) if (mark) this.#doubts.add(mark, requests);
    for (const batch of [...this.#inFlight, ...this.#queue]) for (const resolve of batch.resolvers) resolve(undefined);
    this.#inFlight.clear();
    this.#filling.clear();
    this.#requestsInFlight = 0;
    this.#queue = [];
  }

  #probeRequest(): Request {
    return { op: 'charge', key: this.#keyIn(this.#slot, 'probe'), holder: 'probe', claims: [PROBE] };
  }

  #keyIn(slot: number, name: string): string {
    return `${keyOf(this.#context.prefix, this.#context.connection.tagOf(slot))}:${name}`;
  }
}
