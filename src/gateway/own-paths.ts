import { unescape as decode } from 'node:querystring';
import { type Answer, type GuardRequest, problem, READ_ONLY } from '../http/message.ts';
import { spellingsOf, withoutQuery } from '../http/spellings.ts';

const HEALTHY: Answer = {
  status: 200,
  headers: { 'cache-control': 'no-store', 'content-type': 'application/json' },
  body: '{"status":"ready"}',
};
const NOT_FOUND = problem(404, 'Paths under /_quota/ belong to the gateway, which has no such endpoint.');

export const HEALTH_PATH = '/_quota/health';

export function healthAnswer(method: string | undefined): Answer {
  return method === 'GET' || method === 'HEAD' ? HEALTHY : READ_ONLY;
}

/** The answer to a request that any server might read as being under `/_quota/`, and undefined for all others. */
export function ownPathAnswer({ method, target }: GuardRequest): Answer | undefined {
  if (!/_quota|%/i.test(target)) return undefined;
  const path = withoutQuery(target);
  if (path === HEALTH_PATH) return healthAnswer(method);
  if (!/_quota/i.test(decode(decode(path)))) return undefined;
  const elsewhere = spellingsOf(path)?.every(({ folded }) => folded[0] !== '_QUOTA');
  return elsewhere ? undefined : NOT_FOUND;
}
