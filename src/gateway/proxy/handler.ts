import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Logger } from 'pino';
import { errors } from 'undici';
import type { Hold } from '../../engine/hold.ts';
import { withCors } from '../../http/cors.ts';
import type { Guard, Pass } from '../../http/guard.ts';
import { type Answer, type GuardRequest, MAX_HEADER_BYTES, problem } from '../../http/message.ts';
import { guardRequestOf, type NodeRequest, type NodeResponse, sendAnswer } from '../../http/node.ts';
import { asksStatus, type StatusEndpoint } from '../../http/status.ts';
import { credentialHeaders } from '../../identity/credentials.ts';
import { internalsOf } from '../../quotas/internals.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import { isAccountTarget } from '../account/config.ts';
import type { Config } from '../config.ts';
import { MeteredResponse, type MeterListener, meteredFields } from '../llm/response.ts';
import type { LlmMeter } from '../llm/route-meter.ts';
import { throttled } from '../log-throttle.ts';
import type { McpEndpoint } from '../mcp/endpoint.ts';
import { ownPathAnswer } from '../own-paths.ts';
import { AnswerPacer } from '../server/answer-pacer.ts';
import type { GatewayRequest, Handler } from '../server/listen.ts';
import type { PageHandler } from '../server/page-handler.ts';
import type { Peer } from '../server/peer.ts';
import { INTERNAL_ERROR, NOT_A_PATH } from '../server/problems.ts';
import { traceOf } from '../trace.ts';
import { messageMeter } from '../websocket/message-meter.ts';
import { Exchange } from './exchange.ts';
import { decodedHeaders, requestHeaders } from './request-headers.ts';
import { fieldsWithoutAgentKeys, targetWithoutAgentKeys, targetWithoutCredentials } from './strip-keys.ts';
import { ACCOUNT_FIELDS, thirdPartyFields } from './third-party.ts';
import { KeyRefused, ThirdPartyExchange } from './third-party-exchange.ts';
import { costReporter } from './true-cost.ts';
import { bodyOf, releasedOnceSent, type Upstream } from './upstream.ts';

export interface ProxyOptions {
  readonly quotas: Quotas;
  readonly guard: Guard<NodeRequest<GatewayRequest>>;
  readonly status: StatusEndpoint<GuardRequest>;
  readonly upstream: Upstream;
  readonly peerOf: (socket: Socket) => Peer;
  /** Serves the account page's paths, unless the page is off. */
  readonly account: PageHandler | undefined;
  readonly mcp: McpEndpoint | undefined;
  readonly meter: LlmMeter | undefined;
  /** Takes the metered responses whose last bytes are still being decompressed. Shutdown waits for their cost. */
  readonly decoding: Set<Promise<void>>;
  readonly config: Pick<Config, 'auth' | 'cors' | 'preserveHost' | 'timeouts' | 'upstreamHeaders'>;
  readonly logger: Logger;
  readonly onUpstreamFailure: (status: number) => void;
}

const UNKNOWN_CODING = problem(501, 'The only transfer coding accepted is chunked.');
const BAD_GATEWAY = problem(502, 'The service could not be reached, or gave no valid response.');
const TIMED_OUT = problem(504, 'The service did not respond in time.');
const HEAD_TOO_LARGE = problem(502, `The service's response has more than ${MAX_HEADER_BYTES / 1024} KiB of headers.`);

const UNREADABLE_USAGE = 'a metered response could not be decompressed; its call paid only for what was read';

/** Answers a request itself, or sends it upstream, as the guard decides. */
export function createProxy(options: ProxyOptions): Handler {
  const { quotas, guard, upstream, peerOf, account, mcp, meter, decoding, config, logger, onUpstreamFailure } = options;
  const { auth, cors, preserveHost, timeouts, upstreamHeaders } = config;
  const forThirdParty = upstreamHeaders && thirdPartyFields(upstreamHeaders, credentialHeaders(auth));
  const UpstreamExchange = forThirdParty ? ThirdPartyExchange : Exchange;
  const logUpstream = throttled(logger.warn.bind(logger));
  const logError = throttled(logger.error.bind(logger));
  const reportCost = costReporter(logger.warn.bind(logger));
  const pacer = new AnswerPacer();
  /** Paced apart, so that an agent's refusals do not delay the status that explains them. */
  const statusPacer = new AnswerPacer();

  function reply(request: GuardRequest, response: ServerResponse, answer: Answer): void {
    // Only a broken connection can tell a client that a response it has begun to read is not whole.
    if (response.headersSent) response.destroy();
    else sendAnswer(response, withCors(answer, request, cors));
  }

  function billTo(hold: Hold, request: GuardRequest): MeterListener {
    return {
      onCost(cost, field) {
        hold.report(cost);
        if (field !== undefined) reportCost(hold, field, request);
      },
      onUnreadable: (reason) => logUpstream({ reason, ...traceOf(request) }, UNREADABLE_USAGE),
      onDecodingRest(decoded) {
        decoding.add(decoded);
        void decoded.then(() => decoding.delete(decoded));
      },
    };
  }

  /** The messages of a WebSocket are logged with the trace of its handshake. */
  function chargerFor(request: GuardRequest): Pick<Quotas, 'charge'> {
    return { charge: (caller, price = {}) => internalsOf(quotas).charge(caller, price, { request }) };
  }

  /** A body that has been read is kept apart from `pass`, which lives as long as the response. */
  function forward(request: NodeRequest<GatewayRequest>, client: NodeResponse, { body: read, ...pass }: Pass): void {
    const { raw, rawResponse: response } = request;
    const { hold } = pass;
    const metered = meter?.take(request);
    const exchange = new UpstreamExchange(client, {
      fields: pass.headers,
      hiddenFields: forThirdParty && ACCOUNT_FIELDS,
      wholeResponseWaitMs: metered && timeouts.responseMs,
      reportWaitMs: hold ? timeouts.reportMs : 0,
      expectsReport: typeof hold?.estimate === 'object',
      onCost: (field) => hold && reportCost(hold, field, request),
      onUnsent: () => hold?.refundUnserved(),
      onFailure(error, wasSent) {
        // Not the error itself, which may hold bytes of the response, nor the target, which may hold a secret.
        logUpstream(
          { method: request.method, reason: error.message || error.name, ...traceOf(request) },
          'the upstream failed',
        );
        const answer = answerToFailure(error);
        onUpstreamFailure(answer.status);
        // A call that stays charged is told where it stands. `withCors` exposes those fields anew.
        const { 'access-control-expose-headers': _, ...limits } = pass.headers;
        reply(request, response, wasSent ? { ...answer, headers: { ...limits, ...answer.headers } } : answer);
      },
    });
    if (raw.upgrade) exchange.meter = messageMeter(chargerFor(request), pass);
    const headers = read === undefined || pass.verbatim ? raw.headers : decodedHeaders(raw.headers, read);
    const body = read === undefined ? bodyOf(raw, response) : read && releasedOnceSent(read);
    const hop = { peer: peerOf(raw.socket), httpVersion: raw.httpVersion, preserveHost };
    let fields = requestHeaders(headers, hop, pass.caller);
    let { target } = request;
    if (auth.keys) {
      fields = fieldsWithoutAgentKeys(fields);
      target = targetWithoutAgentKeys(target);
    }
    if (forThirdParty) {
      fields = forThirdParty(fields, request.method);
      target = targetWithoutCredentials(target);
    }
    raw.url = target;
    if (metered && hold) {
      const handler = new MeteredResponse(exchange, metered.call, billTo(hold, request));
      upstream.send(raw, meteredFields(fields, metered.needsPlainBody), body, exchange, handler);
    } else {
      if (mcp) fields = mcp.watch(request, pass, { exchange, upstream, target, fields });
      upstream.send(raw, fields, body, exchange);
    }
  }

  return async (raw, response) => {
    toOriginForm(raw);
    const request = guardRequestOf(raw, response);
    try {
      const fault = faultOf(raw);
      if (!fault && account && isAccountTarget(request.target)) return await account(raw, response);
      if (!fault && asksStatus(request)) return statusPacer.send(raw, response, await options.status(request));
      const answer = fault ?? ownPathAnswer(request);
      if (answer) return pacer.send(raw, response, withCors(answer, request, cors));
      const metadata = mcp?.metadata(request);
      if (metadata) return pacer.send(raw, response, metadata);
      const outcome = await guard(request);
      if (raw.socket.destroyed) return outcome.kind === 'pass' ? outcome.hold?.refundUnserved() : undefined;
      if (outcome.kind === 'pass') forward(request, request.response, outcome);
      else pacer.send(raw, response, outcome);
    } catch (error) {
      // The client left while its body was being read.
      if (error === raw.errored) return;
      logError({ err: error, ...traceOf(request) }, 'a request could not be handled');
      reply(request, response, INTERNAL_ERROR);
    }
  };
}

function answerToFailure(error: Error): Answer {
  if (error instanceof KeyRefused) return error.answer;
  if (error instanceof errors.HeadersTimeoutError || error instanceof errors.ConnectTimeoutError) return TIMED_OUT;
  return error instanceof errors.HeadersOverflowError ? HEAD_TOO_LARGE : BAD_GATEWAY;
}

/** A target may be a whole URL, whose host then replaces Host (RFC 9112, 3.2.2). It never picks the upstream. */
function toOriginForm(request: GatewayRequest): void {
  if (request.url?.startsWith('/')) return;
  const [, host, rest] = /^https?:\/\/([\w.:[\]-]+)(?:\/|(?=\?|$))(.*)$/i.exec(request.url ?? '') ?? [];
  if (host === undefined) return;
  request.url = `/${rest}`;
  request.headers.host = host;
}

function faultOf({ url, headers }: GatewayRequest): Answer | undefined {
  if (!url?.startsWith('/')) return NOT_A_PATH;
  const coding = headers['transfer-encoding'];
  return coding === undefined || coding.toLowerCase() === 'chunked' ? undefined : UNKNOWN_CODING;
}
