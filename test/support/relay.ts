import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP relay in front of a loopback server, which a test can make lose replies or cut connections. */
export async function startRelay(port) {
  const sockets = new Set();
  const relay = { dropReplies: false };
  const server = createServer((client) => {
    const upstream = connect(port, '127.0.0.1');
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket.setNoDelay());
      socket.on('error', () => {});
      socket.on('close', () => {
        sockets.delete(socket);
        other.destroy();
      });
    }
    client.pipe(upstream);
    upstream.on('data', (chunk) => relay.dropReplies || client.write(chunk));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const cut = () => {
    for (const socket of sockets) socket.destroy();
  };
  const stop = () => {
    server.close();
    cut();
  };
  return Object.assign(relay, { port: server.address().port, cut, stop });
}
