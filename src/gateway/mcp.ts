import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { Endpoint } from '../http/endpoint.ts';
import type { Answer, GuardRequest } from '../http/message.ts';
import type { NodeRequest } from '../http/node.ts';
import { methodsOf } from '../http/spellings.ts';
import { issuersOf } from '../identity/issuer.ts';
import type { McpConfig } from '../mcp/config.ts';
import { metadataAnswer, metadataPaths, type Resource, withResourceMetadata } from '../mcp/metadata.ts';
import { mcpRefusalAnswer } from '../mcp/refusal.ts';
import { readMcpRequest } from '../mcp/request.ts';
import { errorResponse, INVALID_REQUEST, jsonAnswer } from '../mcp/rpc.ts';
import { accountLink } from './account/config.ts';
import type { Config } from './config.ts';
import type { GatewayRequest } from './server.ts';

type Request = NodeRequest<GatewayRequest>;

export interface McpEndpoint extends Endpoint<Request> {
  /** The answer to a request for the RFC 9728 metadata, and undefined for all others. */
  metadata(request: GuardRequest): Answer | undefined;
}

const NOT_PLAIN = jsonAnswer(
  400,
  errorResponse(undefined, {
    code: INVALID_REQUEST,
    message: 'This MCP endpoint takes Streamable HTTP, with no WebSocket upgrade or method override.',
  }),
);

/** Clients send MCP-Protocol-Version when they ask for the metadata, so a browser asks leave first. */
const PREFLIGHT: Answer = {
  status: 204,
  headers: { 'access-control-allow-origin': '*', 'access-control-allow-headers': '*' },
  body: '',
};

export function mcpEndpoint(mcp: McpConfig, config: Config): McpEndpoint {
  const issuers = issuersOf(config.auth).map(({ url }) => url);
  const documents = issuers.length > 0 ? metadataPaths(mcp.path) : [];
  const refusalOptions = { refusal: mcp.refusal, accountUrl: accountLink(config) };

  function resourceFor(request: GuardRequest): Resource | undefined {
    const origin = issuers.length > 0 ? (config.publicUrl ?? originOf(request)) : undefined;
    return origin === undefined ? undefined : { url: origin + mcp.path, issuers, scopes: mcp.scopes };
  }

  return {
    path: mcp.path,
    async read(request) {
      const { raw, rawResponse } = request;
      if (raw.upgrade || methodsOf(request).size > 1) return { kind: 'answer', ...NOT_PLAIN };
      const chunks = chunksOf(raw, rawResponse);
      const call = await readMcpRequest(request, chunks, mcp);
      // Discards what is unread. To close on a client that is still sending could lose the answer.
      await chunks.return();
      raw.resume();
      if (call.kind === 'answer') return call;
      return {
        kind: 'order',
        ...call.price,
        body: call.body ?? null,
        refuse: (refused, caller, nowMs) => mcpRefusalAnswer(call, refused, caller, nowMs, refusalOptions),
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

/** A request's headers as they apply to its body once read. The upstream's client adds the length. */
export function decodedHeaders(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  const { 'content-length': _length, 'content-encoding': coding, ...rest } = headers;
  if (coding !== undefined) for (const name of ['content-digest', 'repr-digest', 'digest']) delete rest[name];
  return rest;
}

/** A client that holds its body back is told to send it only once it is wanted. */
async function* chunksOf(request: GatewayRequest, response: ServerResponse): AsyncGenerator<Buffer, void> {
  if (!request.hasBody) return;
  if (request.awaitsContinue) response.writeContinue();
  yield* request.iterator({ destroyOnReturn: false });
}

/** The origin as the client gives it. It goes only back to that client, so a false one misleads nobody else. */
function originOf(request: GuardRequest): string | undefined {
  const host = request.header('host') ?? '';
  const scheme = request.header('x-forwarded-proto') === 'https' ? 'https' : 'http';
  return /^[\w.:[\]-]+$/.test(host) ? URL.parse(`${scheme}://${host}`)?.origin : undefined;
}
