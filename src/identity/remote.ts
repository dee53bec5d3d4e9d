import { redactUrls } from '../common/redact.ts';

const DEADLINE_MS = 5000;
const MAX_DOCUMENT_BYTES = 1024 * 1024;

interface JsonRequest extends Pick<RequestInit, 'method' | 'body' | 'signal'> {
  readonly headers?: Readonly<Record<string, string>>;
  /** Statuses that mean "nothing found". They give `null` instead of an error. */
  readonly empty?: readonly number[];
}

export const deadline = (): AbortSignal => AbortSignal.timeout(DEADLINE_MS);

/**
 * The JSON at a configured URL, bounded in time and size, with no redirects. No error holds any of the body, or the
 * URL's query or password.
 */
export function fetchJson(fetch: typeof globalThis.fetch, url: string, request: JsonRequest): Promise<unknown> {
  return requestJson(fetch, url, request).catch(({ message, cause }: Error) => {
    // The error is not kept as a cause, since some runtimes put the whole URL in its message or its other fields.
    throw new Error(redactUrls(cause instanceof Error && cause.message ? `${message}: ${cause.message}` : message));
  });
}

async function requestJson(fetch: typeof globalThis.fetch, url: string, request: JsonRequest): Promise<unknown> {
  const { empty = [], headers, signal = deadline(), ...rest } = request;
  const response = await fetch(url, {
    ...rest,
    signal,
    redirect: 'manual',
    headers: { accept: 'application/json', ...headers },
  });
  if (response.status === 200) return readJson(response.body, url, MAX_DOCUMENT_BYTES);
  await response.body?.cancel();
  if (empty.includes(response.status)) return null;
  throw new Error(`${url} answered ${response.status}`);
}

/** No error holds any of the body. */
export function readJson(body: Response['body'], url: string, maxBytes: number): Promise<unknown> {
  return new Response(body?.pipeThrough(sizeLimit(url, maxBytes))).json().catch((error: unknown) => {
    throw error instanceof SyntaxError ? new Error(`${url} did not answer with JSON`) : error;
  });
}

function sizeLimit(url: string, maxBytes: number): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0;
  return new TransformStream({
    transform(chunk, controller) {
      bytes += chunk.length;
      if (bytes > maxBytes) throw new Error(`${url} sent more than ${maxBytes} bytes`);
      controller.enqueue(chunk);
    },
  });
}
