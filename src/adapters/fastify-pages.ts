import type { FastifyInstance, FastifyRequest, RegisterOptions } from 'fastify';
import { type ConsoleMountOptions, type MountedPage, type MountOptions, mountedPage } from './pages.ts';

export type AccountPluginOptions = MountOptions<FastifyRequest>;
export type ConsolePluginOptions = ConsoleMountOptions<FastifyRequest>;

/** Serves the account page at the `prefix` that it is registered with. Its requests spend no quota. */
export async function accountPlugin(
  app: FastifyInstance,
  input: AccountPluginOptions & RegisterOptions,
): Promise<void> {
  const { accountPage } = await import('../account/handler.ts');
  const page = mountedPage(input.user, (user) => accountPage({ ...ownOptions(input), user }));
  serve(app, ['/', '/api/*'], page);
}

/** Serves the console at the `prefix` that it is registered with. Its requests spend no quota. */
export async function consolePlugin(
  app: FastifyInstance,
  input: ConsolePluginOptions & RegisterOptions,
): Promise<void> {
  const { adminConsole } = await import('../console/handler.ts');
  const page = mountedPage(input.staff, (staff) => adminConsole({ ...ownOptions(input), staff }));
  serve(app, ['/'], page);
}

function ownOptions<Options>(input: Options & RegisterOptions): Omit<Options & RegisterOptions, keyof RegisterOptions> {
  const { prefix: _prefix, logLevel: _level, logSerializers: _serializers, ...options } = input;
  return options;
}

function serve(app: FastifyInstance, urls: readonly string[], page: MountedPage<FastifyRequest>): void {
  // The page reads its own forms. The application's parsers stay as they are outside this plugin.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));

  for (const url of urls) {
    app.route({
      method: ['GET', 'HEAD', 'POST'],
      url,
      config: { quota: { access: 'exempt' } },
      handler: (request) => page(requestOf(request), request),
    });
  }
}

function requestOf({ method, protocol, host, originalUrl, headers, body }: FastifyRequest): Request {
  const url = `${protocol}://${host}${originalUrl}`;
  if (!URL.canParse(url)) throw Object.assign(new Error('The Host header must be a host name.'), { statusCode: 400 });
  // HTTP/2 has pseudo-headers, such as :path, which a Request does not take.
  const fields = Object.entries(headers).filter(([name]) => !name.startsWith(':'));
  return new Request(url, {
    method,
    headers: fields.map(([name, value]) => [name, String(value)]),
    body: body as Buffer | undefined,
  });
}
