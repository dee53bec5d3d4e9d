import { once } from 'node:events';
import type { QuotaError } from '../../common/errors.ts';
import { BatchIds } from './batch-ids.ts';
import type { Clock } from './clock.ts';
import type { LogStore } from './log-store.ts';
import type { Replica } from './replica.ts';
import { ShardClient, type ShardContext } from './shard-client.ts';

const CONNECT_MS = 2000;

/** Has a client for each server, so that a shard that fails puts only its own users in an outage. */
export class ShardRouter {
  /** Resolves when the first connection has been made or has failed. */
  readonly started: Promise<void>;
  readonly #context: ShardContext;
  readonly #shards = new Map<string, ShardClient>();
  /** Until it has started, replicas wait here, so that a new process does not decide alone. */
  #early: Replica[] | undefined = [];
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
        for (const shard of this.#shards.values()) shard.poke();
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

  /** Has the replica's next append sent. False if its server is away. */
  schedule(replica: Replica): boolean {
    if (this.#isClosed) return false;
    if (this.#early !== undefined) return this.#early.push(replica) > 0;
    const slot = this.#context.store.slotOf(replica.table, replica.owner);
    const shard = this.#shardOf(slot);
    if (shard.isUp) shard.schedule(replica, slot);
    return shard.isUp;
  }

  /** See `ShardClient.command`. */
  async command<T>(
    slotOf: (store: LogStore) => number,
    run: (store: LogStore) => Promise<T>,
  ): Promise<{ readonly result: T } | undefined> {
    if (this.#early !== undefined) await this.started;
    return this.#isClosed ? undefined : this.#shardOf(slotOf(this.#context.store)).command(run);
  }

  close(): Promise<void> {
    this.#isClosed = true;
    for (const shard of this.#shards.values()) shard.close();
    return this.#context.store.close();
  }

  #shardOf(slot: number): ShardClient {
    const server = this.#context.store.serverOf(slot);
    let shard = this.#shards.get(server);
    if (shard === undefined) {
      shard = new ShardClient(server, slot, this.#context);
      this.#shards.set(server, shard);
    }
    return shard;
  }

  async #start(): Promise<void> {
    const { store, timeoutMs } = this.#context;
    const signal = AbortSignal.timeout(Math.max(CONNECT_MS, timeoutMs));
    const timedOut = once(signal, 'abort').then(() => new Error('no answer to the first connection'));
    const failure = await store.open(signal).catch((error: Error) => error);
    const probes = [...store.servers().values()].map(async (slot) => {
      if (this.#isClosed) return false;
      const shard = this.#shardOf(slot);
      const error = failure ?? (await Promise.race([shard.probe().catch((error: Error) => error), timedOut]));
      if (error && !this.#isClosed) shard.fail(store.fault ?? error);
      return !error;
    });
    // One shard that lacks the user or a permission is a fault, however well the others answer.
    this.#wasEverUp = (await Promise.all(probes)).includes(true) && store.fault === undefined;
    const early = this.#early ?? [];
    this.#early = undefined;
    for (const replica of early) if (!this.schedule(replica)) replica.onOutage();
  }
}
