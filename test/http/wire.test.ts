import { parseList } from 'structured-headers';
import { describe, expect, test } from 'vitest';
import { rateLimitFields } from '../../src/http/fields.ts';
import { mergeFields } from '../../src/http/merge.ts';
import { refusalAnswer } from '../../src/http/refusal.ts';
import { retryAdvice } from '../../src/http/refusal-detail.ts';

const AGENT = { user: 'u', agent: 'a' };
const NOW_MS = 1_800_000_000_000;
const period = { kind: 'rolling', perMs: 60_000 };
const limit = { key: 'requests/1m', name: '1m', unit: 'requests', period, size: 100, ceiling: 80, shadow: false };
const reading = { limit, allowance: 50, held: 50, used: 50, remaining: 0, resetMs: 11_200 };

function refuse(scope, changes = {}, refusing = limit) {
  const violations = [{ scope, limit: refusing, waitMs: 11_200 }];
  const refused = { allowed: false, reason: 'exhausted', scope, remaining: 0, retryAfterMs: 11_200, limits: [reading] };
  const answer = refusalAnswer({ ...refused, violations, ...changes }, AGENT, NOW_MS, 'https://example.com/account');
  return { ...answer, problem: JSON.parse(answer.body) };
}

const allow = (changes, person = false) =>
  rateLimitFields(
    { allowed: true, remaining: 7, limits: [{ ...reading, remaining: 7, ...changes }] },
    person ? { user: 'u', person } : AGENT,
    NOW_MS,
  );

test('a spent grant is a 429 with both spellings of the fields and a problem to act on', () => {
  const { status, headers, problem } = refuse('grant');
  expect(status).toBe(429);
  expect(headers).toEqual({
    'retry-after': '12',
    'retry-after-ms': '11200',
    ratelimit: '"grant_1m";r=0;t=12;a=0;w=12, "user_1m";r=50;t=12;a=50;w=12',
    'ratelimit-policy': '"grant_1m";q=50;w=60, "user_1m";q=100;w=60',
    'x-ratelimit-limit': '50',
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': '1800000012',
    'cache-control': 'no-store',
    'content-type': 'application/problem+json',
  });
  expect(problem).toMatchObject({
    type: 'https://iana.org/assignments/http-problem-types#quota-exceeded',
    'violated-policies': ['grant_1m'],
    'retry-after': 12,
  });
  expect(problem.detail).toMatch(/50 requests per 1m.*12 seconds.*https:\/\/example.com\/account/);
});

test('the person sees only the user limit, with what they can really spend', () => {
  expect(allow({ allowance: 100, used: 120 }, true).ratelimit).toBe('"user_1m";r=7;t=12;a=7;w=12');
});

test('an overrun never shows as a negative remainder', () => {
  expect(allow({ used: 120 }).ratelimit).toContain('"user_1m";r=0;');
});

test("a refusal by the agents' ceiling lists the policy that it names", () => {
  const { headers, problem } = refuse('agents');
  expect(problem['violated-policies']).toEqual(['agents_1m']);
  expect(headers['ratelimit-policy']).toContain('"agents_1m";q=80;w=60');
});

test.each([
  ['operator', 429],
  ['tenant', 429],
  ['service', 503],
])('a refusal by the %s comes first, as a %i that hides its size', (scope, status) => {
  const answer = refuse(scope, {}, { ...limit, size: 98_765, ceiling: 98_765 });
  expect(answer.status).toBe(status);
  expect(parseList(answer.headers.ratelimit).map(([name]) => name)).toEqual([`${scope}_1m`, 'grant_1m', 'user_1m']);
  expect(JSON.stringify(answer)).not.toContain('98765');
});

test.each([
  [{ period: { kind: 'rolling', perMs: 100 } }, ';w=1'],
  [{ period: { kind: 'calendar', resets: 'daily' } }, ';w=86400'],
  [{ period: { kind: 'calendar', resets: 'monthly' } }, ''],
  [{ unit: 'content-bytes' }, ';qu="content-bytes";w=60'],
  [{ unit: 'tokens' }, ';grantquota-unit="tokens";w=60'],
])('the policy of a limit with %j ends in %j', (changes, terms) => {
  expect(allow({ limit: { ...limit, ...changes } }, true)['ratelimit-policy']).toBe(`"user_1m";q=100${terms}`);
});

test.each([
  [0, '1', undefined],
  [60_000, '60', undefined],
  [60_001, '61', 'false'],
])('a wait of %i ms is Retry-After %s, with x-should-retry %s', (retryAfterMs, seconds, retry) => {
  const { headers } = refuse('grant', { retryAfterMs });
  expect([headers['retry-after'], headers['x-should-retry']]).toEqual([seconds, retry]);
});

test.each([
  ['too-costly', 429, 'false'],
  ['paused', 403, 'false'],
  ['pending', 403, 'false'],
  ['denied', 403, 'false'],
  ['unavailable', 503, undefined],
])('%s is a %i with no wait', (reason, status, retry) => {
  const limits = [{ ...reading, resetMs: Number.POSITIVE_INFINITY }];
  const answer = refuse('grant', { reason, limits, retryAfterMs: undefined });
  expect([answer.status, answer.headers['x-should-retry']]).toEqual([status, retry]);
  expect(JSON.stringify(answer)).not.toMatch(/retry-after|x-ratelimit-reset|Infinity/);
});

describe("the application's own rate-limit headers", () => {
  const merge = (theirs) => ({ ...theirs, ...mergeFields(allow({}, true), (name) => theirs[name]) });

  test('follow ours in the list, without repeating a name', () => {
    expect(merge({ ratelimit: 'burst;a=1, "USER_1m";a=9' }).ratelimit).toBe('"user_1m";r=7;t=12;a=7;w=12, burst;a=1');
  });

  test("stay as they are in an older draft's form", () => {
    const theirs = { ratelimit: 'limit=5, remaining=1, reset=3', 'ratelimit-policy': '5;w=10' };
    expect(merge(theirs)).toMatchObject(theirs);
  });

  test('keep the legacy fields only if they have less left', () => {
    const theirs = (remaining) => ({ 'x-ratelimit-limit': '9', 'x-ratelimit-remaining': remaining });
    expect(merge(theirs('0'))).toMatchObject(theirs('0'));
    expect(merge(theirs('8'))).toMatchObject({ 'x-ratelimit-limit': '100', 'x-ratelimit-remaining': '7' });
  });
});

test('slots are sent only when they refuse', () => {
  const slots = { ...limit, key: 'slots', name: 'slots', period: { kind: 'concurrent', perMs: 30_000 } };
  expect(allow({ limit: slots })).toEqual({});
  const { headers } = refuse('grant', { limits: [{ ...reading, limit: slots }] }, slots);
  expect(headers['ratelimit-policy']).toContain('"grant_slots";q=50;qu="concurrent-requests"');
});

describe('a budget in money', () => {
  const budget = (resets) => {
    const period = { kind: 'calendar', resets, timeZone: 'UTC' };
    return { ...limit, key: `microusd/${resets}`, name: `microusd_${resets}`, unit: 'microusd', period, size: 20e6 };
  };
  const refusal = (limit, violation = {}, caller = AGENT) => {
    const violations = [{ scope: 'grant', limit, waitMs: 1000, ...violation }];
    const limits = [{ ...reading, limit, allowance: 2_500_000 }];
    const refused = { allowed: false, reason: 'exhausted', scope: 'grant', retryAfterMs: 1000, violations, limits };
    const { headers, body } = refusalAnswer(refused, caller, NOW_MS);
    return { headers, detail: JSON.parse(body).detail };
  };

  test('is dollars in words, and whole millionths in headers', () => {
    const { headers, detail } = refusal(budget('weekly'));
    expect(detail).toContain('($2.50 per calendar week for this agent)');
    expect(headers['ratelimit-policy']).toContain(
      '"grant_microusd_weekly";q=2500000;grantquota-unit="microusd";w=604800',
    );
  });

  test('is not called a calendar month where it follows a billing day', () => {
    expect(refusal(budget('monthly')).detail).toContain('per calendar month');
    expect(refusal(budget('monthly'), {}, { ...AGENT, renewsOn: 15 }).detail).toContain('per billing month');
  });

  test('is not called spent while it is only reserved, and invites a retry', () => {
    const { headers, detail } = refusal(budget('monthly'), { reserved: true });
    expect(detail).toMatch(/is held for calls that are still running\. Retry in 1 second\. .*bounds its output/);
    expect(headers['x-should-retry']).toBeUndefined();
  });
});

test.for([
  [1, '1 second'],
  [120, '120 seconds'],
  [121, '3 minutes'],
  [7201, '3 hours'],
  [90_000, '25 hours'],
  [2_570_188, '30 days'],
])('a wait of %i seconds is told as %s, which is never too early', ([seconds, words]) => {
  expect(retryAdvice(seconds)).toBe(` Retry in ${words}.`);
});
