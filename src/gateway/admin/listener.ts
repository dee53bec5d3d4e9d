import type { ServerResponse } from 'node:http';
import { problem, READ_ONLY } from '../../http/message.ts';
import { NodeResponse, sendAnswer } from '../../http/node.ts';
import { withoutQuery } from '../../http/spellings.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { SignOutStore } from '../../settings/sign-outs/store.ts';
import type { Config } from '../config.ts';
import type { Monitor } from '../monitor.ts';
import { HEALTH_PATH, healthAnswer } from '../own-paths.ts';
import { type GatewayRequest, type Handler, type Listener, listen } from '../server/listen.ts';
import type { PageHandler } from '../server/page-handler.ts';
import { INTERNAL_ERROR } from '../server/problems.ts';
import { CONSOLE_PATH, hasDecisionApi } from './config.ts';

const USUAL_ADDRESS = { host: '127.0.0.1', port: 9464 };
const UPLOAD_MS = 30_000;

const NOT_FOUND = problem(
  404,
  'This address serves /metrics. The console and the decision API need admin.secret in the config.',
);

type AdminConfig = NonNullable<Config['admin']>;

interface AdminOptions {
  readonly quotas: Quotas;
  readonly signOuts: SignOutStore;
  readonly monitor: Monitor;
  readonly accountUrl: () => string | undefined;
  readonly clientIdleMs: number;
  /** Set if there is no public listener to answer it. */
  readonly answersHealthCheck: boolean;
  readonly demo?: boolean | undefined;
}

/** Serves `/metrics`, and the console and the decision API if there is a secret. */
export async function startAdmin(admin: AdminConfig, options: AdminOptions): Promise<Listener> {
  const { registry, warn } = options.monitor;
  const api = hasDecisionApi(admin) ? await apiHandler(admin, options) : undefined;
  const pages = await consoleHandler(admin.secret, options);

  async function route(request: GatewayRequest, response: ServerResponse): Promise<void> {
    const path = withoutQuery(request.url ?? '');
    if (pages && `${path}/`.startsWith(`${CONSOLE_PATH}/`)) return pages(request, response);
    if (path === HEALTH_PATH && options.answersHealthCheck) return sendAnswer(response, healthAnswer(request.method));
    if (path !== '/metrics') return api ? api(request, response) : sendAnswer(response, NOT_FOUND);
    if (request.method !== 'GET' && request.method !== 'HEAD') return sendAnswer(response, READ_ONLY);
    const body = await registry.metrics();
    sendAnswer(response, { status: 200, headers: { 'content-type': registry.contentType }, body });
  }

  const handle: Handler = (request, response) =>
    route(request, response).catch((error: Error) => {
      // The client left while its body was being read.
      if (error === request.errored) return;
      warn(error);
      if (response.headersSent) response.destroy();
      else sendAnswer(response, INTERNAL_ERROR);
    });

  const timeouts = { uploadMs: UPLOAD_MS, clientIdleMs: options.clientIdleMs };
  if (admin.listen) return listen(admin.listen, timeouts, handle, 'admin.listen');
  // Another gateway on this host may have the usual port.
  return listen(USUAL_ADDRESS, timeouts, handle, 'admin.listen').catch(() =>
    listen({ ...USUAL_ADDRESS, port: 0 }, timeouts, handle, 'admin.listen'),
  );
}

async function consoleHandler(
  secret: string | undefined,
  { quotas, signOuts, demo }: AdminOptions,
): Promise<PageHandler | undefined> {
  if (secret === undefined && !demo) return undefined;
  const [{ consoleBehindSecret, demoConsole }, { pageHandler }] = await Promise.all([
    import('./console.ts'),
    import('../server/page-handler.ts'),
  ]);
  return pageHandler(secret === undefined ? demoConsole(quotas) : consoleBehindSecret(secret, quotas, signOuts));
}

async function apiHandler(
  { secret, chargeSecret }: AdminConfig,
  { quotas, monitor, accountUrl }: AdminOptions,
): Promise<Handler> {
  const { decisionApi } = await import('../../admin/index.ts');
  const { getRequestListener } = await import('@hono/node-server');
  const api = decisionApi({ quotas, secret, chargeSecret, accountUrl, onError: monitor.warn });
  // Hono builds new Requests from this one, which the global constructor can do only from a real one.
  const listener = getRequestListener(
    (light, { incoming, outgoing }) => {
      const { url, method, headers, body } = light;
      const client = new NodeResponse(incoming.socket, outgoing as ServerResponse);
      return api(new Request(url, { method, headers, body, duplex: 'half' }), client);
    },
    { overrideGlobalObjects: false },
  );
  return (request, response) => {
    if (request.awaitsContinue) response.writeContinue();
    void listener(request, response);
  };
}
