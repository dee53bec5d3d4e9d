// A client of the decision API. It runs wherever `fetch` does, so it imports only types from the rest of the package.

import type { MAX_UNITS } from '../model/limit.ts';
import type { Caller } from '../policy/caller.ts';
import { type Call, isOutage, QuotaError, type Server, send } from './transport.ts';
import type { Allowed, Client, ClientOptions, Cost, Held, Refused } from './types.ts';

export type * from './types.ts';
export { type Caller, QuotaError };

const MAX_MS = 600_000;
/** JSON has no infinity, and the library reserves no more than this for `upTo: { tokens: Infinity }`. */
const UNBOUNDED: typeof MAX_UNITS = 1_000_000_000_000;

type Reply = Refused | (Allowed & { readonly hold?: string });
/** The true cost for a settlement, or nothing for a release. */
type Closing = { readonly cost: Cost } | undefined;

/** Opens nothing, so it can be called at the top of a Worker, or for each request. */
export function connect(options: ClientOptions): Client {
  const { onOutage = 'deny', ...rest } = { ...options };
  check(onOutage === 'deny' || onOutage === 'allow', 'onOutage must be deny or allow');
  const server = serverOf(rest);

  async function decide(call: Call): Promise<Reply> {
    try {
      return { remaining: Infinity, ...(await send(server, call)) } as Reply;
    } catch (outage) {
      if (!isOutage(outage)) throw outage;
      return onOutage === 'allow' ? { allowed: true, remaining: Infinity, headers: {}, outage } : unavailable(outage);
    }
  }

  async function close(hold: string, closing: Closing): Promise<boolean> {
    const reply = await send(server, { operation: closing ? 'settle' : 'release', body: { hold, ...closing } });
    return (reply as { counted: boolean }).counted;
  }

  /**
   * Gives the id of a hold that was allowed in an outage. If only the replies were lost, its `Idempotency-Key` finds
   * the hold. Otherwise the hold is made now, which may mean waiting for a slot.
   */
  async function recover(call: Call): Promise<string> {
    const reply = (await send(server, { ...call, waitMs: server.timeoutMs, signal: undefined })) as Reply;
    if (reply.allowed) return reply.hold as string;
    throw new QuotaError('not-counted', `this hold was allowed in an outage, and is now refused as ${reply.reason}`);
  }

  return {
    charge: async (caller, options) => decide(callOf('charge', caller, { ...options })),
    async hold(caller, options) {
      const { waitMs = 0, signal, lifetimeMs, upTo, ...rest } = { ...options };
      check(isMs(waitMs), `waitMs must be a whole number of milliseconds from 0 to ${MAX_MS}`);
      const lifetime = lifetimeMs === undefined ? undefined : `${lifetimeMs}ms`;
      const call = { ...callOf('hold', caller, { ...rest, upTo: bounded(upTo), lifetime }), waitMs, signal };
      const reply = await decide(call);
      if (!reply.allowed) return reply;
      const { hold: id, ...decision } = reply;
      let known = id;
      const deliver = async (closing: Closing): Promise<void> => {
        known ??= await recover(call);
        await close(known, closing);
      };
      return { ...decision, id, ...closers(deliver) };
    },
    settle: (id, cost) => close(id, { cost }),
    release: (id) => close(id, undefined),
  };
}

function serverOf({ url, secret, timeoutMs = 5000, fetch = globalThis.fetch, ...unknown }: ClientOptions): Server {
  const [stray] = Object.keys(unknown);
  check(stray === undefined, `${stray} is unknown; the options are url, secret, onOutage, timeoutMs and fetch`);
  check(
    typeof url === 'string' && /^https?:\/\/[^\s@?#]+$/.test(url) && !/\/v1\/*$/.test(url) && URL.canParse(url),
    'url must be the admin address, with no password, query or /v1, such as http://127.0.0.1:9464',
  );
  // `fetch` would reject a bad header, and that would pass for an outage.
  check(
    typeof secret === 'string' && /^[!-~]{32,}$/.test(secret.trim()),
    'secret must be the value of admin.chargeSecret, which is 32 or more characters with no spaces',
  );
  check(isMs(timeoutMs) && timeoutMs > 0, `timeoutMs must be a whole number of milliseconds from 1 to ${MAX_MS}`);
  check(typeof fetch === 'function', 'fetch must be a function');
  return { url: url.replace(/\/+$/, ''), secret: secret.trim(), timeoutMs, fetch };
}

const isMs = (value: number): boolean => Number.isInteger(value) && value >= 0 && value <= MAX_MS;

function check(isRight: boolean, rule: string): void {
  if (!isRight) throw new QuotaError('invalid-options', rule);
}

/** The server checks the caller and the options. They are copied, since every try must send the same ones. */
function callOf(operation: 'charge' | 'hold', caller: Caller, options: object): Call {
  // The API takes no `client` or `keyId`, which matter only to the library's open responses.
  const body = structuredClone({ ...options, caller: { ...caller, client: undefined, keyId: undefined } });
  return { operation, body, key: crypto.randomUUID() };
}

function bounded(upTo: Cost | undefined): Cost | undefined {
  if (typeof upTo !== 'object' || upTo === null) return upTo;
  return Object.fromEntries(Object.entries(upTo).map(([unit, most]) => [unit, most === Infinity ? UNBOUNDED : most]));
}

/**
 * A hold's `settle` and `release`. Each call waits for the call before, and is sent only if that failed. A release
 * after a settlement that was not counted sends the settlement again, so a `release` in a `finally` never takes the
 * place of the true cost.
 */
function closers(close: (closing: Closing) => Promise<void>): Pick<Held, 'settle' | 'release'> {
  let closed: Promise<void> | undefined;
  let undelivered: Closing;
  function next(closing: Closing): Promise<void> {
    const attempt = (): Promise<void> =>
      close(closing ?? undelivered).catch((error: unknown) => {
        if (isOutage(error) || (error as QuotaError).code === 'not-counted') undelivered = closing ?? undelivered;
        throw error;
      });
    closed = closed ? closed.catch(attempt) : attempt();
    return closed;
  }
  return { settle: (cost) => next({ cost }), release: () => next(undefined) };
}

/** As the gateway refuses a call while its own store is away. */
function unavailable(outage: QuotaError): Refused {
  const refusal = { status: 503, reason: 'unavailable', scope: 'service' } as const;
  const body = JSON.stringify({
    type: 'https://iana.org/assignments/http-problem-types#temporary-reduced-capacity',
    title: 'Temporary Reduced Capacity',
    detail: 'The service cannot check quotas at the moment. This is not caused by your calls.',
    ...refusal,
  });
  const headers = { 'cache-control': 'no-store', 'content-type': 'application/problem+json' };
  return { allowed: false, remaining: 0, ...refusal, headers, body, outage };
}
