import { once } from 'node:events';
import { type AddressInfo, connect } from 'node:net';
import { pipeline } from 'node:stream';
import { createServer } from 'node:tls';
import { onTestFinished } from 'vitest';
import type { Certificates } from './tls.ts';

/** Ends TLS for the loopback server at the URL `target`, as a load balancer would, until the current test ends. */
export async function startTlsProxy({ pem: { cert, key } }: Certificates) {
  const server = createServer({ cert, key }, (client) => {
    pipeline(client, connect(Number(new URL(proxy.target).port), '127.0.0.1'), client, () => {});
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const proxy = { origin: `https://localhost:${(server.address() as AddressInfo).port}`, target: '' };
  return proxy;
}
