import { once } from 'node:events';
import { Redis, type RedisOptions } from 'ioredis';
import { QuotaError } from '../../errors.ts';
import { SCRIPT } from './script/index.ts';

/** Where Redis is. A `client` lends its address and credentials; grantquota opens and closes its own connection. */
export type RedisAddress = { readonly url: string } | { readonly client: Redis };

/** A command is sent once, now, or not at all. One that is resent could charge twice, and a queued one lands late. */
const SAFE_OPTIONS = {
  autoResendUnfulfilledCommands: false,
  enableOfflineQueue: false,
  maxRetriesPerRequest: 0,
  retryStrategy: (attempt) => Math.min(50 * attempt, 500),
  lazyConnect: false,
  stringNumbers: false,
  enableAutoPipelining: false,
} as const satisfies RedisOptions;

export type ScriptReply = [now: number, ...replies: unknown[]];

type ScriptClient = Redis & {
  decideBuffer(keyCount: number, keys: readonly string[], batch: string): Promise<ScriptReply>;
};

/** The ioredis client, reduced to running the one script. */
export class Connection {
  readonly #client: ScriptClient;

  constructor(address: RedisAddress) {
    const client = 'client' in address ? address.client.duplicate(SAFE_OPTIONS) : new Redis(address.url, SAFE_OPTIONS);
    client.defineCommand('decide', { lua: SCRIPT });
    // Whoever sends a command hears of its failure. Without a listener, ioredis would print each one as well.
    client.on('error', () => {});
    this.#client = client as ScriptClient;
  }

  /** Resolves when commands can be sent. Rejects at the first connection error, or when `signal` aborts. */
  async opened(signal: AbortSignal): Promise<void> {
    if (this.#client.status !== 'ready') await once(this.#client, 'ready', { signal });
  }

  run(keys: readonly string[], batch: string): Promise<ScriptReply> {
    return this.#client.decideBuffer(keys.length, keys, batch);
  }

  close(): void {
    this.#client.disconnect();
  }
}

/** The error to raise if `cause` is one that no amount of waiting will cure. It never quotes credentials. */
export function misconfiguration(cause: unknown): QuotaError | undefined {
  const { message } = cause as Error;
  if (!/^(WRONGPASS|NOAUTH|NOPERM|ERR (DB index|unknown command|The user executing|ACL failure))/.test(message)) {
    return undefined;
  }
  const advice = 'check the URL, and that this user may run scripts on keys under the prefix';
  return new QuotaError(
    'store-misconfigured',
    `Redis refused grantquota (${message.split(', with args')[0]}); ${advice}`,
  );
}
