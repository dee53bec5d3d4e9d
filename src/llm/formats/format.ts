import type { JsonObject } from '../json.ts';
import type { RequestParams } from '../request-body.ts';
import type { Fee, Usage } from '../usage.ts';

/** Where one API puts the facts that decide a bill. */
export interface Format {
  /** Throws `BadRequest` if the call cannot be metered. */
  request(body: RequestParams): RequestFacts;
  /**
   * The request's tools that are billed beyond their tokens. This parses every tool, so call it only if the provider
   * runs any.
   */
  tools?(body: RequestParams): PaidTools;
  /** Reads a whole response, or one event of a stream. */
  message(message: JsonObject): MessageFacts;
  /** Reads the provider's `usage` object. */
  usage(usage: JsonObject): Usage;
  /** What else the `usage` object says about the bill. */
  charges?(usage: JsonObject): Charges;
}

export interface PaidTools {
  readonly fees: readonly Fee[];
  /** The model that draws, if a tool makes images. */
  readonly imageModel?: string | undefined;
  /** Uses that are charged whatever the response says, since it does not count them. */
  readonly assumed?: Usage | undefined;
}

/** Adds the fee for a paid tool whose uses cannot be counted. */
export function withOtherTool(tools: PaidTools): PaidTools {
  return { ...tools, fees: [...tools.fees, 'otherTool'], assumed: { ...tools.assumed, otherTool: 1 } };
}

export interface Charges {
  /** The model that the totals belong to, if the requested one declined. */
  readonly fallbackModel?: string | undefined;
  /** Work that the totals leave out, which may be another model's. */
  readonly extras?: readonly Extra[] | undefined;
  /** The whole cost in dollars, as the provider states it. */
  readonly statedUsd?: number | undefined;
  /** How much of their usual price the tokens cost. Default: 100. */
  readonly tokenPercent?: number | undefined;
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
  /** Uses of tools that the usage does not count: those that this event adds, and all that the response lists. */
  readonly toolUse?: { readonly added?: Usage; readonly listed: Usage } | undefined;
  /** The model behind a tool that makes images, and what it reports. */
  readonly imageModel?: string | undefined;
  readonly imageUsage?: Usage | undefined;
  /** For each refusal by the model: whether it is free if it came before any output. */
  readonly freeRefusals?: readonly boolean[];
  readonly failed: boolean;
  /** Whether this is the chunk that `askingForUsage` adds to a stream. */
  readonly isOnlyUsage?: boolean;
}

interface Extra {
  readonly model: string | undefined;
  readonly usage: Usage;
  readonly isImage?: boolean;
}
