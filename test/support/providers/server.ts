import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { brotliCompressSync, constants, gzipSync } from 'node:zlib';
import { type Api, type Completion, FORMATS, inputOf } from './formats.ts';

export const PROVIDER_KEY = 'the-provider-key';

/** How the mock answers one request. */
export interface Script extends Pick<Completion, 'pieces' | 'tokens'> {
  /** Answers with this status and an error. */
  status?: number;
  /**
   * Stops after the text of a stream, or halfway through a whole response. The mock then sends an `error` event,
   * has its connection `cut`, or goes `quiet`.
   */
  stop?: 'error' | 'cut' | 'quiet';
  /** Used if the request accepts it. */
  encoding?: 'identity' | 'gzip' | 'br';
  /** The size of the next write, in bytes. By default there is one write. */
  writeSize?: () => number;
}

const PATHS: [RegExp, Api][] = [
  [/^\/v1\/chat\/completions$/, 'chat'],
  [/^\/v1\/responses$/, 'responses'],
  [/^\/v1\/embeddings$/, 'embeddings'],
  [/^\/v1\/messages$/, 'anthropic'],
  [
    /^\/v1beta\/models\/(?<model>[^:]+):(generateContent|countTokens|(?<sse>streamGenerateContent\?alt=sse))$/,
    'gemini',
  ],
];

const keyOf = (api: Api, { headers }: IncomingMessage) =>
  ({ anthropic: headers['x-api-key'], gemini: headers['x-goog-api-key'] })[api] ??
  headers.authorization?.replace('Bearer ', '');

/** One handler that stands in for OpenAI, Anthropic and Gemini. It wants `PROVIDER_KEY` where each of them would. */
export function mockProviders(scriptFor: (request: IncomingMessage) => Script | Promise<Script>): RequestListener {
  return async (request, response) => {
    const [pattern, api] = PATHS.find(([pattern]) => pattern.test(request.url)) ?? [];
    const body = await json(request).catch(() => undefined);
    if (!api || !body) return void response.writeHead(api ? 400 : 404).end();
    const { model = body.model, sse = body.stream } = pattern.exec(request.url).groups ?? {};
    const format = FORMATS[api];
    const script = await scriptFor(request);
    const status = keyOf(api, request) === PROVIDER_KEY ? (script.status ?? 200) : 401;
    const completion = { ...script, model, includeUsage: body.stream_options?.include_usage };

    response.statusCode = status;
    response.setHeader('content-type', sse && status === 200 ? 'text/event-stream' : 'application/json');
    if (status !== 200) {
      response.setHeader('retry-after-ms', '1');
      return send(response, JSON.stringify(format.error(status)), { ...script, stop: undefined });
    }
    if (request.url.endsWith(':countTokens')) {
      return send(response, JSON.stringify({ totalTokens: inputOf(script.tokens) }), script);
    }
    if (!sse) {
      const whole = JSON.stringify(format.whole(completion), null, 2);
      return send(response, script.stop ? whole.slice(0, whole.length / 2) : whole, script);
    }
    const { head, text, tail } = format.stream(completion);
    const ending = script.stop ? { error: [format.errorEvent] }[script.stop] : tail;
    return send(response, [...head, ...text, ...(ending ?? [])].join(''), script);
  };
}

async function send(response: ServerResponse, text: string, { stop, encoding = 'identity', writeSize }: Script) {
  const ends = stop !== 'cut' && stop !== 'quiet';
  let bytes = Buffer.from(text);
  if (encoding !== 'identity' && response.req.headers['accept-encoding']?.includes(encoding)) {
    response.setHeader('content-encoding', encoding);
    bytes = compress(bytes, encoding, ends);
  }
  if (!writeSize && ends) return void response.end(bytes);
  for (let start = 0; start < bytes.length && !response.destroyed; await nextTurn()) {
    const end = start + (writeSize?.() ?? bytes.length);
    response.write(bytes.subarray(start, end));
    start = end;
  }
  if (ends) response.end();
  else if (stop === 'cut') response.socket?.end();
}

/** A body that does not end is only flushed, as a live stream is after each event. */
function compress(bytes: Buffer, encoding: 'gzip' | 'br', ends: boolean): Buffer {
  if (encoding === 'gzip') return gzipSync(bytes, ends ? {} : { finishFlush: constants.Z_SYNC_FLUSH });
  const params = { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_LGWIN]: 16 };
  return brotliCompressSync(bytes, { params, ...(!ends && { finishFlush: constants.BROTLI_OPERATION_FLUSH }) });
}
