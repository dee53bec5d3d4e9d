import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/**
 * One address for whichever loopback server is the primary, as a managed Redis has. Between `suspend` and `pointAt`, new
 * connections are accepted and kept waiting.
 */
export async function startEndpoint(port: number) {
  const sockets = new Set<Socket>();
  let target = Promise.resolve(port);
  let resume = (_port: number): void => {};
  const track = (socket: Socket): Socket => {
    sockets.add(socket.setNoDelay());
    return socket.on('error', () => {}).on('close', () => sockets.delete(socket));
  };
  const server = createServer(async (client) => {
    track(client);
    const upstream = track(connect(await target, '127.0.0.1'));
    if (client.destroyed) upstream.destroy();
    client.on('close', () => upstream.destroy()).pipe(upstream);
    upstream.on('close', () => client.destroy()).pipe(client);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');

  return {
    port: (server.address() as AddressInfo).port,
    suspend() {
      target = new Promise((resolve) => {
        resume = resolve;
      });
    },
    pointAt(next: number) {
      resume(next);
      target = Promise.resolve(next);
    },
    stop() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
