import type { Claim } from '../../model/rules.ts';
import type { Clock } from './clock.ts';
import type { Connection, ScriptReply } from './connection.ts';
import { encodeBatch, keyOf, type Mark, type Request } from './protocol.ts';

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

export interface ServerContext {
  readonly connection: Connection;
  readonly clock: Clock;
  readonly prefix: string;
  readonly timeoutMs: number;
}

/** Runs batches on one server, each with a deadline on that server's own clock. */
export class Server {
  readonly #context: ServerContext;
  /** The server's time less the steady clock's. It errs high, by the way there. */
  #offsetMs: number;
  #everAnswered = false;

  constructor(context: ServerContext) {
    this.#context = context;
    this.#offsetMs = context.clock.offsetMs;
  }

  /** A batch that came too late was not run, but its reply has corrected the guess at the server's time. */
  async run(requests: readonly Request[], sentAt: number, mark?: Mark): Promise<ScriptReply> {
    const { connection, clock, timeoutMs } = this.#context;
    const estimate = Math.floor(sentAt + this.#offsetMs);
    const header = { estimate, notAfter: estimate + timeoutMs, now: clock.setsTime ? estimate : undefined, mark };
    const keys = requests.map(({ key }) => key);
    if (mark !== undefined) keys.push(mark.key);
    const result = await connection.run(keys, encodeBatch(requests, header));
    this.#offsetMs = result[0] - sentAt;
    if (cameTooLate(result)) return result;
    clock.hear(this.#offsetMs, !this.#everAnswered);
    this.#everAnswered = true;
    return result;
  }

  async runAlone(request: Request): Promise<unknown> {
    for (;;) {
      const result = await this.run([request], this.#context.clock.steady());
      if (!cameTooLate(result)) return result[1];
    }
  }

  probeIn(slot: number): Request {
    return { op: 'charge', key: this.keyIn(slot, 'probe'), holder: 'probe', claims: [PROBE] };
  }

  keyIn(slot: number, name: string): string {
    return `${keyOf(this.#context.prefix, this.#context.connection.tagOf(slot))}:${name}`;
  }
}

export function cameTooLate(result: ScriptReply): boolean {
  return result.length === 1;
}
