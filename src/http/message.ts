import { STATUS_CODES } from 'node:http';
import type { IdentityRequest } from '../identity/identity.ts';
import type { Caller } from '../policy/caller.ts';
import type { CutReason } from '../quotas/streams.ts';

/** What the guard needs to know of a request, whatever server received it. */
export interface GuardRequest extends IdentityRequest {
  /** Without it, pausing an agent leaves this request's response open, and the request keeps no slot. */
  readonly response?: OpenResponse | undefined;
}

/** It returns nothing if it is done already, and never rejects. */
export type EndTask = () => Promise<unknown> | undefined;

/** A response that may go on for long, such as an event stream or a WebSocket. */
export interface OpenResponse {
  /** Breaks it off, in a way that its client cannot take for a proper end. */
  cut(reason: CutReason): void;
  /** Runs `task` when the whole response is ready, and sends the last bytes only after it. A cut response skips it. */
  beforeEnd(task: EndTask): void;
  /** Calls `listener` when it has ended for any reason; at once, if it has already. */
  onOver(listener: () => void): void;
}

/** The most that the gateway takes as the head of a request or response, and so the longest token. */
export const MAX_HEADER_BYTES = 64 * 1024;

/** Response headers, by lower-case name. */
export type Fields = Record<string, string>;

/** A whole response that grantquota gives in place of the application's. */
export interface Answer {
  readonly status: number;
  readonly headers: Fields;
  readonly body: string;
}

/** An answer, with the caller that gets it if that is known. */
export interface CallerAnswer extends Answer {
  readonly caller?: Caller | undefined;
}

/** An RFC 9457 problem. With no `type`, its title should be the name of its status. */
export interface Problem {
  readonly status: number;
  readonly title: string;
  readonly detail: string;
  readonly [member: string]: unknown;
}

export function problemAnswer(members: Problem, headers: Fields = {}): Answer {
  return {
    status: members.status,
    headers: { ...headers, 'cache-control': 'no-store', 'content-type': 'application/problem+json' },
    // OpenAI's SDK reads only `error`, and without it says that the response had no body.
    body: JSON.stringify({ ...members, error: { message: members.detail } }),
  };
}

/** A problem with no `type`, titled by its status. `extensions` are added to its body. */
export function problem(status: number, detail: string, headers?: Fields, extensions?: object): Answer {
  return problemAnswer({ status, title: STATUS_CODES[status] as string, detail, ...extensions }, headers);
}

export const READ_ONLY = problem(405, 'This endpoint takes GET or HEAD.', { allow: 'GET, HEAD' });

/** Google's clients parse an error only if its type is `application/json`, and otherwise show it as escaped text. */
export function readableBy(request: GuardRequest, answer: Answer): Answer {
  if (request.header('x-goog-api-client') === undefined) return answer;
  return { ...answer, headers: { ...answer.headers, 'content-type': 'application/json' } };
}
