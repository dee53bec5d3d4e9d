import { setTimeout as sleep } from 'node:timers/promises';
import type { Claim } from '../../quota/rules.ts';
import type { Connection, ScriptReply } from './connection.ts';
import { type Answer, encodeBatch, keyOf, MARK_MS, type Request, readBegun, writesBudget } from './protocol.ts';

/** Small enough that Redis works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_IN_FLIGHT = 1024;
const WATCH_TICKS = 8;
const PROBE_MS = 250;
/** A connection that has failed probes for this long is replaced. */
const RECONNECT_MS = 1500;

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
  /** The latest of the links' offsets. */
  offsetMs: number;
  /** Counts the batches that leave a mark. */
  marks: number;
  onHealth(server: string, error?: Error): void;
  /** Told of each write to a budget before its sender is, with the keys of the limits that it began. */
  onBudget(request: Request, begun: readonly string[]): void;
}

interface Batch {
  readonly slot: number;
  readonly requests: Request[];
  readonly resolvers: ((answer: Answer | undefined) => void)[];
  mark: number | undefined;
}

/** A batch that was sent but never answered. */
interface Doubt {
  readonly slot: number;
  readonly mark: number;
  readonly since: number;
  readonly resolve: (ran: boolean) => void;
}

/**
 * The line to one server. It sends the requests of one event-loop turn as batches, and is its own circuit breaker:
 * from when the server stops answering until a probe passes, it answers `undefined` at once.
 */
export class Link {
  readonly #server: string;
  readonly #context: LinkContext;
  #state: 'up' | 'down' | 'closed' = 'up';
  /** A slot that the server had, where probes go. After a failover they reach its successor. */
  #slot: number;
  #queue: Batch[] = [];
  /** Each slot's queued batch that still has room. */
  readonly #filling = new Map<number, Batch>();
  readonly #inFlight = new Set<Batch>();
  #requestsInFlight = 0;
  #doubts: Doubt[] = [];
  #flushing = false;
  /** The server's time less `clock()`. It errs high, by the way there. */
  #offsetMs: number;
  #watch: NodeJS.Timeout | undefined;
  #silentTicks = 0;

  constructor(server: string, slot: number, context: LinkContext) {
    this.#server = server;
    this.#slot = slot;
    this.#context = context;
    this.#offsetMs = context.offsetMs;
  }

  /** Whether no request is waiting for an answer. */
  get idle(): boolean {
    return this.#queue.length === 0 && this.#inFlight.size === 0;
  }

  /** `undefined` means that the server is away. It may have run the request, but will not run it later. */
  ask(request: Request, slot: number): Promise<Answer | undefined> {
    if (this.#state !== 'up') return Promise.resolve(undefined);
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
    const request: Request = { op: 'charge', key: this.#keyIn(this.#slot, 'probe'), holder: 'probe', claims: [PROBE] };
    // One that came too late was not run, but its reply has corrected the guess at the server's time.
    while ((await this.#run([request], this.#context.clock())).length === 1);
  }

  /** Opens the breaker. */
  fail(error: Error): void {
    if (this.#state !== 'up') return;
    this.#giveUp('down');
    this.#context.onHealth(this.#server, error);
    void this.#recover();
  }

  close(): void {
    this.#giveUp('closed');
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
    this.#watch ??= setInterval(() => this.#tick(), context.timeoutMs / WATCH_TICKS);
    batch.mark = requests.some(writesBudget) ? ++context.marks : undefined;
    const sentAt = context.clock();
    const result = await this.#run(requests, sentAt, batch).catch((error: Error) => error);
    if (!this.#inFlight.has(batch)) return;
    if (result instanceof Error) {
      this.#slot = slot;
      this.fail(result);
      return;
    }

    this.#inFlight.delete(batch);
    this.#requestsInFlight -= requests.length;
    this.#silentTicks = 0;
    // It came too late and was not run. Nobody has given up on it, so it was this process that was slow.
    if (result.length === 1) this.#queue.unshift(batch);
    else this.#answer(batch, result, sentAt);
    if (this.#queue.length > 0) this.#flushSoon();
  }

  #answer({ requests, resolvers, mark }: Batch, result: ScriptReply, sentAt: number): void {
    if (mark !== undefined) {
      const begun = readBegun(result, requests.length);
      requests.forEach((request, index) => {
        if (writesBudget(request))
          this.#context.onBudget(
            request,
            begun.flatMap(([i, key]) => (i === index ? [key] : [])),
          );
      });
    }
    const [at] = result;
    const receivedAt = this.#context.clock();
    for (const [index, resolve] of resolvers.entries()) resolve({ reply: result[index + 1], at, sentAt, receivedAt });
  }

  async #run(requests: readonly Request[], sentAt: number, batch?: Batch): Promise<ScriptReply> {
    const { connection, timeoutMs, setsTime } = this.#context;
    const estimate = Math.floor(sentAt + this.#offsetMs);
    const header = {
      estimate,
      notAfter: estimate + timeoutMs,
      now: setsTime ? estimate : undefined,
      mark: batch?.mark,
    };
    const keys = requests.map(({ key }) => key);
    if (batch?.mark !== undefined) keys.push(this.#markKey(batch.slot));
    const result = await connection.run(keys, encodeBatch(requests, header));
    this.#offsetMs = result[0] - sentAt;
    if (result.length > 1) this.#context.offsetMs = this.#offsetMs;
    return result;
  }

  /**
   * Silence is counted in ticks, not in time. While this process is too busy to read replies, its timer does not tick
   * either, so load alone never looks like an outage.
   */
  #tick(): void {
    const [oldest] = this.#inFlight;
    if (oldest === undefined) {
      this.#stopWatching();
    } else if (++this.#silentTicks > WATCH_TICKS) {
      this.#slot = oldest.slot;
      this.fail(new Error(`no answer within ${this.#context.timeoutMs} ms`));
    }
  }

  #stopWatching(): void {
    clearInterval(this.#watch);
    this.#watch = undefined;
    this.#silentTicks = 0;
  }

  #giveUp(state: 'down' | 'closed'): void {
    this.#state = state;
    for (const { slot, mark, requests } of this.#inFlight) {
      if (mark === undefined) continue;
      const ran = new Promise<boolean>((resolve) =>
        this.#doubts.push({ slot, mark, since: this.#context.clock(), resolve }),
      );
      for (const request of requests) request.ran = ran;
    }
    for (const batch of [...this.#inFlight, ...this.#queue]) for (const resolve of batch.resolvers) resolve(undefined);
    this.#inFlight.clear();
    this.#filling.clear();
    this.#requestsInFlight = 0;
    this.#queue = [];
    this.#stopWatching();
  }

  async #recover(): Promise<void> {
    const pause = (ms: number): Promise<false> => sleep(ms, false, { ref: false });
    for (let failingSince = performance.now(); this.#state === 'down'; ) {
      const attempt = this.probe().then(() => this.#settleDoubts());
      const [passed] = await Promise.all([
        Promise.race([attempt.catch(() => false), pause(RECONNECT_MS)]),
        pause(PROBE_MS),
      ]);
      if (this.#state !== 'down') return;
      if (passed) {
        this.#state = 'up';
        this.#context.onHealth(this.#server);
      } else if (performance.now() - failingSince >= RECONNECT_MS) {
        this.#context.connection.reconnect(this.#server);
        failingSince = performance.now();
      }
    }
  }

  /** This comes before any new batch, whose mark would hide the last. Where it cannot tell, it says that a batch ran. */
  async #settleDoubts(): Promise<true> {
    const { clock } = this.#context;
    await Promise.all(
      this.#doubts.map(async (doubt) => {
        const request: Request = { op: 'ran', key: this.#markKey(doubt.slot), holder: undefined, claims: [] };
        const [, last] = await this.#run([request], clock());
        if (last === undefined) throw new Error('too late');
        doubt.resolve((last as number) >= doubt.mark || clock() - doubt.since >= MARK_MS);
      }),
    );
    this.#doubts = [];
    return true;
  }

  #markKey(slot: number): string {
    return this.#keyIn(slot, `ran:${this.#context.id}`);
  }

  #keyIn(slot: number, name: string): string {
    return `${keyOf(this.#context.prefix, this.#context.connection.tagOf(slot))}:${name}`;
  }
}
