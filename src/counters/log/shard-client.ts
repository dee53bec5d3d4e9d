import type { BatchIds } from './batch-ids.ts';
import { Breaker } from './breaker.ts';
import type { Clock } from './clock.ts';
import { ANSWER_START, type Batch, type LogStore } from './log-store.ts';
import type { Replica } from './replica.ts';

/** Small enough that the store works on one batch while this process prepares the next. */
const BATCH_SIZE = 32;
const MAX_APPENDS_IN_FLIGHT = 1024;

/** What all of a process's shard clients share. */
export interface ShardContext {
  readonly store: LogStore;
  readonly clock: Clock;
  readonly timeoutMs: number;
  ids: BatchIds;
  onHealth(server: string, error?: Error): void;
  /** A server has been silent for a fifth of the timeout. */
  onSuspect(): void;
}

/** A batch that has been sent. */
interface Flight {
  batch: Batch;
  /** What named the batch and its reply key. */
  readonly ids: BatchIds;
  readonly replicas: readonly Replica[];
  readonly sentAt: number;
  isGivenUp: boolean;
  /** Its reply key then stays in the store until it expires, to keep the batch from running if it arrives late. */
  isCancelled: boolean;
}

/** Something that the server has been asked. It ends with exactly one of `onResult` and `onGiveUp`. */
interface Request<Result> {
  send(): Promise<Result>;
  sendAgain(): Promise<Result>;
  onResult(result: Result): void;
  onGiveUp(): void;
}

/**
 * The client of one server. It sends the appends of one turn of the event loop as batches. When the server stops
 * answering, it tells the waiting replicas, and takes nothing more until it has learnt what became of their batches.
 */
export class ShardClient {
  readonly #context: ShardContext;
  readonly #breaker: Breaker;
  /** A hash slot that the server had, where health checks go. After a failover they reach its successor. */
  #hashSlot: number;
  /** Batches to be sent, and by hash slot the one that still has room. */
  #queue: { readonly hashSlot: number; readonly replicas: Replica[] }[] = [];
  #filling: (Replica[] | undefined)[] = [];
  /** Oldest first. */
  #awaited: Request<unknown>[] = [];
  readonly #inDoubt = new Set<Flight>();
  #appendsInFlight = 0;
  #willFlush = false;

  constructor(server: string, hashSlot: number, context: ShardContext) {
    this.#hashSlot = hashSlot;
    this.#context = context;
    this.#breaker = new Breaker(
      {
        isWaiting: () => this.#awaited.length > 0,
        onSuspect: context.onSuspect,
        onOpen: (error) => {
          this.#giveUp();
          context.onHealth(server, error);
        },
        checkHealth: () => this.checkHealth().then(() => this.#resolveDoubts()),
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
    return this.#queue.length + this.#awaited.length === 0;
  }

  /** Call it only while `isUp`. A read is little work for either side, so a batch takes many more reads than writes. */
  schedule(replica: Replica, hashSlot: number, isRead: boolean): void {
    // A full batch goes only now, since its last replica was given its step after it had been scheduled.
    if ((this.#filling[hashSlot]?.length ?? 0) >= (isRead ? MAX_APPENDS_IN_FLIGHT : BATCH_SIZE)) {
      this.#filling[hashSlot] = undefined;
      this.#flush();
    }
    if (this.#filling[hashSlot]?.push(replica)) return;
    const replicas = [replica];
    this.#filling[hashSlot] = replicas;
    this.#queue.push({ hashSlot, replicas });
    this.#flushSoon();
  }

  /** Runs a command that is not a batch. Gives nothing if the server is away, though it may have run the command. */
  command<T>(run: (store: LogStore) => Promise<T>): Promise<{ readonly result: T } | undefined> {
    if (!this.#breaker.isUp) return Promise.resolve(undefined);
    const send = (): Promise<T> => run(this.#context.store);
    return new Promise((resolve) => {
      this.#ask({
        send,
        sendAgain: send,
        onResult: (result) => resolve({ result }),
        onGiveUp: () => resolve(undefined),
      });
    });
  }

  /** Rejects unless the server can take calls. It goes past the queue and the breaker. */
  async checkHealth(): Promise<void> {
    const { store, clock } = this.#context;
    const sentAt = clock.steady();
    clock.adjust(await store.checkHealth(this.#hashSlot), sentAt);
  }

  /** Gives an idle server something to answer, so that the breaker would notice an outage. */
  checkIfIdle(): void {
    if (this.isIdle) void this.command(() => this.checkHealth());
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
    for (const { hashSlot, replicas } of this.#queue) {
      if (this.#appendsInFlight >= MAX_APPENDS_IN_FLIGHT) break;
      if (this.#filling[hashSlot] === replicas) this.#filling[hashSlot] = undefined;
      this.#send(hashSlot, replicas);
      sent++;
    }
    this.#queue = this.#queue.slice(sent);
  }

  #send(hashSlot: number, replicas: readonly Replica[]): void {
    this.#context.ids = this.#context.ids.orSuccessor();
    const { store, clock, ids } = this.#context;
    const now = clock.now();
    const appends = replicas.map((replica) => replica.takeAppend(now));
    const replyKey = appends.some(({ records }) => records !== '') ? ids.takeReplyKey(hashSlot) : '';
    const flight = {
      batch: { id: ids.next(), hashSlot, replyKey, now: clock.override(), appends },
      ids,
      replicas,
      sentAt: clock.steady(),
      isGivenUp: false,
      isCancelled: false,
    };
    this.#appendsInFlight += replicas.length;
    this.#hashSlot = hashSlot;
    this.#ask<string>({
      send: () => store.run(flight.batch),
      sendAgain: () => this.#sendAgain(flight),
      onResult: (reply) => {
        this.#appendsInFlight -= replicas.length;
        clock.adjust(Number.parseInt(reply, 10), flight.sentAt);
        this.#deliver(flight, reply);
        if (this.#queue.length > 0) this.#flushSoon();
      },
      onGiveUp: () => {
        flight.isGivenUp = true;
        this.#inDoubt.add(flight);
        for (const replica of replicas) replica.onOutage();
      },
    });
  }

  /**
   * A batch that the store has not run goes again under a new id. A failed primary may have run it, and shown it to other
   * processes. If they found the same id in the new primary's log, they would go on from entries that it has lost.
   */
  async #sendAgain(flight: Flight): Promise<string> {
    const { batch } = flight;
    const reply = await this.#cancel(flight);
    if (reply !== '' || flight.isGivenUp) return reply;
    flight.batch = { ...batch, id: flight.ids.next() };
    return this.#context.store.run(flight.batch);
  }

  /** Gives the batch's reply, or '' if it has not been run. One that only reads counts as not run. */
  async #cancel(flight: Flight): Promise<string> {
    const { batch } = flight;
    flight.isCancelled = true;
    return batch.replyKey === '' ? '' : this.#context.store.cancel(batch);
  }

  /** One failure is no outage: the server may have closed an idle connection while this process was not running. */
  #ask<Result>(request: Request<Result>): void {
    const isAwaited = (): boolean => this.#awaited.includes(request);
    const succeed = (result: Result): void => {
      const index = this.#awaited.indexOf(request);
      if (index < 0) return;
      // With a pool of connections, answers to later requests must not hide that one connection is silent.
      if (index === 0) this.#breaker.answered();
      this.#awaited.splice(index, 1);
      request.onResult(result);
    };
    this.#awaited.push(request);
    this.#breaker.sent();
    request
      .send()
      .then(
        succeed,
        () => isAwaited() && request.sendAgain().then(succeed, (error) => isAwaited() && this.fail(error)),
      );
  }

  /** `reply` is '' for a batch that was never run. */
  #deliver({ batch, ids, replicas, sentAt, isCancelled }: Flight, reply: string): void {
    if (!isCancelled) ids.freeReplyKey(batch);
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
      const reply = await this.#cancel(flight);
      if (this.#inDoubt.delete(flight)) this.#deliver(flight, reply);
    });
    await Promise.all(resolving);
  }

  #giveUp(): void {
    const [awaited, queue] = [this.#awaited, this.#queue];
    [this.#awaited, this.#queue, this.#filling, this.#appendsInFlight] = [[], [], [], 0];
    for (const request of awaited) request.onGiveUp();
    for (const { replicas } of queue) for (const replica of replicas) replica.onOutage();
  }
}
