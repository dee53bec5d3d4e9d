import { type Listening, listen } from './listen.ts';

/** An API that knows nothing of tokens or quotas. It answers with what the gateway told it about the caller. */
export function startApi(): Promise<Listening> {
  return listen(({ method, url, headers }, response) => {
    const caller = Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith('grantquota-')));
    response.setHeader('content-type', 'application/json');
    response.end(`${JSON.stringify({ served: `${method} ${url}`, caller }, null, 2)}\n`);
  });
}
