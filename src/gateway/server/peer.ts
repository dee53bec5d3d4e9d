import type { Socket } from 'node:net';
import { inRanges, type Range, UNKNOWN_ADDRESS } from '../../identity/address.ts';

/** The other end of a connection. */
export interface Peer {
  readonly address: string;
  /** Whether it is a listed proxy, whose forwarding headers are believed. */
  readonly trusted: boolean;
}

/** Gives each connection's peer, looked up once however many requests it carries. */
export function createPeers(trustedProxies: readonly Range[]): (socket: Socket) => Peer {
  const isProxy = inRanges(trustedProxies);
  const known = new WeakMap<Socket, Peer>();
  return (socket) => {
    let peer = known.get(socket);
    if (peer === undefined) {
      // A dual-stack listener sees 192.0.2.1 as ::ffff:192.0.2.1.
      const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, '') ?? UNKNOWN_ADDRESS;
      peer = { address, trusted: isProxy(address) };
      known.set(socket, peer);
    }
    return peer;
  };
}
