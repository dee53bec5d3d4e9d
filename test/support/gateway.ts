import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type RequestOptions, request } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { type ConfigInput, configSchema } from '../../src/gateway/config.ts';
import { startGateway } from '../../src/gateway/gateway.ts';
import { startIssuer } from './issuer.ts';
import type { ProviderOptions } from './oidc.ts';
import { freePort } from './server.ts';

const echo: RequestListener = (incoming, response) => void incoming.pipe(response);

/**
 * A real gateway between a token issuer and an upstream, all on loopback, stopped when the current test ends.
 * The quota is 100 an hour, and the upstream echoes bodies unless given a handler.
 */
export async function startSite(config: Partial<ConfigInput> = {}, handler = echo, fetch?: typeof globalThis.fetch) {
  const issuer = await startIssuer();
  /** The ordinary requests that reached the upstream. */
  const seen: IncomingMessage[] = [];
  const upstream = createServer((incoming, response) => {
    seen.push(incoming);
    handler(incoming, response);
  });
  await once(upstream.listen(0, '127.0.0.1'), 'listening');
  const logs: string[] = [];
  const configWith = (changes: Partial<ConfigInput> = {}) =>
    configSchema.parse({
      listen: '127.0.0.1:0',
      admin: { listen: '127.0.0.1:0' },
      upstream: config.forwardAuth ? undefined : `http://127.0.0.1:${(upstream.address() as AddressInfo).port}`,
      auth: issuer.auth,
      settings: 'memory',
      policy: { user: [{ limit: 100, per: '1h' }] },
      ...config,
      ...changes,
      timeouts: { drain: '100ms', ...config.timeouts, ...changes.timeouts },
    });
  const options = { logger: pino({}, { write: (line) => logs.push(line) }), fetch };
  const gateway = await startGateway(configWith(), options);
  onTestFinished(async () => {
    await gateway.close();
    upstream.close().closeAllConnections();
    await issuer.close();
  });

  const port = Number(new URL(gateway.url).port);
  const bearer = async (client: string, user = 'u1') => `Bearer ${await issuer.sign({ sub: user, client_id: client })}`;
  const authorization = await bearer('a1');

  /** Starts a request as agent a1 of user u1, unless its headers say otherwise. The path goes as written. */
  const open = (path = '/', options: RequestOptions = {}) =>
    request({ host: '127.0.0.1', port, path, ...options, headers: { authorization, ...options.headers } });

  /** Resolves when the response begins. */
  async function stream(path = '/', { body, ...options }: RequestOptions & { body?: string | Buffer } = {}) {
    const [response] = await once(open(path, options).end(body), 'response');
    return response as IncomingMessage;
  }

  async function call(...args: Parameters<typeof stream>) {
    const response = await stream(...args);
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  }

  /** Sends bytes as they are, and gives all that comes back until the gateway closes the connection. */
  function exchange(bytes: string): Promise<string> {
    const socket = connect(port, '127.0.0.1');
    socket.write(bytes);
    return text(socket);
  }

  /** What user u1 has used under each of its limits. */
  const used = async () => (await gateway.quotas.usage({ user: 'u1' })).limits.map((limit) => limit.used);

  /** Reloads the first config, with these keys replaced. */
  const reload = (changes?: Partial<ConfigInput>) => gateway.reload(() => configWith(changes));

  /** Another gateway with the first config, on a port of its own. */
  async function startAnother(changes?: Partial<ConfigInput>) {
    const another = await startGateway(configWith({ listen: '127.0.0.1:0', ...changes }), options);
    onTestFinished(() => another.close());
    return another;
  }

  const metrics = async () => (await globalThis.fetch(`${gateway.adminUrl}/metrics`)).text();

  return {
    gateway,
    reload,
    startAnother,
    metrics,
    used,
    port,
    issuer,
    upstream,
    seen,
    logs,
    authorization,
    bearer,
    open,
    stream,
    call,
    exchange,
  };
}

export const SESSION_SECRET = 'thirty-two characters or more for tests';

/**
 * A site with an account page, whose tokens and login come from a real oidc-provider.
 * Its clients are the agents `looper` and `polite`, and the person's `web-app`.
 */
export async function startAccountSite({
  login,
  config,
  ...options
}: ProviderOptions & { login?: object; config?: Partial<ConfigInput> } = {}) {
  // The provider is slow to load, and most tests of the gateway need none.
  const { CLIENT_SECRET, startProvider, visitor } = await import('./oidc.ts');
  const origin = `http://127.0.0.1:${await freePort()}`;
  const page = `${config?.publicUrl ?? origin}/_quota/account`;
  const clients = ['looper', 'polite', 'web-app', { client_id: 'page', redirect_uris: [`${page}/callback`] }];
  const oidc = await startProvider({ ...options, clients: [...clients, ...(options.clients ?? [])] });
  onTestFinished(oidc.close);
  const site = await startSite({
    listen: new URL(origin).host,
    publicUrl: origin,
    auth: oidc.auth,
    account: { login: { clientId: 'page', clientSecret: CLIENT_SECRET, sessionSecret: SESSION_SECRET, ...login } },
    ...config,
  });

  /** A visitor who has been through the login as `user`. `cookie` is one that they had before, as `name=value`. */
  async function signIn(user: string, cookie = '') {
    const person = visitor();
    if (cookie) person.cookies.set(...(cookie.split('=') as [string, string]));
    await person.visit(await person.signIn(`${page}/sign-in`, user, `${page}/callback`));
    return person;
  }

  /** A function that makes one call as this client of this user. */
  async function caller(client: string, user: string) {
    const headers = { authorization: `Bearer ${(await oidc.authorize(client, user)).access_token}` };
    return () => fetch(origin, { headers });
  }

  return { ...site, oidc, origin, page, signIn, caller };
}
