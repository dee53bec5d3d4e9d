import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConnectionOptions } from 'node:tls';
import type { Cluster, Redis } from 'ioredis';
import type { QuotaError } from '../../common/errors.ts';
import { type Address, openClient } from './client.ts';
import { checkTls, misconfiguration } from './faults.ts';

const ONLY_SERVER = 'redis';

/** Redis serves no other client during a step of a scan. */
const KEYS_PER_SCAN = 1000;

const digests = new Map<string, string>();

/** The ioredis client, reduced to running scripts. Without Cluster there is one server. */
export class Connection {
  /** The latest error that waiting will not cure. */
  fault: QuotaError | undefined;
  /** How many connections have been made, to any server. */
  count = 0;
  readonly #client: Redis | Cluster;
  readonly #cluster: Cluster | undefined;
  /** Behind Sentinel or in a Cluster, a replica is only reached in the middle of a failover. */
  readonly #followsFailovers: boolean;
  #connecting: Promise<unknown> | undefined;

  constructor(address: Address) {
    const client = openClient(address);
    // Whoever sends a command is told of its failure. Without a listener, ioredis would print each one as well.
    for (const event of ['error', 'node error']) client.on(event, (error: Error) => this.#inspect(error));
    const count = (node: Redis | Cluster): unknown => node.on('connect', () => this.count++);
    count(client);
    client.on('+node', count);
    this.#client = client;
    this.#cluster = client.isCluster ? (client as Cluster) : undefined;
    this.#followsFailovers = client.isCluster || Boolean((client as Redis).options.sentinels?.length);
  }

  get isCluster(): boolean {
    return this.#cluster !== undefined;
  }

  /** Resolves when commands can be sent. Rejects at the first connection error, or when `signal` aborts. */
  async open(signal: AbortSignal): Promise<void> {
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

  serverOf(hashSlot: number): string {
    return this.#cluster?.slots[hashSlot]?.[0] ?? ONLY_SERVER;
  }

  /** One hash slot of each server. */
  servers(): Map<string, number> {
    const slots = this.#cluster?.slots ?? [];
    return new Map(
      slots.length > 0
        ? slots.flatMap((_, hashSlot) => [[this.serverOf(hashSlot), hashSlot] as const])
        : [[ONLY_SERVER, 0]],
    );
  }

  async run<Reply>(script: string, keys: readonly string[], args: readonly (string | number)[]): Promise<Reply> {
    if (!digests.has(script)) digests.set(script, createHash('sha1').update(script).digest('hex'));
    try {
      return await this.send('evalsha', [digests.get(script) as string, keys.length, ...keys, ...args]);
    } catch (error) {
      if (!(error as Error).message.startsWith('NOSCRIPT')) throw error;
      return this.send('eval', [script, keys.length, ...keys, ...args]);
    }
  }

  /** If the connection has been lost, this waits for the next attempt to make one. */
  async send<Reply>(command: string, args: (string | number)[]): Promise<Reply> {
    if (this.#client.status !== 'ready') await this.#connected();
    try {
      return (await this.#client.call(command, args)) as Reply;
    } catch (error) {
      this.#inspect(error as Error);
      if ((error as Error).name !== 'ReplyError') await this.#lossesNoticed();
      throw error;
    }
  }

  /** One step of a search for keys on the hash slot's server. */
  async scan(hashSlot: number, cursor: string, pattern: string): Promise<[cursor: string, keys: string[]]> {
    if (this.#client.status !== 'ready') await this.#connected();
    const server = this.#cluster ? this.#nodeOf(this.serverOf(hashSlot)) : this.#client;
    if (server === undefined) throw new Error('not connected');
    return server.scan(cursor, 'MATCH', pattern, 'COUNT', KEYS_PER_SCAN);
  }

  /** Drops the connection to a server that is silent or no longer the primary, so that a new one is made. */
  reconnect(server: string): void {
    if (this.#cluster) {
      this.#nodeOf(server)?.stream?.destroy();
      this.#cluster.refreshSlotsCache();
    } else {
      (this.#client as Redis).stream?.destroy();
    }
  }

  close(): void {
    this.#client.disconnect();
  }

  #nodeOf(server: string): Redis | undefined {
    return this.#cluster?.nodes().find(({ options }) => `${options.host}:${options.port}` === server);
  }

  /** ioredis takes a connection that the server has ended for ready a moment longer. A second try would fail on it too. */
  async #lossesNoticed(): Promise<void> {
    const isEnding = ({ status, stream }: Redis): boolean => status === 'ready' && !stream.writable;
    do await sleep(1);
    while ((this.#cluster?.nodes() ?? [this.#client as Redis]).some(isEnding));
  }

  #connected(): Promise<unknown> {
    if (this.#connecting === undefined) {
      const over = new AbortController();
      const closed = once(this.#client, 'close', over).then(() => Promise.reject(new Error('not connected')));
      this.#connecting = Promise.race([once(this.#client, 'ready', over), closed]).finally(() => {
        this.#connecting = undefined;
        over.abort();
      });
    }
    return this.#connecting;
  }

  #inspect(error: Error & { lastNodeError?: Error; command?: { name: string } }): void {
    // ioredis would carry on in database 0.
    if (error.command?.name === 'select') this.reconnect(ONLY_SERVER);
    if (this.#followsFailovers && error.message.startsWith('READONLY')) return;
    this.fault = misconfiguration(error.lastNodeError ?? error) ?? this.fault;
  }
}
