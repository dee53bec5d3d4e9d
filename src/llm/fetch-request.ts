import { readJsonBytes } from '../http/body.ts';
import type { GuardRequest } from '../http/message.ts';
import { MAX_BODY_BYTES, SHAPES_RESPONSE } from './admission.ts';

const LONG_BODY_BYTES = 64 * 1024;

/** The arguments of one call to `fetch`. They are not made into a `Request` unless they must be, since that is slow. */
export class FetchRequest implements GuardRequest {
  readonly url: URL;
  readonly method: string;
  readonly target: string;
  readonly signal: AbortSignal | undefined;
  readonly #input: string | URL | Request;
  readonly #init: RequestInit;
  readonly #headers: Headers;
  /** The body as it came, once it has been taken from a source that can be read only once. */
  #taken: Buffer | undefined;
  /** The bytes of a body that came as a string. */
  #encoded: Buffer | undefined;

  constructor(input: string | URL | Request, init: RequestInit = {}) {
    const request = typeof input === 'object' && 'url' in input ? input : undefined;
    const headers = init.headers ?? request?.headers;
    this.url = new URL(request?.url ?? (input as string | URL));
    this.method = (init.method ?? request?.method ?? 'GET').toUpperCase();
    this.target = this.url.pathname + this.url.search;
    this.signal = init.signal ?? request?.signal;
    this.#input = input;
    this.#init = init;
    this.#headers = headers instanceof Headers ? headers : new Headers(headers);
  }

  header(name: string): string | undefined {
    return this.#headers.get(name) ?? undefined;
  }

  /** The body's JSON, decompressed. It throws `BadBody` for any other body. */
  readBody(): Promise<Buffer> {
    const { body } = this.#init;
    if (typeof body === 'string') this.#encoded = Buffer.from(body);
    const source = {
      readAtOnce: () => this.#encoded,
      [Symbol.asyncIterator]: () => this.#take(),
    };
    return readJsonBytes(source, (name) => this.header(name), MAX_BODY_BYTES);
  }

  /** Sends the request as it came. */
  send(fetch: typeof globalThis.fetch): Promise<Response> {
    return fetch(this.#input, this.#taken ? { ...this.#init, body: new Blob([this.#taken]) } : this.#init);
  }

  /** Sends `body` in place of its own, and asks for a response whose usage can be read. */
  async sendMetered(fetch: typeof globalThis.fetch, body: Buffer, signal: AbortSignal): Promise<Response> {
    const isDropped = (name: string): boolean =>
      name === 'content-length' || name === 'content-encoding' || SHAPES_RESPONSE.test(name);
    const fields = [...this.#headers];
    const kept = fields.filter(([name]) => !isDropped(name));
    const headers = kept.length < fields.length ? new Headers(kept) : this.#headers;
    const init = { ...this.#init, headers, signal };
    // To encode a long string again takes milliseconds. But a `fetch` of the application's own may expect a string, and
    // Node 20's cannot follow a redirect with bytes.
    if (body.length > LONG_BODY_BYTES && fetch === globalThis.fetch) {
      const response = await fetch(this.#input, { ...init, body, redirect: 'manual' });
      if (response.status < 300 || response.status > 399) return response;
      await response.body?.cancel();
    }
    return fetch(this.#input, { ...init, body: this.#textOf(body) });
  }

  /** Decodes only what the meter has changed, which is usually at the end of the client's own string. */
  #textOf(body: Buffer): string {
    const encoded = this.#encoded;
    if (!encoded) return body.toString();
    const text = this.#init.body as string;
    if (body === encoded) return text;
    const end = encoded.lastIndexOf('}');
    if (!body.subarray(0, end).equals(encoded.subarray(0, end))) return body.toString();
    return text.slice(0, text.lastIndexOf('}')) + body.toString('utf8', end);
  }

  async *#take(): AsyncGenerator<Buffer> {
    this.#taken = Buffer.from(await new Request(this.#input, this.#init).arrayBuffer());
    yield this.#taken;
  }
}
