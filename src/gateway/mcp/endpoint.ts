import type { Endpoint } from '../../http/body-pricing.ts';
import type { Answer, GuardRequest } from '../../http/message.ts';
import type { NodeRequest } from '../../http/node.ts';
import { methodsOf } from '../../http/spellings.ts';
import type { UnitRule } from '../../http/unit-rule.ts';
import { issuersOf } from '../../identity/issuer.ts';
import { leastPaidCost, type McpConfig, paidPrices } from '../../mcp/config.ts';
import type { Message } from '../../mcp/message.ts';
import { metadataAnswer, metadataPaths, type Resource, withResourceMetadata } from '../../mcp/metadata.ts';
import { pricesNear, toolCalledBy } from '../../mcp/misspelt-tools.ts';
import { spendersOf } from '../../mcp/price.ts';
import { mcpRefusalAnswer } from '../../mcp/refusal.ts';
import { readMcpRequest } from '../../mcp/request.ts';
import { errorResponse, INVALID_REQUEST, jsonAnswer } from '../../mcp/rpc.ts';
import { accountLink } from '../account/config.ts';
import { RefusedUnread, Upload, type UploadOptions } from '../body/upload.ts';
import type { Config } from '../config.ts';
import type { Monitor } from '../monitor.ts';
import type { GatewayRequest } from '../server/listen.ts';
import type { McpState } from './post.ts';
import { McpTracker } from './tracker.ts';

type Request = NodeRequest<GatewayRequest>;

export interface McpEndpoint extends Endpoint<Request> {
  /** The answer to a request for the RFC 9728 metadata, and undefined for all others. */
  metadata(request: GuardRequest): Answer | undefined;
  watch: McpTracker['watch'];
}

const NOT_PLAIN = jsonAnswer(
  400,
  errorResponse(undefined, {
    code: INVALID_REQUEST,
    message: 'This MCP endpoint takes Streamable HTTP, with no WebSocket upgrade or method override.',
  }),
);

/** Clients send MCP-Protocol-Version when they ask for the metadata, so a browser sends a preflight first. */
const PREFLIGHT: Answer = {
  status: 204,
  headers: { 'access-control-allow-origin': '*', 'access-control-allow-headers': '*' },
  body: '',
};

/** All that is known of a call whose body was not read. Its refusal has no id. */
const UNREAD = { messages: [], batch: false, modern: false } as const;

export function mcpEndpoint(
  mcp: McpConfig,
  config: Config,
  gatewayState: Pick<UploadOptions, 'quotas' | 'uploadCapacity'> & {
    readonly mcp: McpState;
    readonly monitor: Monitor;
  },
  unitRule: UnitRule,
): McpEndpoint {
  const { quotas, uploadCapacity, mcp: state, monitor } = gatewayState;
  const { uploadMs, waitMs } = config.timeouts;
  const paid = paidPrices(mcp);
  for (const price of paid) unitRule.declare(price);
  const uploadOptions = {
    quotas,
    uploadCapacity,
    uploadMs,
    waitMs,
    maxBody: mcp.maxBody,
    leastCost: leastPaidCost(mcp),
    leastReports: () => unitRule.commonUnits(paid),
  };
  const issuers = issuersOf(config.auth).map(({ authorizationServer }) => authorizationServer);
  const documents = issuers.length > 0 ? metadataPaths(mcp.path) : [];
  const refusalOptions = { refusal: mcp.refusal, accountUrl: accountLink(config) };
  const tracker = new McpTracker(state, mcp, refusalOptions.accountUrl, (caller, request) =>
    monitor.onTooManyOpen(caller, request, 'tasks.max'),
  );

  /** The priced tools that a client has called by their exact names. */
  const called = new Set<string>();

  /** Only a warning: without the server's list of tools, a misspelt name looks like another, similar tool. */
  function warnOfNearMiss(message: Message): void {
    const tool = toolCalledBy(message);
    if (tool === undefined) return;
    if (mcp.tools.has(tool)) called.add(tool);
    const priced = pricesNear(tool, mcp.tools).find((name) => !called.has(name));
    if (priced === undefined) return;
    const found = `nobody has called this tool, but ${JSON.stringify(tool)} was called, at the default cost`;
    monitor.warn(new Error(`mcp.tools.${priced}: ${found}; correct the name, or list both tools`));
  }

  function resourceFor(request: GuardRequest): Resource | undefined {
    const origin = issuers.length > 0 ? (config.publicUrl ?? originOf(request)) : undefined;
    return origin === undefined ? undefined : { url: origin + mcp.path, issuers, scopes: mcp.scopes };
  }

  return {
    path: mcp.path,
    recognises: (request) => speaksMcp(request) || tracker.isOnOldSse(request),
    watch: (request, pass, outgoing) => tracker.watch(request, pass, outgoing),
    async read(request, sender, keep) {
      const { raw } = request;
      if (raw.upgrade || methodsOf(request).size > 1) return { kind: 'unpriced', answer: NOT_PLAIN };
      const upload = new Upload(request, sender, uploadOptions);
      const call = await readMcpRequest(request, upload, mcp).catch((error) => {
        if (error instanceof RefusedUnread) return error;
        throw error;
      });
      if (call instanceof RefusedUnread) {
        upload.end(false);
        return { kind: 'unread', answer: mcpRefusalAnswer(UNREAD, call.refused, sender, Date.now(), refusalOptions) };
      }
      if (call.kind === 'answer') {
        const kept = keep ? upload.putBack() : {};
        upload.end(false);
        return { kind: 'unpriced', answer: call, ...kept };
      }
      raw.resume();
      const admission = tracker.admissionOf(request, call);
      return {
        kind: 'priced',
        onDecided(passed) {
          upload.end(passed && call.price.slots > 0);
          if (passed) call.messages.forEach(warnOfNearMiss);
        },
        ...call.price,
        reporting: unitRule.reportingOf(spendersOf(call.messages, mcp)),
        body: call.body ?? null,
        listens: request.method === 'GET' || call.messages.some(({ method }) => method === 'subscriptions/listen'),
        ...admission,
      };
    },
    challenge(answer, request) {
      const resource = resourceFor(request);
      return resource ? withResourceMetadata(answer, resource) : answer;
    },
    metadata(request) {
      const { method, target } = request;
      if (!documents.some((path) => target === path || target.startsWith(`${path}?`))) return undefined;
      if (method === 'OPTIONS') return PREFLIGHT;
      const resource = method === 'GET' || method === 'HEAD' ? resourceFor(request) : undefined;
      const answer = resource && metadataAnswer(resource);
      if (!answer || config.publicUrl) return answer;
      return { ...answer, headers: { ...answer.headers, 'cache-control': 'no-store' } };
    },
  };
}

/** The official servers take MCP at any path, but only with this Accept header or with MCP-Protocol-Version. */
function speaksMcp(request: GuardRequest): boolean {
  if (!methodsOf(request).has('POST')) return false;
  const accept = request.header('accept')?.toLowerCase() ?? '';
  const acceptsBoth = accept.includes('application/json') && accept.includes('text/event-stream');
  return acceptsBoth || request.header('mcp-protocol-version') !== undefined;
}

/** The origin as the client gives it. It goes only back to that client, so a false one misleads nobody else. */
function originOf(request: GuardRequest): string | undefined {
  const host = request.header('host') ?? '';
  const scheme = request.header('x-forwarded-proto') === 'https' ? 'https' : 'http';
  return /^[\w.:[\]-]+$/.test(host) ? URL.parse(`${scheme}://${host}`)?.origin : undefined;
}
