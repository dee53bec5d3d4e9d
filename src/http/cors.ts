import * as z from 'zod';
import { section } from '../policy/faults.ts';
import type { Answer, Fields, GuardRequest } from './message.ts';
import { methodsOf } from './spellings.ts';

const ORIGIN_RULE = 'must be a scheme and host with no path or wildcard, such as https://app.example.com, or "*" alone';

const originSchema = z.string({ error: ORIGIN_RULE }).transform((text, context): string => {
  if (text === '*') return text;
  if (!/^[a-z][a-z\d+.-]*:\/\/[^\s/?#@*]+\/?$/i.test(text) || !URL.canParse(text)) {
    context.addIssue(ORIGIN_RULE);
    return z.NEVER;
  }
  // Not `origin`, which is "null" for the schemes of extensions and hybrid apps.
  const { protocol, host } = new URL(text);
  return `${protocol}//${host}`;
});

export const corsSchema = section({
  origins: z.array(originSchema, { error: 'must be a list of origins, such as [https://app.example.com]' }),
});

export type Cors = z.output<typeof corsSchema>;
export type CorsInput = z.input<typeof corsSchema>;

/**
 * A browser's preflight has no body, credentials or method override. A request with any of them is an ordinary call.
 */
export function isPreflight(request: GuardRequest): boolean {
  return (
    request.method === 'OPTIONS' &&
    request.header('origin') !== undefined &&
    request.header('access-control-request-method') !== undefined &&
    request.header('transfer-encoding') === undefined &&
    Number(request.header('content-length') ?? 0) === 0 &&
    !request.header('authorization') &&
    !request.header('cookie') &&
    methodsOf(request).size === 1
  );
}

/** Lets a script read these headers, provided that something else lets it read the response. */
export function exposed(headers: Fields, request: GuardRequest): Fields {
  if (request.header('origin') === undefined) return headers;
  const names = Object.keys(headers).join(', ');
  return names ? { ...headers, 'access-control-expose-headers': names } : headers;
}

/** One of grantquota's own answers, made readable to scripts on the origins that `cors` lists. */
export function withCors(answer: Answer, request: GuardRequest, cors: Cors | undefined): Answer {
  const headers = { ...exposed(answer.headers, request) };
  const origin = request.header('origin');
  if (cors) headers.vary = 'Origin';
  if (origin !== undefined && cors?.origins.includes(origin)) {
    headers['access-control-allow-origin'] = origin;
    headers['access-control-allow-credentials'] = 'true';
  } else if (cors?.origins.includes('*')) {
    headers['access-control-allow-origin'] = '*';
  }
  return { ...answer, headers };
}
