import { once } from 'node:events';
import slotOf from 'cluster-key-slot';
import type { Cluster, Redis } from 'ioredis';
import { QuotaError } from '../../errors.ts';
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
    if (this.#client.status !== 'ready') await once(this.#client, 'ready', { signal });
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
    return this.#client.decideBuffer(keys.length, keys, batch).catch((error) => {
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

  #inspect(error: Error & { lastNodeError?: Error }): void {
    this.fault = misconfiguration(error.lastNodeError ?? error) ?? this.fault;
  }
}

const REFUSALS =
  /(WRONGPASS|NOAUTH|NOPERM|CROSSSLOT|MOVED|ERR (DB index|unknown command|The user executing|ACL failure|This instance has cluster))/;

/** Its message never quotes credentials. */
function misconfiguration({ message, code }: NodeJS.ErrnoException): QuotaError | undefined {
  const isRefusal = REFUSALS.test(message) && !message.startsWith('Too many Cluster');
  if (!isRefusal && !/CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(code ?? '')) return undefined;
  let advice = 'check the URL, and that this user may run scripts on keys under the prefix';
  if (!isRefusal) advice = 'check the host name, and give the certificate authority as tls.ca';
  else if (/MOVED|CROSSSLOT/.test(message)) advice = 'this is a Redis Cluster, so give its URLs as cluster';
  return new QuotaError('store-misconfigured', `Redis cannot be used (${message.split(', with args')[0]}); ${advice}`);
}
