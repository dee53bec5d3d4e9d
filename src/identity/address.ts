import { BlockList, isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import * as z from 'zod';
import type { IdentityRequest } from './identity.ts';

const RANGE_RULE = 'must be an IP address or a range, such as 192.0.2.1, 10.0.0.0/8 or fd00::/8';
const PREFIX_RULE = 'must be a whole number of bits from 32 to 128, such as 56';
/** IPv6 callers are grouped by this prefix, since providers commonly give one customer a whole /56. */
export const IPV6_PREFIX = 56;

/** The address of a request whose server does not tell who is at the other end of the connection. */
export const UNKNOWN_ADDRESS = 'unknown';

export const rangeSchema = z.string({ error: RANGE_RULE }).transform((text, context) => {
  const [, address = '', written] = /^([^/%]+)(?:\/(\d+))?$/.exec(text.trim()) ?? [];
  const bits = isIP(address) === 4 ? 32 : 128;
  const prefix = Number(written ?? bits);
  if (isIP(address) === 0 || prefix > bits) context.addIssue(RANGE_RULE);
  return { address, prefix };
});

/** The settings that say how a request's address is found. */
export const addressShape = {
  trustedProxies: z.array(rangeSchema, { error: 'must be a list of addresses, such as [10.0.0.0/8]' }).default([]),
  ipv6Prefix: z.int({ error: PREFIX_RULE }).min(32, PREFIX_RULE).max(128, PREFIX_RULE).optional(),
};

export type Range = z.output<typeof rangeSchema>;
export type AddressInput = z.input<z.ZodObject<typeof addressShape>>;
export type AddressOf = (request: Pick<IdentityRequest, 'header' | 'peer'>) => string;

export function inRanges(ranges: readonly Range[]): (address: string) => boolean {
  const familyOf = (address: string): 'ipv4' | 'ipv6' => (address.includes(':') ? 'ipv6' : 'ipv4');
  const list = new BlockList();
  for (const { address, prefix } of ranges) list.addSubnet(address, prefix, familyOf(address));
  return (address) => ranges.length > 0 && list.check(address, familyOf(address));
}

/** Gives a request's address, in one spelling however it was written; for IPv6, its prefix. */
export function addressReader(options: Partial<z.output<z.ZodObject<typeof addressShape>>>): AddressOf {
  const { trustedProxies = [], ipv6Prefix = IPV6_PREFIX } = options;
  const isProxy = inRanges(trustedProxies);
  return (request) => {
    let address = parse(request.peer);
    if (!address) return UNKNOWN_ADDRESS;
    // Each proxy appends the address that it saw. So read from the right, up to the first address that is not a trusted
    // proxy. Anything further left may be forged. The Forwarded header is not read.
    const hops = request.header('x-forwarded-for')?.split(',') ?? [];
    while (isProxy(address.toString())) {
      const earlier = parse(hops.pop());
      if (!earlier) break;
      address = earlier;
    }
    if (address.kind() === 'ipv4') return address.toString();
    return `${ipaddr.IPv6.networkAddressFromCIDR(`${address}/${ipv6Prefix}`)}/${ipv6Prefix}`;
  };
}

/** Some proxies add the port, and a link-local peer has a zone. */
function parse(written = ''): ipaddr.IPv4 | ipaddr.IPv6 | undefined {
  const text = written
    .trim()
    .replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2')
    .replace(/%.*/, '');
  return isIP(text) !== 0 && ipaddr.isValid(text) ? ipaddr.process(text) : undefined;
}
