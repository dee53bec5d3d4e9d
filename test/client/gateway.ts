import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { configSchema } from '../../src/gateway/config.ts';
import { startGateway } from '../../src/gateway/gateway.ts';

export const SECRET = 'a-secret-that-only-these-tests-know';
export const CHARGE_SECRET = 'a-secret-that-may-only-charge-calls';

/** What the relay does with a request: cut the connection after or before forwarding it, or answer it itself. */
type Fault = 'cut reply' | 'cut request' | { status: number; headers?: object; body?: string };

/** A gateway that serves only decisions, behind a relay at `url` that applies `faults` in turn, one to each request. */
export async function startDecisions(...limits: object[]) {
  const config = {
    admin: { listen: '127.0.0.1:0', secret: SECRET, chargeSecret: CHARGE_SECRET },
    policy: { user: [{ limit: '$10', per: '1d' }, ...limits] },
    settings: 'memory',
  };
  const logs: string[] = [];
  const logger = pino({}, { write: (line) => logs.push(line) });
  const gateway = await startGateway(configSchema.parse(config), { logger });
  const faults: (Fault | undefined)[] = [];
  const seen: { path?: string; key?: string; body: Record<string, unknown> }[] = [];

  const relay = createServer(async (request, response) => {
    const [fault, body] = [faults.shift(), await text(request)];
    const { authorization = '', 'idempotency-key': key } = request.headers as Record<string, string>;
    seen.push({ path: request.url, key, body: JSON.parse(body) });
    if (fault === 'cut request') return void response.destroy();
    if (typeof fault === 'object') return void response.writeHead(fault.status, { ...fault.headers }).end(fault.body);
    const headers = { authorization, ...(key && { 'idempotency-key': key }) };
    const answer = await fetch(`${gateway.adminUrl}${request.url}`, { method: 'POST', headers, body });
    const reply = await answer.text();
    if (fault === 'cut reply') response.destroy();
    else response.writeHead(answer.status).end(reply);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(async () => {
    relay.close().closeAllConnections();
    await gateway.close();
  });

  return {
    gateway,
    logs,
    faults,
    seen,
    url: `http://127.0.0.1:${(relay.address() as AddressInfo).port}`,
    reload: (changes: object) => gateway.reload(() => configSchema.parse({ ...config, ...changes })),
    /** What ann has used of each limit, with money in millionths of a dollar. */
    used: async () => (await gateway.quotas.usage({ user: 'ann' })).limits.map(({ used }) => used),
  };
}
