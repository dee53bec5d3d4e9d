import { randomUUID } from 'node:crypto';
import type { AskServer } from '../../mcp/open-call.ts';
import { responseReader } from '../../mcp/response-reader.ts';
import { memberAt } from '../../mcp/rpc.ts';
import { TASKS_EXTENSION } from '../../mcp/tasks.ts';
import { withoutFields } from '../proxy/request-headers.ts';
import type { Upstream } from '../proxy/upstream.ts';

const TIMEOUT_MS = 10_000;

/** The fields of the client's request that describe only its own body. */
const OF_THE_BODY =
  /^(?:mcp-(?:method|name|param-.*)|(?:content-|repr-)?digest|content-length|accept-encoding|idempotency-key)$/;

/**
 * Asks the upstream about a task as the client that made it would: at the same target, and with the same credentials
 * and session. `fields` went upstream with the client's call. `modernVersion` is its revision, if 2026-07-28 or later.
 */
export function taskAsker(upstream: Upstream, path: string, fields: string[], modernVersion?: string): AskServer {
  return async (method, taskId) => {
    const headers = withoutFields(fields, OF_THE_BODY);
    if (modernVersion) headers.push('mcp-method', method, 'mcp-name', headerValue(taskId));
    const id = `grantquota-${randomUUID()}`;
    const params = { taskId, _meta: modernVersion && envelope(modernVersion) };
    const body = JSON.stringify({ jsonrpc: '2.0', id, method, params });
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await upstream.request({ method: 'POST', path, headers, body, signal });

    let reply: unknown;
    const reader = responseReader(response.headers['content-type'], {
      onMessage(message) {
        if (memberAt(message, 'id') === id) reply = message;
      },
    });
    for await (const chunk of response.body) reader?.write(chunk);
    reader?.end();
    const result = memberAt(reply, 'result');
    if (result === undefined) throw new Error(`the upstream gave no result for ${method}`);
    return result;
  };
}

function envelope(version: string): object {
  return {
    'io.modelcontextprotocol/protocolVersion': version,
    'io.modelcontextprotocol/clientCapabilities': { extensions: { [TASKS_EXTENSION]: {} } },
  };
}

/** MCP's encoding for text that a header cannot carry as it is. */
function headerValue(text: string): string {
  return /^(?!=\?)[!-~]+$/.test(text) ? text : `=?base64?${Buffer.from(text).toString('base64')}?=`;
}
