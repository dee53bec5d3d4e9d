// Sends one operation to the decision API, again and again until it is answered or its deadline has passed.

const FIRST_BACKOFF_MS = 25;

/**
 * `code` is one of the decision API's, or the client's own: `invalid-options`, `invalid-reply`, `not-counted` or, in an
 * outage, `unavailable`.
 */
export class QuotaError extends Error {
  override readonly name = 'QuotaError';
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export const isOutage = (error: unknown): error is QuotaError =>
  error instanceof QuotaError && error.code === 'unavailable';

export interface Server {
  /** With no slash at its end. */
  readonly url: string;
  readonly secret: string;
  readonly timeoutMs: number;
  readonly fetch: (url: string, init: RequestInit) => Promise<Response>;
}

export interface Call {
  readonly operation: 'charge' | 'hold' | 'settle' | 'release';
  readonly body: object;
  /** The `Idempotency-Key`. A settle or release needs none, since only the first counts. */
  readonly key?: string | undefined;
  /** How long the server may wait for a slot, over all tries. */
  readonly waitMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
}

type Try = { readonly reply: object } | { readonly failure: unknown; readonly retryAfterMs?: number };

/** Rejects with `unavailable` if the server was away. Any other error is a mistake that no retry would mend. */
export async function send(server: Server, call: Call): Promise<object> {
  const { url, timeoutMs } = server;
  const waitEndsAt = performance.now() + (call.waitMs ?? 0);
  const deadline = waitEndsAt + timeoutMs;
  let backoffMs = FIRST_BACKOFF_MS;
  for (;;) {
    call.signal?.throwIfAborted();
    const waitMs = Math.max(0, Math.ceil(waitEndsAt - performance.now()));
    // Half of the timeout is left for another try, in case this one's reply is lost.
    const tried = await tryOnce(server, call, waitMs, Math.min(waitMs + timeoutMs / 2, deadline - performance.now()));
    if ('reply' in tried) return tried.reply;
    call.signal?.throwIfAborted();
    const pauseMs = Math.max(tried.retryAfterMs ?? 0, backoffMs * (0.5 + Math.random() / 2));
    // A server that is down has no slot to wait for, so `waitMs` adds no pauses unless the server asks for them.
    if (backoffMs > timeoutMs / 2 || performance.now() + pauseMs >= deadline) {
      const message = `${url} did not answer a ${call.operation} in time: ${String(tried.failure)}`;
      throw new QuotaError('unavailable', message, { cause: tried.failure });
    }
    if (!tried.retryAfterMs) backoffMs *= 2;
    await new Promise<void>((resolve) => after(pauseMs, call.signal, resolve));
  }
}

async function tryOnce({ url, secret, fetch }: Server, call: Call, waitMs: number, limitMs: number): Promise<Try> {
  const target = `${url}/v1/${call.operation}`;
  const body = JSON.stringify(call.waitMs ? { ...call.body, wait: `${waitMs}ms` } : call.body, keepNonFinite);
  const headers = {
    authorization: `Bearer ${secret}`,
    'content-type': 'application/json',
    ...(call.key && { 'idempotency-key': call.key }),
  };
  const aborter = new AbortController();
  const cancel = after(limitMs, call.signal, () => aborter.abort());
  let response: Response;
  let text: string;
  try {
    response = await fetch(target, { method: 'POST', headers, body, redirect: 'manual', signal: aborter.signal });
    text = await response.text();
  } catch (failure) {
    return { failure };
  } finally {
    cancel();
  }

  const { status } = response;
  const reply = membersOf(text);
  if (status === 200 && typeof reply[call.key ? 'allowed' : 'counted'] === 'boolean') return { reply };
  const failure =
    typeof reply.code === 'string' && typeof reply.detail === 'string'
      ? new QuotaError(reply.code, reply.detail)
      : new QuotaError('invalid-reply', `${target} answered ${status}, and not as the decision API; check url`);
  // The API's own 500 may be a misconfigured store. Any other 5xx is a store or a gateway that is away.
  const isAway = status === 500 ? failure.code === 'invalid-reply' : status > 500;
  if (!isAway && failure.code !== 'in-progress' && failure.code !== 'too-many-replies') throw failure;
  return { failure, retryAfterMs: Number(response.headers.get('retry-after')) * 1000 || 0 };
}

/** JSON would turn NaN into null, which the API takes for the default cost. As text, it is refused. */
function keepNonFinite(_key: string, value: unknown): unknown {
  return typeof value === 'number' && !Number.isFinite(value) ? String(value) : value;
}

function membersOf(json: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(json));
  } catch {
    return {};
  }
}

/** Calls `act` after `delayMs`, or sooner if `signal` aborts. Returns a function that cancels both. */
function after(delayMs: number, signal: AbortSignal | undefined, act: () => void): () => void {
  const cancel = (): void => {
    clearTimeout(timer);
    signal?.removeEventListener('abort', fire);
  };
  const fire = (): void => {
    cancel();
    act();
  };
  const timer = setTimeout(fire, delayMs);
  signal?.addEventListener('abort', fire);
  return cancel;
}
