import { BlockList, isIP, type Socket } from 'node:net';
import { z } from 'zod';

/** The other end of a connection. */
export interface Peer {
  readonly address: string;
  /** Whether it is a listed proxy, whose forwarding headers are believed. */
  readonly trusted: boolean;
}

const RANGE_RULE = 'must be an IP address or a range, such as 192.0.2.1, 10.0.0.0/8 or fd00::/8';

export const rangeSchema = z.string({ error: RANGE_RULE }).transform((text, context) => {
  const [, address = '', written] = /^([^/%]+)(?:\/(\d+))?$/.exec(text.trim()) ?? [];
  const bits = isIP(address) === 4 ? 32 : 128;
  const prefix = Number(written ?? bits);
  if (isIP(address) === 0 || prefix > bits) context.addIssue(RANGE_RULE);
  return { address, prefix };
});

export type Range = z.output<typeof rangeSchema>;

/** Gives each connection's peer, looked up once however many requests it carries. */
export function createPeers(trustedProxies: readonly Range[]): (socket: Socket) => Peer {
  const proxies = new BlockList();
  for (const { address, prefix } of trustedProxies) proxies.addSubnet(address, prefix, familyOf(address));
  const known = new WeakMap<Socket, Peer>();
  return (socket) => {
    let peer = known.get(socket);
    if (peer === undefined) {
      // A dual-stack listener sees 192.0.2.1 as ::ffff:192.0.2.1.
      const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, '') ?? 'unknown';
      peer = { address, trusted: proxies.check(address, familyOf(address)) };
      known.set(socket, peer);
    }
    return peer;
  };
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return address.includes(':') ? 'ipv6' : 'ipv4';
}
