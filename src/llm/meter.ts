import type { Amounts } from '../policy/cost.ts';
import type { Prices } from './prices.ts';

export { type Prices, pricesSchema } from './prices.ts';

export interface MeterOptions {
  readonly prices?: Prices | undefined;
  /** Whether any limit counts money. If so, a model with no price is refused. If not, amounts are in tokens alone. */
  readonly countsMoney: boolean;
}

export interface Meter {
  /** Whether the provider bills nothing for a POST to this path. Such a call costs no tokens, and needs no `read`. */
  isFree(path: string): boolean;
  /** Reads a POST. `path` is the one that the provider will get, with or without its query. `body` is not compressed. */
  read(path: string, body: Buffer): MeteredCall | { readonly fault: Fault };
}

/** Why a request is not sent on. The message quotes nothing of the prompt. */
export interface Fault {
  readonly status: number;
  readonly code: string;
  readonly message: string;
}

export interface MeteredCall {
  /** What to send to the provider: the client's own buffer, unless usage had to be asked for. */
  readonly body: Buffer;
  /** An estimate of the input. It is also the bill of a call that the client leaves before any response. */
  readonly cost: Amounts;
  /** The most that the call can cost. An amount is `Infinity` where nothing bounds it. */
  readonly upTo: Amounts;
  response(status: number, contentType: string | undefined): UsageReader;
}

export interface UsageReader {
  /** Whether `write` may give other bytes than it got. If not, the client can be sent the provider's bytes as they came. */
  readonly alters: boolean;
  /** Takes the next bytes of the decompressed body, and gives the bytes for the client, which may be none. */
  write(chunk: Buffer): Buffer;
  /** Call when the body has ended or broken off. Gives the bytes that were still held back. */
  end(): Buffer;
  /** The bill for what has been written so far. */
  cost(): Amounts;
}

/** Loads the table of prices, which is large, so call it only if some route is metered. */
export declare function createMeter(options: MeterOptions): Promise<Meter>;
