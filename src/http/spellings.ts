import { unescape as decode } from 'node:querystring';
import type { GuardRequest } from './message.ts';

/** One way in which a server may read a path. */
export interface Spelling {
  /** The segments as they were sent. */
  readonly exact: readonly string[];
  /** The segments decoded and in one case, without a trailing slash. */
  readonly folded: readonly string[];
}

/** Things that some servers do to a path before routing it, and others do not. */
const REWRITES: readonly (readonly [RegExp, string])[] = [
  [/%25/g, '%'], // decode twice
  [/\\/g, '/'],
  [/^\/{2,}[^/]*\/?/, '/'], // a URL parser reads //host/path
  [/;[^/]*/g, ''],
  [/%2f/gi, '/'],
  [/%5c/gi, '/'],
  [/(;|%3b)[^/]*/gi, ''],
  [/(;|%3f|%23).*/i, ''], // end the path early
  [/\/{2,}/g, '/'],
];
const REWRITABLE = /[%\\;]|\/\//;
const MAX_SPELLINGS = 24;

export function withoutQuery(target: string): string {
  const queryAt = target.indexOf('?');
  return queryAt < 0 ? target : target.slice(0, queryAt);
}

/** Every way to read a target's path; undefined if it could lead anywhere, as one with dot segments can. */
export function spellingsOf(target: string): Spelling[] | undefined {
  const path = withoutQuery(target).replace(/^https?:\/\/[\w.:[\]-]+(\/|$)/i, '/');
  if (!path.startsWith('/') || /[#\p{Cc} ]|%(?![\da-f]{2})|%00/iu.test(path)) return undefined;
  const paths = new Set([path]);
  if (REWRITABLE.test(path)) {
    for (const [pattern, replacement] of REWRITES) {
      for (const known of [...paths]) paths.add(known.replace(pattern, replacement));
      if (paths.size > MAX_SPELLINGS) return undefined;
    }
  }
  const spellings = [...paths].map(spell);
  return spellings.some(({ folded }) => folded.includes('.') || folded.includes('..')) ? undefined : spellings;
}

export function spell(path: string): Spelling {
  const exact = path.split('/').slice(1);
  const folded = exact.map((segment) => (segment.includes('%') ? decode(segment) : segment).toUpperCase());
  if (folded.at(-1) === '') folded.pop();
  return { exact, folded };
}

/** CGI-style servers read an underscore in a header's name as a hyphen. */
const OVERRIDE_HEADERS = ['x-http-method-override', 'x-http-method', 'x-method-override'].flatMap((name) =>
  name
    .split('-')
    .map((word) => [word])
    .reduce((heads, [word]) => heads.flatMap((head) => [`${head}-${word}`, `${head}_${word}`])),
);

/**
 * The request's method, and any that a framework's method override could put in its place. A `_method` in a form's body
 * is not seen, since the body is not read.
 */
export function methodsOf(request: GuardRequest): Set<string> {
  const methods = new Set([request.method.toUpperCase()]);
  const add = (written: string | undefined): void => {
    if (written) for (const method of written.split(',')) methods.add(method.trim().toUpperCase());
  };
  for (const name of OVERRIDE_HEADERS) add(request.header(name));
  const queryAt = request.target.indexOf('?');
  // A name may be percent-encoded.
  if (queryAt >= 0 && /_method|%/.test(request.target))
    new URLSearchParams(request.target.slice(queryAt)).getAll('_method').forEach(add);
  return methods;
}
