import type { JsonObject } from '../json.ts';
import type { RequestParams } from '../request-body.ts';
import type { Usage } from '../usage.ts';

/** Where one API puts the facts that decide a bill. */
export interface Format {
  /** Throws `BadRequest` if the call cannot be metered. */
  request(body: RequestParams): RequestFacts;
  /** Reads a whole response, or one event of a stream. */
  message(message: JsonObject): MessageFacts;
  /** Reads the provider's `usage` object. */
  usage(usage: JsonObject): Usage;
  /** Work that the `usage` object lists but leaves out of its totals. */
  extras?(usage: JsonObject): readonly Extra[];
}

export interface RequestFacts {
  /** Other models that the provider may answer with. */
  readonly fallbacks?: readonly string[];
  readonly tier?: string | undefined;
  /** The most tokens in one answer, if the request says. It is 0 for embeddings. */
  readonly maxOutput: number | undefined;
  readonly answers?: number;
  /** The body to send instead, if the client's would bring no usage. */
  readonly askingForUsage?: Buffer | undefined;
}

export interface MessageFacts {
  readonly model?: unknown;
  readonly tier?: unknown;
  /** Counts are totals so far, and replace earlier ones. */
  readonly usage?: unknown;
  /** Whether the usage was written before the model began to answer. */
  readonly isOpening?: boolean;
  /** The part that holds newly generated text. */
  readonly output?: unknown;
  /** Web searches that the usage does not count: those that this event adds, and all that the response lists. */
  readonly searches?: { readonly added: number; readonly listed: number };
  readonly failed: boolean;
  /** Whether this is the chunk that `askingForUsage` adds to a stream. */
  readonly isOnlyUsage?: boolean;
}

export interface Extra {
  readonly model: string | undefined;
  readonly usage: Usage;
}
