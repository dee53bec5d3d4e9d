// An agent's key is for the gateway alone. Wherever a request has one, it is taken out before the request goes upstream.

import { secretIn } from '../../policy/agent-key.ts';

const hasNoKey = (text: string): boolean => secretIn(text) === undefined;

/** Takes a flat list of names and values. A value that is a list, as of a WebSocket's protocols, keeps its other items. */
export function fieldsWithoutAgentKeys(fields: readonly string[]): string[] {
  const kept: string[] = [];
  for (let at = 0; at < fields.length; at += 2) {
    const [name, value] = [fields[at] as string, fields[at + 1] as string];
    const rest = hasNoKey(value) ? value : value.split(',').filter(hasNoKey).join(',').trim() || undefined;
    if (rest !== undefined) kept.push(name, rest);
  }
  return kept;
}

/** The query's other parameters keep their bytes. */
export function targetWithoutAgentKeys(target: string): string {
  const queryAt = target.indexOf('?');
  if (queryAt < 0 || hasNoKey(target)) return target;
  const kept = target
    .slice(queryAt + 1)
    .split('&')
    .filter(hasNoKey);
  return target.slice(0, queryAt) + (kept.length > 0 ? `?${kept.join('&')}` : '');
}
