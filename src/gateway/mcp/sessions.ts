import { unescape as decodePercents } from 'node:querystring';
import { looseName } from '../../mcp/message.ts';
import { MAX_ID_LENGTH } from '../../policy/values.ts';

/** A part of a URL that is this long is taken for a session's id, whatever its name. */
const MIN_UNNAMED_ID_LENGTH = 16;

/**
 * The MCP sessions that this process sees, each with its unanswered requests. `Post` is whatever stands
 * for the POST that carried a request.
 *
 * Streamable HTTP names a session in a header. On the old HTTP+SSE transport, a session is an event stream. Its first
 * event gives a URL, the client posts its requests there, and all answers come on the stream.
 */
export class McpSessions<Post> {
  readonly #sseSessions = new Set<string>();
  readonly #unanswered = new Map<string, Map<string, Post>>();
  /** POSTs whose event streams broke off, by their session and last event, for a client that resumes them. */
  readonly resumable = new Map<string, Post>();

  /** Notes the stream that announced `endpoint`, and gives its session. A URL that names no new session gives none. */
  openSse(endpoint: string): string | undefined {
    const [session] = sessionsIn(endpoint);
    if (session === undefined || this.#sseSessions.has(session)) return undefined;
    this.#sseSessions.add(session);
    return session;
  }

  /** Gives the POSTs that were still waiting for an answer on the stream. */
  closeSse(session: string): Set<Post> {
    this.#sseSessions.delete(session);
    return new Set(this.#unanswered.get(session)?.values());
  }

  /** The open sessions of the old transport that a request's target names. */
  sseSessionsAt(target: string): string[] {
    if (this.#sseSessions.size === 0) return [];
    return [...new Set(sessionsIn(target))].filter((session) => this.#sseSessions.has(session));
  }

  postOf(session: string, requestKey: string): Post | undefined {
    return this.#unanswered.get(session)?.get(requestKey);
  }

  add(session: string, requestKey: string, post: Post): void {
    this.#unanswered.set(session, (this.#unanswered.get(session) ?? new Map()).set(requestKey, post));
  }

  delete(session: string, requestKey: string): void {
    const requests = this.#unanswered.get(session);
    if (requests?.delete(requestKey) && requests.size === 0) this.#unanswered.delete(session);
  }
}

/** A JSON-RPC id as a short key. The number 1 and the text "1" are different ids. */
export function requestKey(id: unknown): string {
  return typeof id === 'string' ? JSON.stringify(id.slice(0, MAX_ID_LENGTH)) : typeof id === 'number' ? `${id}` : '';
}

/** The session that an Mcp-Session-Id header names. */
export function headerSession(header: string | undefined): string | undefined {
  return header ? `header ${header}` : undefined;
}

/** Whether a target looks like one of the old transport, even if its stream is open at another process. */
export function hasSessionInQuery(target: string): boolean {
  return /[?&]session[_-]?id=/i.test(target);
}

/** Every part of a URL that could be a session's id, likeliest first. Ids are compared loosely, as servers do. */
function sessionsIn(target: string): string[] {
  const url = URL.parse(target, 'http://upstream');
  if (!url) return [];
  const query = [...url.searchParams];
  const named = query.filter(([name]) => /session/i.test(name)).map(([, value]) => value);
  const others = [
    ...query.map(([, value]) => value),
    ...url.pathname
      .split('/')
      .reverse()
      .map((part) => decodePercents(part)),
  ];
  return [...named, ...others.filter(({ length }) => length >= MIN_UNNAMED_ID_LENGTH)].map(
    (id) => `sse ${looseName(id)}`,
  );
}
