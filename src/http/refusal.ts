import * as z from 'zod';
import type { Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import { policyName, rateLimitFields, wholeSeconds } from './fields.ts';
import { type Answer, type Problem, problemAnswer } from './message.ts';
import { detailOf } from './refusal-detail.ts';

const TYPES = 'https://iana.org/assignments/http-problem-types';
const EXCEEDED = { type: `${TYPES}#quota-exceeded`, title: 'Quota Exceeded', status: 429 };
const REDUCED = { type: `${TYPES}#temporary-reduced-capacity`, title: 'Temporary Reduced Capacity', status: 503 };
const FORBIDDEN = { title: 'Forbidden', status: 403 };

/** Some SDKs ignore a longer wait and retry within seconds, unless told not to retry. */
const LONGEST_RETRY_MS = 60_000;

export const accountUrlSchema = z
  .url({
    protocol: /^https?$/,
    error: 'must be a full http or https URL, such as https://example.com/account',
  })
  .refine((url) => !/^\w+:\/\/[^/?#]*@/.test(url), 'must have no user or password, since every refused caller sees it');

interface RefusalProblem extends Problem {
  readonly 'retry-after': number | undefined;
  readonly 'retry-after-ms': number | undefined;
}

export function refusalProblem(refused: Refused, caller: Caller, accountUrl?: string): RefusalProblem {
  const { reason, scope, violations, retryAfterMs } = refused;
  const waitMs = retryAfterMs === undefined ? undefined : Math.max(1, Math.ceil(retryAfterMs));
  const waitSeconds = waitMs && wholeSeconds(waitMs);
  const { type, title, status } = kindOf(refused);
  return {
    type,
    title,
    status,
    detail: detailOf(refused, caller, waitSeconds, accountUrl),
    'violated-policies': violations.map(policyName),
    reason,
    scope,
    'retry-after': waitSeconds,
    'retry-after-ms': waitMs,
  };
}

export function refusalAnswer(refused: Refused, caller: Caller, nowMs: number, accountUrl?: string): Answer {
  const problem = refusalProblem(refused, caller, accountUrl);
  const headers = rateLimitFields(refused, caller, nowMs);
  const waitMs = problem['retry-after-ms'];
  if (waitMs !== undefined) {
    headers['retry-after'] = `${problem['retry-after']}`;
    headers['retry-after-ms'] = `${waitMs}`;
  }
  // An outage ends by itself, even when nobody can say when.
  const isHopeless = waitMs === undefined ? refused.reason !== 'unavailable' : waitMs > LONGEST_RETRY_MS;
  if (isHopeless) headers['x-should-retry'] = 'false';
  return problemAnswer(problem, headers);
}

function kindOf({ reason, scope }: Refused): { type?: string; title: string; status: number } {
  if (reason === 'paused' || reason === 'pending' || reason === 'denied') return FORBIDDEN;
  return reason === 'unavailable' || (reason === 'exhausted' && scope === 'service') ? REDUCED : EXCEEDED;
}
