import { once } from 'node:events';
import type { ConnectionOptions } from 'node:tls';
import slotOf from 'cluster-key-slot';
import type { Cluster, Redis } from 'ioredis';
import type { QuotaError } from '../../common/errors.ts';
import { checkAccess, checkTls, misconfiguration } from './access.ts';
import { type Address, openClient } from './client.ts';
import { SCRIPT } from './script/index.ts';

export type ScriptReply = [now: number, ...replies: unknown[]];

interface Scripted {
  decideBuffer(keyCount: number, keys: readonly string[], batch: string): Promise<ScriptReply>;
}

const ONLY_SERVER = 'redis';

/** The ioredis client, reduced to running the one script. Without Cluster there is one server, and one slot. */
export class Connection {
  /** The latest error that waiting will not cure. */
  fault: QuotaError | undefined;
  readonly #client: (Redis | Cluster) & Scripted;
  readonly #cluster: Cluster | undefined;
  readonly #tags = new Map<number, string>();
  #tagsTried = 0;
  #accessChecked = false;

  constructor(address: Address) {
    const client = openClient(address);
    client.defineCommand('decide', { lua: SCRIPT });
    // Whoever sends a command hears of its failure. Without a listener, ioredis would print each one as well.
    for (const event of ['error', 'node error']) client.on(event, (error: Error) => this.#inspect(error));
    this.#client = client as (Redis | Cluster) & Scripted;
    this.#cluster = client.isCluster ? (client as Cluster) : undefined;
  }

  /** Resolves when commands can be sent. Rejects at the first connection error, or when `signal` aborts. */
  async opened(signal: AbortSignal): Promise<void> {
    if (this.#client.status === 'ready') return;
    const { sentinels = [], sentinelTLS } = (this.#client as Redis).options;
    const seeds: ConnectionOptions[] = sentinelTLS
      ? sentinels.map(({ host, port }) => ({ host, port, ...(sentinelTLS as ConnectionOptions) }))
      : [];
    const note = ({ options: { host, port, tls } }: Redis): unknown =>
      tls && seeds.push({ host, port, ...(tls as ConnectionOptions) });
    this.#cluster?.on('+node', note);
    try {
      await once(this.#client, 'ready', { signal });
    } catch (error) {
      await Promise.all(seeds.map((seed) => checkTls(seed, signal).catch((cause: Error) => this.#inspect(cause))));
      throw error;
    } finally {
      this.#cluster?.off('+node', note);
    }
  }

  slotOf(key: string): number {
    return this.#cluster ? slotOf(key) : 0;
  }

  serverOf(slot: number): string {
    return this.#cluster?.slots[slot]?.[0] ?? ONLY_SERVER;
  }

  /** One slot of each server. */
  servers(): Map<string, number> {
    const slots = this.#cluster?.slots ?? [];
    return new Map(
      slots.length > 0 ? slots.flatMap((_, slot) => [[this.serverOf(slot), slot] as const]) : [[ONLY_SERVER, 0]],
    );
  }

  /** A hash tag that puts a key in the slot. */
  tagOf(slot: number): string {
    if (this.#cluster === undefined) return '0';
    while (!this.#tags.has(slot)) {
      const tag = String(this.#tagsTried++);
      if (!this.#tags.has(slotOf(tag))) this.#tags.set(slotOf(tag), tag);
    }
    return this.#tags.get(slot) as string;
  }

  run(keys: readonly string[], batch: string): Promise<ScriptReply> {
    // A Cluster would queue the command until it is back.
    if (this.#client.status !== 'ready') return Promise.reject(new Error('not connected'));
    const reply = this.#accessChecked
      ? this.#client.decideBuffer(keys.length, keys, batch)
      : this.#runFirst(keys, batch);
    return reply.catch((error) => {
      this.#inspect(error);
      throw error;
    });
  }

  /** Drops the connection to a server that is silent or no longer the primary, so that a new one is made. */
  reconnect(server: string): void {
    if (this.#cluster) {
      const node = this.#cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === server);
      node?.stream?.destroy();
      this.#cluster.refreshSlotsCache();
    } else {
      (this.#client as Redis).stream?.destroy();
    }
  }

  close(): void {
    this.#client.disconnect();
  }

  async #runFirst(keys: readonly string[], batch: string): Promise<ScriptReply> {
    await checkAccess(this.#client, keys[0] as string);
    this.#accessChecked = true;
    return this.#client.decideBuffer(keys.length, keys, batch);
  }

  #inspect(error: Error & { lastNodeError?: Error; command?: { name: string } }): void {
    // ioredis would carry on in database 0.
    if (error.command?.name === 'select') this.reconnect(ONLY_SERVER);
    this.fault = misconfiguration(error.lastNodeError ?? error) ?? this.fault;
  }
}
