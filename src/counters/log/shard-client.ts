import { Breaker } from './breaker.ts';
import type { Clock } from './clock.ts';
import { ANSWER_START, type Batch, ID_LENGTH, type LogStore } from './log-store.ts';
import type { Replica } from './replica.ts';

/** Small enough that the store works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_IN_FLIGHT = 1024;

/** What all of a process's shard clients share. */
export interface ShardContext {
  readonly store: LogStore;
  readonly clock: Clock;
  readonly timeoutMs: number;
  readonly ids: BatchIds;
  onHealth(server: string, error?: Error): void;
  /** A server has been silent for a part of the timeout. */
  onSuspect(): void;
}

/** Names a process's batches, and their idempotency records. */
export class BatchIds {
  readonly process: string;
  #serial = 0;
  /** By slot. A lane is used again once its batch is accounted for, so a process has only a few in each slot. */
  readonly #lanes = new Map<number, { count: number; readonly free: string[] }>();

  constructor(process: string) {
    this.process = process;
  }

  next(): string {
    return this.process + (++this.#serial).toString(36).padStart(ID_LENGTH - this.process.length, '0');
  }

  takeLane(slot: number): string {
    const lanes = this.#lanes.get(slot) ?? { count: 0, free: [] };
    this.#lanes.set(slot, lanes);
    return lanes.free.pop() ?? `${this.process}:${lanes.count++}`;
  }

  freeLane({ slot, lane }: Batch): void {
    const lanes = lane === '' ? undefined : this.#lanes.get(slot);
    if (lanes && lanes.free.push(lane) === lanes.count) this.#lanes.delete(slot);
  }
}

interface Flight {
  batch: Batch;
  readonly replicas: readonly Replica[];
  readonly sentAt: number;
}

/**
 * The line to one server. It sends the appends of one turn of the event loop as batches. When the server stops answering,
 * it tells the replicas that were waiting, and takes nothing more until it has learnt what became of their batches.
 */
export class ShardClient {
  readonly #context: ShardContext;
  readonly #breaker: Breaker;
  /** A slot that the server had, where probes go. After a failover they reach its successor. */
  #slot: number;
  /** Batches to be sent, and for each slot the one that still has room. */
  #queue: { readonly slot: number; readonly replicas: Replica[] }[] = [];
  readonly #filling = new Map<number, Replica[]>();
  readonly #inFlight = new Set<Flight>();
  readonly #inDoubt = new Set<Flight>();
  /** For each command under way that is not a batch: how to give up on it. */
  readonly #commands = new Set<() => void>();
  /** Every request under way, oldest first. */
  readonly #awaited = new Set<unknown>();
  #appendsInFlight = 0;
  #willFlush = false;

  constructor(server: string, slot: number, context: ShardContext) {
    this.#slot = slot;
    this.#context = context;
    this.#breaker = new Breaker(
      {
        isWaiting: () => this.#awaited.size > 0,
        onSuspect: context.onSuspect,
        onOpen: (error) => {
          this.#giveUp();
          context.onHealth(server, error);
        },
        probe: () => this.probe().then(() => this.#resolveDoubts()),
        reconnect: () => context.store.reconnect(server),
        onRecovery: () => context.onHealth(server),
      },
      context.timeoutMs,
    );
  }

  get isUp(): boolean {
    return this.#breaker.isUp;
  }

  /** Whether nothing is waiting for an answer. */
  get isIdle(): boolean {
    return this.#queue.length + this.#awaited.size === 0;
  }

  /** Only while it is up. */
  schedule(replica: Replica, slot: number): void {
    let replicas = this.#filling.get(slot);
    if (replicas === undefined) {
      replicas = [];
      this.#filling.set(slot, replicas);
      this.#queue.push({ slot, replicas });
      this.#flushSoon();
    }
    // A full batch goes when the next one starts, since the last replica has yet to be given its step.
    if (replicas.length < BATCH_SIZE) replicas.push(replica);
    else {
      this.#filling.delete(slot);
      this.#flush();
      this.schedule(replica, slot);
    }
  }

  /** Runs a command that is not a batch. Gives nothing if the server is away, though it may have run the command. */
  command<T>(run: (store: LogStore) => Promise<T>): Promise<{ readonly result: T } | undefined> {
    if (!this.#breaker.isUp) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const giveUp = (): void => resolve(undefined);
      this.#commands.add(giveUp);
      this.#withRetry(
        () => run(this.#context.store),
        () => this.#commands.has(giveUp),
        (result) => {
          this.#commands.delete(giveUp);
          resolve({ result });
        },
      );
    });
  }

  /** Rejects unless the server can take calls. It goes past the queue and the breaker. */
  async probe(): Promise<void> {
    const { store, clock } = this.#context;
    const sentAt = clock.steady();
    clock.adjust(await store.probe(this.#slot), sentAt);
  }

  /** Gives an idle line something to answer, so that its breaker would notice an outage. */
  poke(): void {
    if (this.isIdle) void this.command(() => this.probe());
  }

  fail(error: Error): void {
    this.#breaker.trip(error);
  }

  close(): void {
    this.#breaker.end();
    this.#giveUp();
  }

  #flushSoon(): void {
    if (this.#willFlush) return;
    this.#willFlush = true;
    setImmediate(() => {
      this.#willFlush = false;
      this.#flush();
    });
  }

  #flush(): void {
    let sent = 0;
    for (const { slot, replicas } of this.#queue) {
      if (this.#appendsInFlight >= MAX_IN_FLIGHT) break;
      if (this.#filling.get(slot) === replicas) this.#filling.delete(slot);
      this.#send(slot, replicas);
      sent++;
    }
    this.#queue.splice(0, sent);
  }

  #send(slot: number, replicas: readonly Replica[]): void {
    const { store, clock, ids } = this.#context;
    const now = clock.now();
    const appends = replicas.map((replica) => replica.takeAppend(now));
    const lane = appends.some(({ records }) => records !== '') ? ids.takeLane(slot) : '';
    const batch = { id: ids.next(), slot, lane, now: clock.override(), appends };
    const flight = { batch, replicas, sentAt: clock.steady() };
    this.#inFlight.add(flight);
    this.#appendsInFlight += replicas.length;
    this.#slot = slot;
    this.#withRetry(
      () => store.run(batch),
      () => this.#inFlight.has(flight),
      (reply) => {
        this.#inFlight.delete(flight);
        this.#appendsInFlight -= replicas.length;
        clock.adjust(Number.parseInt(reply, 10), flight.sentAt);
        this.#deliver(flight, reply);
        if (this.#queue.length > 0) this.#flushSoon();
      },
      () => this.#sendAgain(flight),
    );
  }

  /**
   * A batch that the store has not run goes again under a new id. A failed primary may have run it, and shown it to other
   * processes. If they found the same id in the new primary's log, they would go on from entries that it has lost.
   */
  async #sendAgain(flight: Flight): Promise<string> {
    const { store, ids } = this.#context;
    const reply = flight.batch.lane === '' ? '' : await store.cancel(flight.batch);
    if (reply !== '' || !this.#inFlight.has(flight)) return reply;
    flight.batch = { ...flight.batch, id: ids.next() };
    return store.run(flight.batch);
  }

  /**
   * One failure is no outage: the server may have closed an idle connection while this process was not running. So each
   * request is tried a second time.
   */
  #withRetry<T>(
    request: () => Promise<T>,
    isAwaited: () => boolean,
    onResult: (result: T) => void,
    retry = request,
  ): void {
    const succeed = (result: T): void => {
      if (!isAwaited()) return;
      // With a pool of connections, answers to later requests must not hide that one connection is silent.
      if (this.#awaited.values().next().value === request) this.#breaker.answered();
      this.#awaited.delete(request);
      onResult(result);
    };
    this.#awaited.add(request);
    this.#breaker.sent();
    request().then(succeed, () => isAwaited() && retry().then(succeed, (error) => isAwaited() && this.fail(error)));
  }

  /** `reply` is '' for a batch that was never run. */
  #deliver({ batch, replicas, sentAt }: Flight, reply: string): void {
    this.#context.ids.freeLane(batch);
    const answers = reply.split(ANSWER_START);
    const at = Number(answers[0]);
    for (let i = 0; i < replicas.length; i++) {
      const replica = replicas[i] as Replica;
      if (reply === '') replica.onNotRun();
      else replica.onAnswer(answers[i + 1] as string, batch.id, at, sentAt);
    }
  }

  async #resolveDoubts(): Promise<void> {
    const resolving = [...this.#inDoubt].map(async (flight) => {
      const reply = flight.batch.lane === '' ? '' : await this.#context.store.cancel(flight.batch);
      if (this.#inDoubt.delete(flight)) this.#deliver(flight, reply);
    });
    await Promise.all(resolving);
  }

  #giveUp(): void {
    const waiting = [...this.#inFlight, ...this.#queue].flatMap(({ replicas }) => replicas);
    for (const flight of this.#inFlight) this.#inDoubt.add(flight);
    for (const giveUp of this.#commands) giveUp();
    for (const pending of [this.#inFlight, this.#filling, this.#commands, this.#awaited]) pending.clear();
    this.#appendsInFlight = 0;
    this.#queue = [];
    for (const replica of waiting) replica.onOutage();
  }
}
