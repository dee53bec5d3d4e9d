import { Breaker } from './breaker.ts';
import type { ScriptReply } from './connection.ts';
import { Doubts, type Marks } from './marks.ts';
import { type Answer, isBudget, type Mark, needsMark, type Request, readBegun } from './protocol.ts';
import { cameTooLate, Server, type ServerContext } from './server.ts';

/** Small enough that Redis works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_IN_FLIGHT = 1024;

/** What all of a process's links share. */
export interface LinkContext extends ServerContext {
  /** Tells this process from all others. */
  readonly id: string;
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
  readonly #server: Server;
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

  constructor(server: string, slot: number, context: LinkContext) {
    this.#slot = slot;
    this.#context = context;
    this.#server = new Server(context);
    this.#doubts = new Doubts(context.marks, context.clock.steady);
    this.#breaker = new Breaker(
      {
        isWaiting: () => this.#inFlight.size > 0,
        onSuspect: context.onSuspect,
        onOpen: (error) => {
          this.#giveUp();
          context.onHealth(server, error);
        },
        retry: () => this.probe().then(() => this.#doubts.settle((request) => this.#server.runAlone(request))),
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

  /** Rejects unless the server can take calls. It goes past the queue and the breaker. */
  async probe(): Promise<void> {
    await this.#server.runAlone(this.#server.probeIn(this.#slot));
  }

  /** Gives an idle line something to answer, so that its breaker would notice an outage. */
  poke(): void {
    if (this.idle) void this.ask(this.#server.probeIn(this.#slot), this.#slot);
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
      this.#send(this.#queue[sent] as Batch);
    }
    this.#queue.splice(0, sent);
  }

  #send(batch: Batch): void {
    const { requests, slot } = batch;
    const context = this.#context;
    if (this.#filling.get(slot) === batch) this.#filling.delete(slot);
    this.#inFlight.add(batch);
    this.#requestsInFlight += requests.length;
    this.#slot = slot;
    this.#breaker.sent();
    batch.mark = requests.some(needsMark)
      ? context.marks.take(slot, this.#server.keyIn(slot, `ran:${context.id}`))
      : undefined;
    const sentAt = context.clock.steady();
    this.#server.run(requests, sentAt, batch.mark).then(
      (result) => this.#receive(batch, result, sentAt),
      (error: Error) => {
        if (!this.#inFlight.has(batch)) return;
        this.#slot = slot;
        this.fail(error);
      },
    );
  }

  #receive(batch: Batch, result: ScriptReply, sentAt: number): void {
    if (!this.#inFlight.delete(batch)) return;
    this.#requestsInFlight -= batch.requests.length;
    this.#breaker.answered();
    if (batch.mark) this.#context.marks.free(batch.mark);
    // Nobody has given up on it, so it was this process that was slow.
    if (cameTooLate(result)) this.#queue.unshift(batch);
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
    const receivedAt = this.#context.clock.steady();
    for (const [index, resolve] of resolvers.entries()) resolve({ reply: result[index + 1], at, sentAt, receivedAt });
  }

  #giveUp(): void {
    for (const { mark, requests } of this.#inFlight) if (mark) this.#doubts.add(mark, requests);
    for (const batch of [...this.#inFlight, ...this.#queue]) for (const resolve of batch.resolvers) resolve(undefined);
    this.#inFlight.clear();
    this.#filling.clear();
    this.#requestsInFlight = 0;
    this.#queue = [];
  }
}
