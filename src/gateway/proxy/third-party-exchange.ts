import { brotliDecompressSync, unzipSync } from 'node:zlib';
import type { Dispatcher } from 'undici';
import { type Answer, problem } from '../../http/message.ts';
import { DESCRIBES_BYTES } from '../../llm/admission.ts';
import { Exchange } from './exchange.ts';
import { type UpstreamHeaders, withoutHeaders } from './response-headers.ts';

type Controller = Dispatcher.DispatchController;

export class KeyRefused extends Error {
  readonly answer: Answer;

  constructor(status: number) {
    super(`it answered ${status} to the key in upstreamHeaders`);
    const detail = `The provider answered ${status} to this gateway's own key. Your credentials are not the cause: tell the operator.`;
    this.answer = problem(502, detail, { 'x-should-retry': 'false' });
  }
}

/** The refusals in which providers name the account. */
const NAMES_ACCOUNT = new Set([402, 403, 413, 429]);
const MAX_REFUSAL_BYTES = 1024 * 1024;

/** The ids of OpenAI's and Groq's accounts, of Anthropic's and xAI's, and of Google's projects. */
const ACCOUNT_ID =
  /\b(?:org[-_]|proj_)(?=[a-z]*[A-Z\d])\w+|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b(?<=\b(?:[Oo]rg|[Tt]eam|[Ww]orkspace)[^",]{36,60})|(?<=\bproject(?:s\/|_number:))[\w-]+/g;

/** A 403 is relayed only if it is about what the request names, such as an expired cache, and not about the key. */
const ABOUT_THE_REQUEST = /cache|\bfile|\bmodel|moderation/i;
const ABOUT_THE_KEY = /key|bearer|credential|secret|\btoken\b/i;

/**
 * Keeps the account at a third party out of its refusals. A 401, or a 403 that may be about the key, becomes a failure:
 * providers quote the key in those, and a client would blame its own. Other refusals lose the account's ids.
 */
export class ThirdPartyExchange extends Exchange {
  /** A refusal, which is held back until it is whole. */
  #refusal: { status: number; headers: UpstreamHeaders; chunks: Buffer[]; bytes: number } | undefined;

  override onResponseStart(controller: Controller, status: number, headers: UpstreamHeaders): void {
    if (status === 401) controller.abort(new KeyRefused(status));
    else if (NAMES_ACCOUNT.has(status)) {
      this.retry = undefined;
      this.#refusal = { status, headers, chunks: [], bytes: 0 };
    } else super.onResponseStart(controller, status, headers);
  }

  override onResponseData(controller: Controller, chunk: Buffer): void {
    const refusal = this.#refusal;
    if (!refusal) super.onResponseData(controller, chunk);
    else {
      refusal.chunks.push(chunk);
      refusal.bytes += chunk.length;
      if (refusal.bytes > MAX_REFUSAL_BYTES) controller.abort(new Error(`its ${refusal.status} is over 1 MiB`));
    }
  }

  override onResponseEnd(controller: Controller, trailers?: UpstreamHeaders): void {
    if (this.#refusal) {
      const { status, headers, chunks } = this.#refusal;
      this.#refusal = undefined;
      const text = textOf(Buffer.concat(chunks), headers['content-encoding']);
      if (status === 403 && (!ABOUT_THE_REQUEST.test(text) || ABOUT_THE_KEY.test(text))) {
        this.onResponseError(controller, new KeyRefused(status));
        return;
      }
      const body = Buffer.from(text.replace(ACCOUNT_ID, '(hidden)'), 'latin1');
      const length = { 'content-length': String(body.length) };
      super.onResponseStart(controller, status, { ...withoutHeaders(headers, DESCRIBES_BYTES), ...length });
      super.onResponseData(controller, body);
    }
    super.onResponseEnd(controller, trailers);
  }
}

/** A character for each byte. A body that cannot be decompressed cannot be checked, and is left out. */
function textOf(body: Buffer, coding: UpstreamHeaders[string]): string {
  const name = String(coding ?? 'identity').toLowerCase();
  if (name === 'identity') return body.toString('latin1');
  try {
    const decompress = name === 'br' ? brotliDecompressSync : unzipSync;
    return decompress(body, { maxOutputLength: MAX_REFUSAL_BYTES }).toString('latin1');
  } catch {
    return '';
  }
}
