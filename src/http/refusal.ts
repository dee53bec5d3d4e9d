import { z } from 'zod';
import type { Caller } from '../policy/caller.ts';
import type { Refused } from '../quota/decision.ts';
import { detailOf } from './detail.ts';
import { policyName, rateLimitFields, wholeSeconds } from './fields.ts';
import { type Answer, problemAnswer } from './message.ts';

const TYPES = 'https://iana.org/assignments/http-problem-types';
const EXCEEDED = { type: `${TYPES}#quota-exceeded`, title: 'Quota Exceeded', status: 429 };
const REDUCED = { type: `${TYPES}#temporary-reduced-capacity`, title: 'Temporary Reduced Capacity', status: 503 };
const FORBIDDEN = { title: 'Forbidden', status: 403 };

/** Some SDKs ignore a longer wait and retry within seconds, unless told not to retry. */
const LONGEST_RETRY_MS = 60_000;

export const accountUrlSchema = z.url({
  protocol: /^https?$/,
  error: 'must be a full http or https URL, such as https://example.com/account',
});

export function refusalAnswer(refused: Refused, caller: Caller, nowMs: number, accountUrl?: string): Answer {
  const { reason, scope, violations } = refused;
  const headers = rateLimitFields(refused, caller, nowMs);
  const waitMs = refused.retryAfterMs === undefined ? undefined : Math.max(1, Math.ceil(refused.retryAfterMs));
  const waitSeconds = waitMs && wholeSeconds(waitMs);
  if (waitMs !== undefined) {
    headers['retry-after'] = `${waitSeconds}`;
    headers['retry-after-ms'] = `${waitMs}`;
  }
  // An outage ends by itself, even when nobody can say when.
  if (waitMs === undefined ? reason !== 'unavailable' : waitMs > LONGEST_RETRY_MS) headers['x-should-retry'] = 'false';
  const problem = {
    ...kindOf(refused),
    detail: detailOf(refused, caller, waitSeconds, accountUrl),
    'violated-policies': violations.map(policyName),
    reason,
    scope,
    'retry-after': waitSeconds,
    'retry-after-ms': waitMs,
  };
  return problemAnswer(problem, headers);
}

function kindOf({ reason, scope }: Refused): { title: string; status: number } {
  if (reason === 'paused' || reason === 'pending' || reason === 'denied') return FORBIDDEN;
  return reason === 'unavailable' || (reason === 'exhausted' && scope === 'service') ? REDUCED : EXCEEDED;
}
