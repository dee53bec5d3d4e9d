// Takes callers' keys out of a request before it goes upstream, since they are for the gateway alone.

import { unescape as decode } from 'node:querystring';
import { secretIn } from '../../policy/agent-key.ts';

const hasNoKey = (text: string): boolean => secretIn(text) === undefined;

/** `fields` is a flat list of names and values. A list, such as of a WebSocket's protocols, keeps its other items. */
export function fieldsWithoutAgentKeys(fields: readonly string[]): string[] {
  const kept: string[] = [];
  for (let at = 0; at < fields.length; at += 2) {
    const [name, value] = [fields[at] as string, fields[at + 1] as string];
    const rest = hasNoKey(value) ? value : value.split(',').filter(hasNoKey).join(',').trim() || undefined;
    if (rest !== undefined) kept.push(name, rest);
  }
  return kept;
}

export function targetWithoutAgentKeys(target: string): string {
  return hasNoKey(target) ? target : filterQuery(target, hasNoKey);
}

/** For a third party: drops the parameters in which clients put any credential. */
export function targetWithoutCredentials(target: string): string {
  return filterQuery(target, (pair) => !/^(key|api[-_]key|access_token)=/i.test(decode(pair)));
}

/** The parameters that are kept keep their bytes. */
function filterQuery(target: string, keep: (pair: string) => boolean): string {
  const queryAt = target.indexOf('?');
  if (queryAt < 0) return target;
  const pairs = target.slice(queryAt + 1).split('&');
  const kept = pairs.filter(keep);
  return target.slice(0, queryAt) + (kept.length > 0 ? `?${kept.join('&')}` : '');
}
