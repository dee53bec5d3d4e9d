import type { Logger } from 'pino';
import { type Cors, withCors } from '../../http/cors.ts';
import type { Guard, Pass } from '../../http/guard.ts';
import { type Answer, type CallerAnswer, problem } from '../../http/message.ts';
import { guardRequestOf, type NodeRequest, sendAnswer } from '../../http/node.ts';
import { withoutQuery } from '../../http/spellings.ts';
import { asksStatus, type StatusEndpoint } from '../../http/status.ts';
import type { Range } from '../../identity/address.ts';
import { isAccountTarget } from '../account/config.ts';
import { withoutOwnCookies } from '../cookies/own.ts';
import { throttled } from '../log-throttle.ts';
import { ownPathAnswer } from '../own-paths.ts';
import { addCaller } from '../proxy/request-headers.ts';
import { AnswerPacer } from '../server/answer-pacer.ts';
import type { GatewayRequest, Handler } from '../server/listen.ts';
import type { PageHandler } from '../server/page-handler.ts';
import { createPeers } from '../server/peer.ts';
import { INTERNAL_ERROR } from '../server/problems.ts';
import { traceOf } from '../trace.ts';
import type { ForwardAuthConfig } from './config.ts';
import { ENVELOPE_FIELD, envelop, openEnvelope } from './envelope.ts';
import { faultOf, missingFieldsMessage, originalOf } from './original.ts';

type Request = NodeRequest<GatewayRequest>;

interface ForwardAuthOptions {
  readonly guard: Guard<Request>;
  readonly status: StatusEndpoint<Request>;
  readonly config: {
    readonly forwardAuth?: ForwardAuthConfig | undefined;
    readonly trustedProxies: readonly Range[];
    readonly cors?: Cors | undefined;
  };
  /** Serves the account page's paths, unless the page is off. */
  readonly account?: PageHandler | undefined;
  readonly logger: Logger;
}

const CHECK_PATH = '/_quota/check';
const REFUSAL_PATH = '/_quota/refusal';

const UNTRUSTED = problem(403, 'The gateway takes checks only from an address in trustedProxies.');
const NOT_FOUND = problem(404, 'The gateway has no such endpoint.');

/**
 * Answers a proxy's checks at `/_quota/check`. Beside that, it serves only the health and status endpoints and the
 * account page.
 */
export function createForwardAuth({ guard, status, config, account, logger }: ForwardAuthOptions): Handler {
  if (!config.forwardAuth) throw new TypeError('createForwardAuth needs a config with forwardAuth');
  const { proxy } = config.forwardAuth;
  const peerOf = createPeers(config.trustedProxies);
  const logUntrusted = throttled(logger.warn.bind(logger));
  const logError = throttled(logger.error.bind(logger));
  const pacer = new AnswerPacer();
  const statusPacer = new AnswerPacer();
  const withOwnCors = (request: Request, answer: Answer): Answer => withCors(answer, request, config.cors);
  const refuse = proxy === 'nginx' ? envelop : (answer: Answer): Answer => answer;

  async function check(checkRequest: Request): Promise<CallerAnswer> {
    const request = originalOf(checkRequest, proxy);
    if (!request) {
      logError({ ...traceOf(checkRequest) }, missingFieldsMessage(proxy));
      return INTERNAL_ERROR;
    }
    // A path under /_quota gets 404, even /_quota/health: after a 200 the proxy would send the request upstream.
    const fault = faultOf(request) ?? (ownPathAnswer(request) && NOT_FOUND);
    if (fault) return refuse(withOwnCors(request, fault));
    const outcome = await guard(request);
    return outcome.kind === 'pass' ? admission(request, outcome) : { ...refuse(outcome), caller: outcome.caller };
  }

  async function answerTo(request: Request): Promise<CallerAnswer> {
    const path = withoutQuery(request.target);
    if (path !== CHECK_PATH && path !== REFUSAL_PATH) return withOwnCors(request, ownPathAnswer(request) ?? NOT_FOUND);
    const peer = peerOf(request.raw.socket);
    if (!peer.trusted) {
      logUntrusted(
        { address: peer.address, ...traceOf(request) },
        'a check came from an address that is not in trustedProxies',
      );
      return UNTRUSTED;
    }
    return path === CHECK_PATH ? check(request) : openEnvelope(request.header(ENVELOPE_FIELD));
  }

  return async (raw, response) => {
    const request = guardRequestOf(raw, response);
    try {
      if (account && isAccountTarget(request.target)) await account(raw, response);
      else if (asksStatus(request)) statusPacer.send(raw, response, await status(request));
      else pacer.send(raw, response, await answerTo(request));
    } catch (error) {
      if (error === raw.errored) return;
      logError({ err: error, ...traceOf(request) }, 'a request could not be handled');
      if (response.headersSent) response.destroy();
      else sendAnswer(response, withOwnCors(request, INTERNAL_ERROR));
    }
  };
}

/**
 * The 204 that admits a request. Its headers give the client its limits, and the upstream the caller and its cookies.
 */
function admission({ raw }: Request, { headers: limits, caller }: Pass): Answer {
  const headers = { ...limits };
  const cookie = withoutOwnCookies(raw.headers.cookie ?? '');
  if (cookie) headers.cookie = cookie;
  if (caller?.user !== undefined) {
    addCaller((name, value) => {
      headers[name] = value;
    }, caller);
  }
  return { status: 204, headers, body: '' };
}
