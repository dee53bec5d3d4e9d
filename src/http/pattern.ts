import { METHODS } from 'node:http';
import * as z from 'zod';
import { suggest } from '../policy/near-miss.ts';
import { type Spelling, spell, spellingsOf } from './spellings.ts';

/** A route's `match`. In its segments, a parameter is `:`, and so `:model:countTokens` is `::countTokens`. */
export interface Pattern extends Spelling {
  /** As it was written. */
  readonly text: string;
  readonly method: string | undefined;
  /** Whether a final `*`, which is not among the segments, takes the rest of the path. */
  readonly wildcard: boolean;
}

const MATCH_RULE = 'must be a path, with or without a method before it, such as POST /reports/:id/export or /static/*';
const PARAMETER = ':';

export const patternSchema = z.string({ error: MATCH_RULE }).transform((text, context): Pattern => {
  const [, word, path = ''] = /^(?:([a-z-]+)\s+)?(\/\S*)$/i.exec(text.trim()) ?? [];
  const method = word?.toUpperCase();
  const wildcard = path.endsWith('/*');
  const stem = (wildcard ? path.slice(0, -2) : path).replace(/(?<=\/):[\p{L}\p{N}_-]+(?=\/|$|(?<![_-]):)/gu, PARAMETER);
  const fault = path !== '' && text.isWellFormed() ? (methodFault(method) ?? pathFault(stem)) : MATCH_RULE;
  if (fault) {
    context.addIssue(fault);
    return z.NEVER;
  }
  return { text, method, wildcard, ...spell(stem.replace(/[^ -~]+/g, encodeURI)) };
});

function methodFault(method: string | undefined): string | undefined {
  if (method === undefined || METHODS.includes(method)) return undefined;
  const near = suggest(method, METHODS);
  return `${method} is not an HTTP method; ${near ? `did you mean ${near}? To` : 'to'} match any, write the path alone`;
}

function pathFault(stem: string): string | undefined {
  if (stem.includes('*'))
    return 'may have * only as its whole last segment, as in /static/*; :name matches one segment';
  if (/[{}<>()]|\/:(?!(:[\w-]+)?(\/|$))/.test(stem)) {
    return 'must write a parameter as a whole segment, as in /reports/:id, or before an action, as in /models/:model:countTokens';
  }
  if (/[?#]/.test(stem)) return 'must be a path alone, with no ? or #; a route matches whatever the query is';
  if (spellingsOf(stem || '/')?.length === 1) return undefined;
  return 'must be a plain path, with no doubled or encoded slash, dot segment, backslash, semicolon or stray %';
}

export function matchesMethod(pattern: Pattern, method: string): boolean {
  return pattern.method === undefined || pattern.method === method || (pattern.method === 'GET' && method === 'HEAD');
}

/** Whether even the most literal router would take this path for the pattern. */
export function surelyMatches({ exact: wanted, wildcard }: Pattern, { exact }: Spelling): boolean {
  // `/users/` is not surely under `/users/*`: many routers read it as `/users`.
  const fits = wildcard
    ? wanted.length === 0 || exact.slice(wanted.length).some(Boolean)
    : exact.length === wanted.length;
  return fits && wanted.every((segment, at) => surelyFits(segment, exact[at] ?? ''));
}

function surelyFits(wanted: string, segment: string): boolean {
  if (!wanted.startsWith(PARAMETER)) return wanted === segment;
  if (wanted === PARAMETER) return segment !== '';
  // With a second colon, as in `m:generateContent:countTokens`, routers differ on which is the action.
  const actionAt = segment.search(/:|%(25)?3a/i);
  return actionAt > 0 && segment.slice(actionAt) === wanted.slice(PARAMETER.length);
}

/** Whether a lenient router might take this path for the pattern. */
export function mayMatch({ folded: wanted, wildcard }: Pattern, { folded }: Spelling): boolean {
  const fits = wildcard ? folded.length >= wanted.length : folded.length === wanted.length;
  return fits && wanted.every((segment, at) => mayFit(segment, folded[at] ?? ''));
}

function mayFit(wanted: string, segment: string): boolean {
  if (wanted === PARAMETER || wanted === segment) return true;
  return wanted.startsWith(`${PARAMETER}:`) && `${segment}:`.includes(`${wanted.slice(PARAMETER.length)}:`);
}
