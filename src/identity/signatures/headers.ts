import { type InnerList, isInnerList, parseDictionary, parseItem } from 'structured-headers';
import type { IdentityRequest } from '../identity.ts';
import { type Failure, invalid } from './verdict.ts';

const TAG = 'web-bot-auth';
/** The values of Signature-Agent's `type` parameter whose URL leads to a JWK Set. */
const KEY_SET_TYPES = ['directory', 'jwks_uri'];
const MAX_SIGNATURES = 4;
/** The limit on the three signature headers together. */
const MAX_CHARACTERS = 8192;

export const SIGNATURE_HEADERS = ['signature', 'signature-input', 'signature-agent'] as const;

/** One signature's parameters, not yet verified. */
export interface ParsedSignature {
  readonly kind: 'parsed';
  readonly label: string;
  readonly agent: URL;
  readonly keyId: string;
  readonly createdMs: number;
  readonly expiresMs: number;
  readonly nonce: string | undefined;
  /** The headers that it covers. */
  readonly headers: readonly string[];
}

/** Whether a request presents itself as a signed agent's, however badly. Other uses of RFC 9421 do not count. */
export function isSigned(request: Pick<IdentityRequest, 'header'>): boolean {
  if (request.header('signature-agent') !== undefined) return true;
  const input = request.header('signature-input');
  return input !== undefined && /\btag\s*=\s*["']?web-bot-auth(?![\w-])/i.test(input);
}

/** One entry for each Web Bot Auth signature, in the request's order, or one failure for them all. */
export function parseSignatures(request: IdentityRequest): (ParsedSignature | Failure)[] {
  const [signature, input, agents] = SIGNATURE_HEADERS.map((name) => request.header(name)?.trim());
  if (!signature || !input || !agents) {
    return [invalid('A signed request needs the Signature, Signature-Input and Signature-Agent headers.')];
  }
  if (signature.length + input.length + agents.length > MAX_CHARACTERS) {
    return [invalid(`The signature headers are longer than ${MAX_CHARACTERS} characters.`)];
  }
  try {
    const tagged = [...parseDictionary(input)].flatMap(([label, member]) =>
      isInnerList(member) && member[1].get('tag') === TAG ? [{ label, member }] : [],
    );
    if (tagged.length === 0) return [invalid(`No signature has the tag ${TAG}.`)];
    if (tagged.length > MAX_SIGNATURES) return [invalid(`More than ${MAX_SIGNATURES} signatures have the tag ${TAG}.`)];
    return tagged.map(({ label, member }) => {
      const agent = signedAgent(agents, label, member);
      return agent instanceof URL ? parseSignature(label, member, agent) : agent;
    });
  } catch {
    return [invalid('Signature-Input or Signature-Agent is not a well-formed structured field.')];
  }
}

/** The URL that a signature vouches for. Anyone could have added a part of Signature-Agent that it does not cover. */
function signedAgent(header: string, label: string, [covered]: InnerList): URL | Failure {
  // The older form is one string for the whole request; the newer is a dictionary with a member for each signer.
  const members = header.startsWith('"') ? new Map([[label, parseItem(header)]]) : parseDictionary(header);
  const coveredKeys = covered.flatMap(([name, options]) => (name === 'signature-agent' ? [options.get('key')] : []));
  const coversAll = coveredKeys.includes(undefined);
  const signed = [...members].filter(([key]) => coversAll || coveredKeys.includes(key));
  // A proxy may change a signature's label (RFC 9421, 7.2.5), so the label only chooses among several members.
  const own = signed.length === 1 ? signed[0] : signed.find(([key]) => key === label);
  if (!own) return invalid('The signature must cover its own Signature-Agent.');
  const [value, parameters] = own[1];
  const agent = typeof value === 'string' ? URL.parse(value) : null;
  if (agent?.protocol !== 'https:') return invalid('Signature-Agent must give a quoted https URL.');
  const isKeySet = KEY_SET_TYPES.includes(String(parameters.get('type') ?? 'directory'));
  return isKeySet ? agent : invalid(`The type of a Signature-Agent must be ${KEY_SET_TYPES.join(' or ')}.`);
}

function parseSignature(label: string, [covered, parameters]: InnerList, agent: URL): ParsedSignature | Failure {
  const { keyid: keyId, created, expires, nonce } = Object.fromEntries(parameters);
  if (typeof keyId !== 'string' || typeof created !== 'number' || typeof expires !== 'number') {
    return invalid('The signature needs the keyid, created and expires parameters.');
  }
  const names = covered.map(([name]) => String(name));
  if (!names.includes('@authority') && !names.includes('@target-uri')) {
    return invalid('The signature must cover @authority or @target-uri.');
  }
  return {
    kind: 'parsed',
    label,
    agent,
    keyId,
    createdMs: created * 1000,
    expiresMs: expires * 1000,
    nonce: typeof nonce === 'string' ? nonce : undefined,
    headers: names.filter((name) => !name.startsWith('@')),
  };
}
