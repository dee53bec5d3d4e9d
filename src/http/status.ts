import * as z from 'zod';
import type { Identity } from '../identity/identity.ts';
import type { Caller } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import { challenge } from './challenge.ts';
import { isPreflight, withCors } from './cors.ts';
import { type Answered, createGuard, type Guard, type GuardOptions } from './guard.ts';
import { type Answer, type GuardRequest, READ_ONLY } from './message.ts';
import { refusalAnswer } from './refusal.ts';
import { withoutQuery } from './spellings.ts';
import { statusReport } from './status-report.ts';

/** Where the gateway has the endpoint. */
const STATUS_PATH = '/_quota/status';

const PATH_RULE = `must be a path with no query, wildcard or parameter, such as ${STATUS_PATH}`;

export const statusPathSchema = z.string({ error: PATH_RULE }).regex(/^(\/\.?[\w~-][\w.~-]*)+$/, PATH_RULE);

/** `known` is the request's caller, if it has been identified already. */
export type StatusEndpoint<Request extends GuardRequest> = (request: Request, known?: Caller) => Promise<Answered>;

export interface GuardWithStatusOptions<Request extends GuardRequest> extends GuardOptions<Request> {
  readonly statusPath?: string | undefined;
}

const NO_STORE = { 'cache-control': 'no-store' };

export function asksStatus({ target }: GuardRequest, path = STATUS_PATH): boolean {
  return target.startsWith(path) && withoutQuery(target) === path;
}

/**
 * Tells a caller what it has left, with status 200 even if it is exhausted or paused. Credentials are needed even in
 * shadow mode, since there is no application to pass the request on to.
 */
export function createStatusEndpoint<Request extends GuardRequest>(
  options: Pick<GuardOptions<Request>, 'quotas' | 'identify' | 'cors' | 'accountUrl'>,
): StatusEndpoint<Request> {
  const { quotas, identify, cors, accountUrl } = options;

  async function answerTo(caller: Caller): Promise<Answer> {
    const status = await internalsOf(quotas).status(caller);
    if (status.refusal?.reason === 'unavailable') return refusalAnswer(status.refusal, caller, Date.now());
    const body = JSON.stringify(statusReport(status, caller, accountUrl));
    return { status: 200, headers: { ...NO_STORE, 'content-type': 'application/json' }, body };
  }

  return async (request, known) => {
    const reply = (answer: Answer, caller?: Caller): Answered => ({
      kind: 'answer',
      ...withCors(answer, request, cors),
      caller,
    });
    if (isPreflight(request)) return reply(preflightAnswer(request));
    if (request.method !== 'GET' && request.method !== 'HEAD') return reply(READ_ONLY);
    const identity: Identity = known ? { kind: 'caller', caller: known } : await identify(request);
    if (identity.kind !== 'caller') return reply(challenge(identity));
    return reply(await answerTo(identity.caller), identity.caller);
  };
}

/** For middleware: a guard that also answers at `statusPath`, if there is one. */
export function createGuardWithStatus<Request extends GuardRequest>(
  options: GuardWithStatusOptions<Request>,
): Guard<Request> {
  const { statusPath } = options;
  const guard = createGuard(options);
  if (statusPath === undefined) return guard;
  const status = createStatusEndpoint(options);
  return (request, earlier) => {
    if (!asksStatus(request, statusPath)) return guard(request, earlier);
    if (earlier === undefined) return status(request);
    // Earlier middleware took it for an ordinary call. To identify it again would replay its signature.
    const { caller, hold } = earlier;
    const known = caller?.user === undefined ? undefined : caller;
    return Promise.resolve(hold?.refund()).then(() => status(request, known));
  };
}

/** No application stands behind this path to answer. Whether the origin is allowed is for `withCors` to say. */
function preflightAnswer(request: GuardRequest): Answer {
  const asked = request.header('access-control-request-headers');
  return { status: 200, headers: { ...NO_STORE, ...(asked && { 'access-control-allow-headers': asked }) }, body: '' };
}
