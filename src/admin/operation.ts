import type * as z from 'zod';
import { toDotPath } from 'zod/v4/core';
import type { RequestHeaders } from '../engine/observers.ts';
import type { Client } from '../engine/waiters.ts';
import { faultsOf } from '../policy/faults.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { Idempotency } from './idempotency.ts';
import { ApiError } from './problem.ts';
import { doneReply } from './replies/index.ts';

export const MAX_BODY_BYTES = 32_768;

/** All that `admin.chargeSecret` opens. */
export const CHARGE_PATHS: readonly string[] = ['/v1/charge', '/v1/hold', '/v1/settle', '/v1/release'];

export interface Context {
  readonly quotas: Quotas;
  readonly accountUrl?: (() => string | undefined) | undefined;
  readonly client?: Client | undefined;
  readonly request?: RequestHeaders | undefined;
  /** Present if the request has an `Idempotency-Key`. */
  readonly idempotency?: { readonly key: string; readonly replies: Idempotency } | undefined;
}

/** One `POST /v1/<name>`. The routes, the OpenAPI document and the support commands are all made from these. */
export interface Operation<Request = unknown, Reply = unknown> {
  readonly summary: string;
  readonly request: z.ZodType<unknown, Request>;
  readonly reply: z.ZodType<Reply>;
  /** The media type of a reply that is text. Without it, the reply is JSON. */
  readonly textType?: string;
  readonly takesIdempotencyKey?: boolean;
  /** Checks `body` against `request`, and acts on it. */
  run(body: unknown, context: Context): Promise<Reply>;
}

export function operation<Request, Body, Reply>(
  summary: string,
  request: z.ZodType<Body, Request>,
  reply: z.ZodType<Reply>,
  act: (body: Body, context: Context) => Promise<NoInfer<Reply>>,
): Operation<Request, Reply> {
  return { summary, request, reply, run: async (body, context) => act(parse(request, body), context) };
}

export function withIdempotencyKey<Request, Reply>(plain: Operation<Request, Reply>): Operation<Request, Reply> {
  return { ...plain, takesIdempotencyKey: true };
}

/** An operation whose reply is empty. */
export function change<Request, Body>(
  summary: string,
  request: z.ZodType<Body, Request>,
  act: (body: Body, quotas: Quotas) => Promise<unknown>,
): Operation<Request, object> {
  return operation(summary, request, doneReply, (body, { quotas }) => act(body, quotas).then(() => ({})));
}

/** Fails while the counter store is down, when `read` would give only the use that this process has seen. */
export async function readCounters<T>(quotas: Quotas, read: () => Promise<T>): Promise<T> {
  await quotas.ready();
  const result = await read();
  for (const [server, { message }] of quotas.outages) {
    throw new ApiError('counters-unavailable', `the counter store (${server}) does not answer: ${message}`);
  }
  return result;
}

function parse<Body>(schema: z.ZodType<Body>, body: unknown): Body {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  const lines = faultsOf(result.error).map(({ path, message }) => `${toDotPath(path) || 'body'}: ${message}`);
  throw new ApiError('invalid-request', lines.join('\n'));
}
