import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { QuotaError } from '../common/errors.ts';
import { isSecret } from '../common/secrets.ts';
import type { RequestHeaders } from '../engine/observers.ts';
import type { Client } from '../engine/waiters.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { Idempotency } from './idempotency.ts';
import { openApiDocument } from './openapi.ts';
import { CHARGE_PATHS, type Context, MAX_BODY_BYTES, type Operation } from './operation.ts';
import { OPERATIONS } from './operations.ts';
import { ApiError, problemResponse } from './problem.ts';

interface DecisionApiOptions {
  readonly quotas: Quotas;
  /** The bearer token that opens every operation. */
  readonly secret?: string | undefined;
  /** A bearer token that opens only `CHARGE_PATHS`. */
  readonly chargeSecret?: string | undefined;
  /** Gives the page that refusals link to, which a reload may change. */
  readonly accountUrl?: Context['accountUrl'];
  /** Told of failures that are not the client's fault. */
  readonly onError?: ((error: Error, request: RequestHeaders) => void) | undefined;
}

/** Quotas over HTTP, under `/v1`, for programs in any language. */
export function decisionApi(options: DecisionApiOptions): (request: Request, client?: Client) => Promise<Response> {
  const { quotas, secret, chargeSecret, accountUrl, onError } = options;
  if (secret === '' || chargeSecret === '' || secret === chargeSecret) {
    throw new QuotaError(
      'invalid-options',
      'give a secret, a chargeSecret or both; they must differ, and not be empty',
    );
  }
  const replies = new Idempotency(internalsOf(quotas).counters);

  const app = new Hono<{ Bindings: { client: Client | undefined } }>();
  app.onError((error, c) => problemResponse(error, (cause) => onError?.(cause, c.req)));
  app.use((c, next) => {
    const given = /^bearer +(.+)$/i.exec(c.req.header('authorization') ?? '')?.[1] ?? '';
    const isCharger = chargeSecret !== undefined && isSecret(given, chargeSecret);
    if (isCharger && !CHARGE_PATHS.includes(c.req.path)) {
      const detail = `admin.chargeSecret opens only ${CHARGE_PATHS.join(', ')}; anything else needs admin.secret`;
      throw new ApiError('charge-only', detail);
    }
    if (!isCharger && (secret === undefined || !isSecret(given, secret))) {
      const detail = 'send admin.secret or admin.chargeSecret as "Authorization: Bearer <secret>"';
      throw new ApiError('wrong-secret', detail, { 'www-authenticate': 'Bearer' });
    }
    c.header('cache-control', 'no-store');
    return next();
  });
  app.use(bodyLimit({ maxSize: MAX_BODY_BYTES, onError: tooLarge }));
  app.get('/v1/openapi.json', (c) => c.json(openApiDocument()));
  for (const [name, { run, textType }] of Object.entries<Operation>(OPERATIONS)) {
    app.post(`/v1/${name}`, async (c) => {
      const key = c.req.header('idempotency-key');
      const idempotency = key === undefined ? undefined : { key, replies };
      const reply = await run(await c.req.json().catch(notJson), {
        quotas,
        accountUrl,
        idempotency,
        client: c.env.client,
        request: c.req,
      });
      return textType ? c.body(reply as string, 200, { 'content-type': textType }) : c.json(reply as object);
    });
    app.all(`/v1/${name}`, () => {
      throw new ApiError('wrong-method', 'use POST, with a JSON body', { allow: 'POST' });
    });
  }
  app.all('*', () => {
    throw new ApiError('unknown-path', `the paths under /v1/ are ${Object.keys(OPERATIONS).join(', ')}`);
  });
  return async (request, client) => app.fetch(request, { client });
}

function tooLarge(): never {
  throw new ApiError('too-large', `the body must be at most ${MAX_BODY_BYTES} bytes`);
}

function notJson(cause: Error): never {
  throw new ApiError('invalid-request', `the body must be JSON: ${cause.message}`);
}
