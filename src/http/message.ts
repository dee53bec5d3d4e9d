import { STATUS_CODES } from 'node:http';
import type { IdentityRequest } from '../identity/identity.ts';
import type { Caller } from '../policy/caller.ts';
import type { CutReason } from '../quotas/streams.ts';

/** What the guard needs to know of a request, whatever server received it. */
export interface GuardRequest extends IdentityRequest {
  /** Without it, pausing an agent leaves this request's response open, and the request keeps no slot. */
  readonly response?: OpenResponse | undefined;
}

/** Work to finish before a response's last bytes. Returns no promise if the work is done already, and never rejects. */
export type EndTask = () => Promise<unknown> | undefined;

/** A response that may go on for long, such as an event stream or a WebSocket. */
export interface OpenResponse {
  /** Once the response is over: whether it closed before its handler had ended it. */
  readonly wasBrokenOff?: boolean;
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

/** Takes the value of a Content-Type or Accept header. */
export function isEventStream(mediaTypes: unknown): boolean {
  return /\btext\/event-stream\b/i.test(String(mediaTypes));
}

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

const PROBLEM_JSON = 'application/problem+json';

/** What Anthropic's API and Google's call an error of each status. */
const ERROR_NAMES: Readonly<Record<number, readonly [anthropic: string, google: string]>> = {
  400: ['invalid_request_error', 'INVALID_ARGUMENT'],
  401: ['authentication_error', 'UNAUTHENTICATED'],
  403: ['permission_error', 'PERMISSION_DENIED'],
  404: ['not_found_error', 'NOT_FOUND'],
  413: ['request_too_large', 'INVALID_ARGUMENT'],
  429: ['rate_limit_error', 'RESOURCE_EXHAUSTED'],
  500: ['api_error', 'INTERNAL'],
  503: ['api_error', 'UNAVAILABLE'],
  504: ['timeout_error', 'DEADLINE_EXCEEDED'],
};

/** Clients of model APIs read only this member, and the AI SDK shows its message only if the other three are there. */
function errorMemberOf({ status: code, detail: message }: Problem): object {
  const [type, status] = ERROR_NAMES[code] ?? ERROR_NAMES[code < 500 ? 400 : 500] ?? [];
  return { message, type, code, status };
}

export function problemAnswer(members: Problem, headers: Fields = {}): Answer {
  return {
    status: members.status,
    headers: { ...headers, 'cache-control': 'no-store', 'content-type': PROBLEM_JSON },
    body: JSON.stringify({ ...members, error: errorMemberOf(members) }),
  };
}

/** A problem with no `type`, titled by its status. `extensions` are added to its body. */
export function problem(status: number, detail: string, headers?: Fields, extensions?: object): Answer {
  return problemAnswer({ status, title: STATUS_CODES[status] as string, detail, ...extensions }, headers);
}

export const READ_ONLY = problem(405, 'This endpoint takes GET or HEAD.', { allow: 'GET, HEAD' });

/**
 * A problem as plain JSON, for the two kinds of client that cannot read it otherwise. Google's clients parse an error
 * only if it is `application/json`. Anthropic's format has `"type": "error"`, where a problem has a URI, and the AI SDK
 * insists on that format.
 */
export function readableBy(request: Pick<GuardRequest, 'header'>, answer: Answer): Answer {
  const isAnthropic = request.header('anthropic-version') !== undefined;
  if (!isAnthropic && request.header('x-goog-api-client') === undefined) return answer;
  if (answer.headers['content-type'] !== PROBLEM_JSON) return answer;
  const body = isAnthropic ? JSON.stringify({ ...JSON.parse(answer.body), type: 'error' }) : answer.body;
  return { ...answer, headers: { ...answer.headers, 'content-type': 'application/json' }, body };
}
