// One attempt at a delivery, in the form of https://www.standardwebhooks.com.

import { createHmac } from 'node:crypto';
import { redactUrls } from '../../common/redact.ts';
import type { Delivery } from '../../settings/events/store.ts';
import { type EventType, signingKeyOf, type WebhookOptions } from './schema.ts';

export const TIMEOUT_MS = 15_000;

export interface Failure {
  readonly reason: string;
  /** Absent if the receiver gave no answer. */
  readonly status?: number;
  readonly retryAfterMs?: number;
}

/** Under 20 kB: `data` has at most a short name and three ids of 512 characters, at up to six bytes a character. */
export function bodyOf(type: EventType, data: object, now: number): string {
  return JSON.stringify({ type, timestamp: new Date(now).toISOString(), data });
}

/** Resolves to nothing if the receiver took the delivery. It never rejects. */
export async function post(
  { url, id, body }: Delivery,
  secrets: WebhookOptions['secret'],
  now: number,
  controller: AbortController,
): Promise<Failure | undefined> {
  const timestamp = String(Math.floor(now / 1000));
  const sign = (secret: string): string =>
    `v1,${createHmac('sha256', signingKeyOf(secret)).update(`${id}.${timestamp}.${body}`).digest('base64')}`;
  const timer = setTimeout(() => controller.abort(new Error(`no answer in ${TIMEOUT_MS / 1000} s`)), TIMEOUT_MS);
  try {
    const response = await fetch(url, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        'user-agent': 'grantquota',
        'webhook-id': id,
        'webhook-timestamp': timestamp,
        'webhook-signature': [secrets].flat().map(sign).join(' '),
      },
      body,
      redirect: 'manual',
      signal: controller.signal,
    });
    // Only the status matters, so a body that is huge or never ends costs nothing.
    response.body?.cancel().catch(() => {});
    const { ok, status, headers } = response;
    if (ok) return undefined;
    return { reason: `status ${status}`, status, retryAfterMs: waitOf(headers.get('retry-after') ?? '', now) };
  } catch (error) {
    const { message, code } = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    return { reason: redactUrls(message || String(code)) };
  } finally {
    clearTimeout(timer);
  }
}

/** `Retry-After` has seconds or a date. */
function waitOf(retryAfter: string, now: number): number {
  return (/^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - now) || 0;
}
