const DEADLINE_MS = 5000;
const MAX_DOCUMENT_BYTES = 1024 * 1024;

export interface Question extends Pick<RequestInit, 'method' | 'body' | 'signal'> {
  readonly headers?: Readonly<Record<string, string>>;
  /** Statuses that are an answer too, which is given as `null`. */
  readonly empty?: readonly number[];
}

export const deadline = (): AbortSignal => AbortSignal.timeout(DEADLINE_MS);

/** The JSON at a configured URL, bounded in time and size, with no redirects. No error holds any of the body. */
export async function fetchJson(fetch: typeof globalThis.fetch, url: string, question: Question): Promise<unknown> {
  const { empty = [], headers, signal = deadline(), ...rest } = question;
  const response = await fetch(url, {
    ...rest,
    signal,
    redirect: 'manual',
    headers: { accept: 'application/json', ...headers },
  });
  if (response.status === 200) {
    return new Response(response.body?.pipeThrough(sizeLimit(url))).json().catch((error: unknown) => {
      throw error instanceof SyntaxError ? new Error(`${url} did not answer with JSON`) : error;
    });
  }
  await response.body?.cancel();
  if (empty.includes(response.status)) return null;
  throw new Error(`${url} answered ${response.status}`);
}

function sizeLimit(url: string): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0;
  return new TransformStream({
    transform(chunk, controller) {
      bytes += chunk.length;
      if (bytes > MAX_DOCUMENT_BYTES) throw new Error(`${url} sent more than ${MAX_DOCUMENT_BYTES} bytes`);
      controller.enqueue(chunk);
    },
  });
}
