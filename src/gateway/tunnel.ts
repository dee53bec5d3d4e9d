import { type Duplex, pipeline } from 'node:stream';

/** Completes a WebSocket handshake that the upstream accepted, then copies bytes both ways until either side leaves. */
export function openTunnel(client: Duplex, upstream: Duplex, fields: readonly string[]): void {
  let head = 'HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n';
  for (let index = 0; index < fields.length; index += 2) head += `${fields[index]}: ${fields[index + 1]}\r\n`;
  client.write(`${head}\r\n`, 'latin1');
  // On an error, pipeline destroys both sockets, which is all there is to do.
  pipeline(client, upstream, () => {});
  pipeline(upstream, client, () => client.destroy());
}
