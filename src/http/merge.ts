import { type List, parseList, serializeList, Token } from 'structured-headers';
import type { Fields } from './message.ts';

const STANDARD = ['ratelimit', 'ratelimit-policy'];
const LEGACY = ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset'];
const LISTS = ['access-control-expose-headers', 'vary'];

/**
 * The guard's headers for a response of this status. A redirect gets no limits, since a client told to wait might not
 * follow it.
 */
export function fieldsForStatus(status: number, ours: Fields): Fields {
  if (status < 300 || status >= 400) return ours;
  return Object.fromEntries(
    Object.entries(ours).filter(([name]) => !STANDARD.includes(name) && !LEGACY.includes(name)),
  );
}

/**
 * The headers to set on a response that may have some of the same from the application, given by `theirs`.
 * The application's own limits are never hidden or loosened.
 */
export function mergeFields(ours: Fields, theirs: (name: string) => string | undefined): Fields {
  const merged = { ...ours };
  for (const name of LISTS) {
    const written = theirs(name);
    if (written && ours[name]) merged[name] = `${written}, ${ours[name]}`;
  }
  for (const name of STANDARD) {
    const written = theirs(name);
    if (!written || !ours[name]) continue;
    const joined = joinMembers(ours[name], written);
    if (joined === undefined) {
      for (const field of STANDARD) delete merged[field];
      break;
    }
    merged[name] = joined;
  }
  // The three legacy fields describe one limit, so they come from one side.
  if (Number(theirs('x-ratelimit-remaining') || Number.NaN) < Number(ours['x-ratelimit-remaining'])) {
    for (const name of LEGACY) delete merged[name];
  }
  return merged;
}

/** Undefined if theirs is in an older draft's form, which cannot share a field with named members. */
function joinMembers(ours: string, theirs: string): string | undefined {
  let members: List;
  try {
    members = parseList(theirs);
  } catch {
    return undefined;
  }
  if (!members.every(([name]) => typeof name === 'string' || name instanceof Token)) return undefined;
  const own = parseList(ours);
  const taken = new Set(own.map(([name]) => String(name).toLowerCase()));
  return serializeList([...own, ...members.filter(([name]) => !taken.has(String(name).toLowerCase()))]);
}
