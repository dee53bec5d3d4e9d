import { once } from 'node:events';
import type { QuotaError } from '../../common/errors.ts';
import { BatchIds } from './batch-ids.ts';
import { carryOver, type RunFor } from './carry-over.ts';
import type { Clock } from './clock.ts';
import type { Format1Store, LogStore } from './log-store.ts';
import type { Replica } from './replica.ts';
import { ShardClient, type ShardContext } from './shard-client.ts';

/** Calls wait this long for the first connection, or `timeoutMs` if that is longer. */
const CONNECT_MS = 2000;
const TIDY_MS = 1000;

/** Has a client for each server, so that a shard that fails puts only its own users in an outage. */
export class ShardRouter {
  /** Resolves when the first connection has been made or has failed. */
  readonly started: Promise<void>;
  readonly #context: ShardContext;
  readonly #shards = new Map<string, ShardClient>();
  /** Until it has started, replicas wait here, so that a new process does not decide alone. */
  #early: Replica[] | undefined = [];
  readonly #tidying = setInterval(() => {
    this.compactNow();
    void this.#dropIdleReplies();
  }, TIDY_MS).unref();
  readonly #uncompacted: Replica[] = [];
  #wasEverUp = false;
  #isClosed = false;

  constructor(store: LogStore, clock: Clock, timeoutMs: number, onHealth: ShardContext['onHealth']) {
    this.#context = {
      store,
      clock,
      timeoutMs,
      ids: new BatchIds(),
      // A call may go to several servers in turn. If all are cut off, it should not wait out a timeout for each.
      onSuspect: () => {
        for (const shard of this.#shards.values()) shard.checkIfIdle();
      },
      onHealth: (server, error) => {
        this.#wasEverUp ||= error === undefined;
        onHealth(server, error);
      },
    };
    this.started = this.#start();
  }

  /** Tells this process from all others. */
  get process(): string {
    return this.#context.ids.name;
  }

  /** Set while the store has never let this process in, for a reason that waiting will not cure. */
  get fault(): QuotaError | undefined {
    return this.#wasEverUp ? undefined : this.#context.store.fault;
  }

  /** Whether nothing is waiting for an answer. */
  get isIdle(): boolean {
    return !this.#early?.length && [...this.#shards.values()].every((shard) => shard.isIdle);
  }

  get isUp(): boolean {
    return [...this.#shards.values()].every((shard) => shard.isUp);
  }

  /** Queues the replica's next append. False if its server is away. */
  schedule(replica: Replica, isRead = false): boolean {
    if (this.#isClosed) return false;
    if (this.#early !== undefined) return this.#early.push(replica) > 0;
    if (this.#uncompacted.length > 0) this.compactNow(replica);
    const hashSlot = this.#context.store.hashSlotOf(replica.table, replica.owner);
    const shard = this.#shardOf(hashSlot);
    if (!shard.isUp) return false;
    const format1 = replica.spelling === undefined ? undefined : this.#context.store.format1;
    if (format1 === undefined) shard.schedule(replica, hashSlot, isRead);
    else void this.#carryOver(replica, format1);
    return true;
  }

  /** A compaction waits for the next append to any log, so that the two can share a trip. */
  compactLater(replica: Replica): void {
    this.#uncompacted.push(replica);
  }

  /** `scheduled` is about to append, and takes its snapshot along. */
  compactNow(scheduled?: Replica): void {
    for (const replica of this.#uncompacted.splice(0)) if (replica !== scheduled) replica.compact();
  }

  /** See `ShardClient.command`. */
  async command<T>(
    hashSlotOf: (store: LogStore) => number,
    run: (store: LogStore) => Promise<T>,
  ): Promise<{ readonly result: T } | undefined> {
    if (this.#early !== undefined) await this.started;
    return this.#isClosed ? undefined : this.#shardOf(hashSlotOf(this.#context.store)).command(run);
  }

  async close(): Promise<void> {
    clearInterval(this.#tidying);
    // The first pass makes every key idle.
    const dropping = Promise.all([this.#dropIdleReplies(), this.#dropIdleReplies()]);
    this.#isClosed = true;
    await dropping;
    for (const shard of this.#shards.values()) shard.close();
    return this.#context.store.close();
  }

  /** Only this replica waits, since the keys may lie on other servers. */
  async #carryOver(replica: Replica, format1: Format1Store): Promise<void> {
    const runFor: RunFor = async (owner, run) =>
      (
        await this.command(
          (store) => store.hashSlotOf('user', owner),
          () => run(format1),
        )
      )?.result;
    // Counters that cannot be read have no use to carry over.
    await carryOver(replica.owner, replica.spelling ?? replica.owner, this.#context.clock.now(), runFor).catch(
      () => {},
    );
    replica.spelling = undefined;
    if (!this.schedule(replica)) replica.onOutage();
  }

  /** A Cluster needs a reply key in each of its 16,384 hash slots. One that cannot be deleted expires. */
  #dropIdleReplies(): Promise<unknown> {
    const { ids, store } = this.#context;
    if (store.dropReplies === undefined) return Promise.resolve();
    const dropping = ids
      .takeIdleKeys()
      .map(([hashSlot, keys]) => this.#shardOf(hashSlot).command(async () => store.dropReplies?.(hashSlot, keys)));
    return Promise.all(dropping);
  }

  #shardOf(hashSlot: number): ShardClient {
    const server = this.#context.store.serverOf(hashSlot);
    let shard = this.#shards.get(server);
    if (shard === undefined) {
      shard = new ShardClient(server, hashSlot, this.#context);
      this.#shards.set(server, shard);
    }
    return shard;
  }

  async #start(): Promise<void> {
    const { store, timeoutMs } = this.#context;
    const signal = AbortSignal.timeout(Math.max(CONNECT_MS, timeoutMs));
    const timedOut = once(signal, 'abort').then(() => new Error('no answer to the first connection'));
    const failure = await store.open(signal).catch((error: Error) => error);
    const checks = [...store.servers().values()].map(async (hashSlot) => {
      if (this.#isClosed) return false;
      const shard = this.#shardOf(hashSlot);
      const error = failure ?? (await Promise.race([shard.checkHealth().catch((error: Error) => error), timedOut]));
      if (error && !this.#isClosed) shard.fail(store.fault ?? error);
      return !error;
    });
    // One shard that lacks the user or a permission is a fault, however well the others answer.
    this.#wasEverUp = (await Promise.all(checks)).includes(true) && store.fault === undefined;
    const early = this.#early ?? [];
    this.#early = undefined;
    for (const replica of early) if (!this.schedule(replica)) replica.onOutage();
  }
}
