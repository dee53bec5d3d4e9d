import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import type { QuotaError } from '../../common/errors.ts';
import { Clock } from './clock.ts';
import { Connection } from './connection.ts';
import { Link, type LinkContext } from './link.ts';
import { Marks } from './marks.ts';
import type { RedisSettings } from './options.ts';
import type { Answer, Request } from './protocol.ts';

const CONNECT_MS = 2000;

export type LinksOptions = Omit<RedisSettings, 'onOutage'> & Pick<LinkContext, 'onHealth' | 'onBudget'>;

/** One link for each server, so that a shard that fails takes only its own users into the fallback. */
export class Links {
  /** Resolves when the first connection has been made or has failed. */
  readonly started: Promise<void>;
  readonly clock: () => number;
  readonly #context: LinkContext;
  readonly #links = new Map<string, Link>();
  /** Until then calls wait, so that a process that has just started does not decide alone. */
  #early: (() => void)[] | undefined = [];
  #everUp = false;
  #closed = false;

  constructor({ prefix, timeoutMs, now, onHealth, onBudget, ...address }: LinksOptions) {
    const clock = new Clock(now, timeoutMs);
    this.clock = clock.steady;
    this.#context = {
      connection: new Connection(address),
      prefix,
      id: randomUUID(),
      timeoutMs,
      clock,
      marks: new Marks(),
      // A call may go to several servers in turn. If all are cut off, it should not wait out a timeout for each.
      onSuspect: () => {
        for (const link of this.#links.values()) link.poke();
      },
      onBudget,
      onHealth: (server, error) => {
        this.#everUp ||= error === undefined;
        onHealth(server, error);
      },
    };
    this.started = this.#start();
  }

  get id(): string {
    return this.#context.id;
  }

  /** Set while Redis has never let this process in, for a reason that waiting will not cure. */
  get fault(): QuotaError | undefined {
    return this.#everUp ? undefined : this.#context.connection.fault;
  }

  /** Whether no request is waiting for an answer. */
  get idle(): boolean {
    return !this.#early?.length && [...this.#links.values()].every((link) => link.idle);
  }

  /** The best guess at Redis's time. */
  now(): number {
    return this.#context.clock.now();
  }

  /** `undefined` means that Redis is away. It may have run the request, or may yet within the timeout. */
  ask(request: Request): Promise<Answer | undefined> {
    if (this.#closed) return Promise.resolve(undefined);
    if (this.#early) return new Promise((resolve) => this.#early?.push(() => resolve(this.ask(request))));
    const slot = this.#context.connection.slotOf(request.key);
    return this.#linkTo(this.#context.connection.serverOf(slot), slot).ask(request, slot);
  }

  /** Whether a request for the key would be sent. */
  reaches(key: string): boolean {
    const { connection } = this.#context;
    return !this.#closed && (this.#links.get(connection.serverOf(connection.slotOf(key)))?.isUp ?? true);
  }

  close(): void {
    this.#closed = true;
    for (const link of this.#links.values()) link.close();
    this.#context.connection.close();
  }

  #linkTo(server: string, slot: number): Link {
    let link = this.#links.get(server);
    if (link === undefined) {
      link = new Link(server, slot, this.#context);
      this.#links.set(server, link);
    }
    return link;
  }

  async #start(): Promise<void> {
    const { connection, timeoutMs } = this.#context;
    const signal = AbortSignal.timeout(Math.max(CONNECT_MS, timeoutMs));
    const timedOut = once(signal, 'abort').then(() => new Error('no answer to the first connection'));
    const failure = await connection.opened(signal).catch((error: Error) => error);
    const probes = [...connection.servers()].map(async ([server, slot]) => {
      if (this.#closed) return false;
      const link = this.#linkTo(server, slot);
      const error = failure ?? (await Promise.race([link.probe().catch((error: Error) => error), timedOut]));
      if (error) link.fail(connection.fault ?? error);
      return !error;
    });
    // One shard that lacks the user or a permission is a fault, however well the others answer.
    this.#everUp = (await Promise.all(probes)).includes(true) && connection.fault === undefined;
    const early = this.#early ?? [];
    this.#early = undefined;
    for (const ask of early) ask();
  }
}
