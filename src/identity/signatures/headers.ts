import { type InnerList, isInnerList, parseDictionary, parseItem } from 'structured-headers';
import { type Failure, invalid } from './verdict.ts';

const TAG = 'web-bot-auth';
const MAX_SIGNATURES = 4;
/** The limit on the three signature headers together. */
const MAX_CHARACTERS = 8192;

export const SIGNATURE_HEADERS = ['signature', 'signature-input', 'signature-agent'] as const;

export interface SignedRequest {
  readonly method: string;
  /** The path and query, exactly as they were sent. */
  readonly target: string;
  /** `name` is in lower case. Repeated headers are joined with a comma and a space. */
  header(name: string): string | undefined;
}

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
export function isSigned(request: Pick<SignedRequest, 'header'>): boolean {
  if (request.header('signature-agent') !== undefined) return true;
  const input = request.header('signature-input');
  return input !== undefined && /\btag\s*=\s*["']?web-bot-auth(?![\w-])/i.test(input);
}

/** One entry for each Web Bot Auth signature, in the request's order, or one failure for them all. */
export function parseSignatures(request: SignedRequest): (ParsedSignature | Failure)[] {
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
    // The older form is one string for the whole request; the newer is a dictionary with a member for each label.
    const byLabel = agents.startsWith('"') ? undefined : parseDictionary(agents);
    return tagged.map(({ label, member }) => {
      const [value, parameters] = (byLabel ? byLabel.get(label) : parseItem(agents)) ?? [];
      const agent = typeof value === 'string' && parameters?.size === 0 ? URL.parse(value) : null;
      if (agent?.protocol === 'https:') return parseSignature(label, member, agent, byLabel && label);
      return invalid("Signature-Agent must give a quoted https URL, with no parameters, for the signature's label.");
    });
  } catch {
    return [invalid('Signature-Input or Signature-Agent is not a well-formed structured field.')];
  }
}

/** `agentKey` is the member of Signature-Agent that must be covered; with none, it is the whole header. */
function parseSignature(
  label: string,
  [covered, parameters]: InnerList,
  agent: URL,
  agentKey?: string,
): ParsedSignature | Failure {
  const { keyid: keyId, created, expires, nonce } = Object.fromEntries(parameters);
  if (typeof keyId !== 'string' || typeof created !== 'number' || typeof expires !== 'number') {
    return invalid('The signature needs the keyid, created and expires parameters.');
  }
  const names = covered.map(([name]) => String(name));
  if (!names.includes('@authority') && !names.includes('@target-uri')) {
    return invalid('The signature must cover @authority or @target-uri.');
  }
  if (!covered.some(([name, options]) => name === 'signature-agent' && options.get('key') === agentKey)) {
    return invalid('The signature must cover its own Signature-Agent.');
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
