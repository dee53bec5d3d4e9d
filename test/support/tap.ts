import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';

/**
 * A TCP relay before the loopback server at `url`, stopped when the test ends. It counts bytes and trips, and can make requests
 * late, change them, or stand for a server that is away.
 */
export async function startTap(url: string, change = (request: Buffer): Buffer => request) {
  const sockets = new Set<Socket>();
  const tap = { delayMs: 0, bytes: 0, trips: 0, isAway: false };
  const server = createServer((client) => {
    if (tap.isAway) return void client.resetAndDestroy();
    const upstream = connect(Number(new URL(url).port), '127.0.0.1');
    for (const socket of [client, upstream]) {
      sockets.add(socket.setNoDelay());
      socket.on('error', () => {});
      socket.on('data', (chunk) => {
        tap.bytes += chunk.length;
      });
      socket.on('close', () => {
        sockets.delete(socket);
        client.destroy();
        upstream.destroy();
      });
    }
    let earlier: Promise<unknown> | undefined;
    client.on('data', (chunk: Buffer) => {
      tap.trips++;
      earlier = Promise.all([earlier, tap.delayMs && sleep(tap.delayMs)]).then(() => upstream.write(change(chunk)));
    });
    upstream.pipe(client);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');

  function goAway(): void {
    tap.isAway = true;
    for (const socket of sockets) socket.destroy();
  }
  onTestFinished(() => {
    server.close();
    goAway();
  });
  const { href } = Object.assign(new URL(url), { port: (server.address() as AddressInfo).port });
  return Object.assign(tap, {
    url: href,
    goAway,
    comeBack() {
      tap.isAway = false;
    },
  });
}
