import { isUtf8 } from 'node:buffer';
import { isObject } from '../common/is-object.ts';
import { memoize } from '../common/memoize.ts';
import { type InputSize, InputSizer } from './estimate.ts';
import { invalidBody, notJson, quoted } from './fault.ts';
import { JsonScanner, wordAt } from './json-scanner.ts';

/** Of the request itself, or of an object of parameters such as `generationConfig`. */
const MAX_KEYS = 256;

const EMPTY_OBJECT = Buffer.from('{}');

interface Member {
  readonly key: string;
  /** Where its value lies in the bytes. */
  readonly start: number;
  readonly end: number;
}

/** Checks a body, finds its parameters and sizes its input, all in one pass. */
export function parseRequest(body: Buffer): { params: RequestParams; input: InputSize } {
  if (!isUtf8(body)) throw notJson();
  const hasByteOrderMark = body[0] === 0xef && body[1] === 0xbb && body[2] === 0xbf;
  const bytes = hasByteOrderMark ? body.subarray(3) : body;
  const json = new JsonScanner(bytes);
  const sizer = new InputSizer(json);
  const members = membersOf(json, (key) => sizer.addMember(key));
  json.end();
  return { params: new RequestParams(bytes, members), input: sizer.total() };
}

/**
 * An object in a request, read so that the provider cannot understand it differently. Servers disagree on which of two
 * equal keys counts, and some ignore letter case and underscores, so a parameter must be there once, spelt as documented.
 */
export class RequestParams {
  readonly #bytes: Buffer;
  readonly #members: ReadonlyMap<string, Member>;

  constructor(bytes: Buffer, members: ReadonlyMap<string, Member>) {
    this.#bytes = bytes;
    this.#members = members;
  }

  /** The value under `key` or its other accepted spelling. `null` counts as missing. */
  get(key: string, otherKey?: string): unknown {
    const member = this.#find(key, otherKey);
    return (member && JSON.parse(wordAt(this.#bytes, member.start, member.end))) ?? undefined;
  }

  /** Some servers take `"true"` or `1` for true, and others do not. */
  flag(key: string): boolean {
    const value = this.get(key) ?? false;
    if (typeof value !== 'boolean') throw invalidBody(`${key} must be true or false.`);
    return value;
  }

  name(key: string, otherKey?: string): string | undefined {
    const value = this.get(key, otherKey);
    if (value === undefined || typeof value === 'string') return value;
    throw invalidBody(`${key} must be text.`);
  }

  /** How many answers are asked for. */
  copies(key: string, otherKey?: string): number {
    const value = this.get(key, otherKey) ?? 1;
    if (typeof value === 'number' && Number.isInteger(value) && value >= 0) return Math.max(value, 1);
    throw invalidBody(`${key} must be a whole number.`);
  }

  /** A bound on output. To some servers, 0 and -1 mean that there is none. */
  bound(key: string, otherKey?: string): number | undefined {
    const value = this.get(key, otherKey);
    return typeof value === 'number' && value >= 1 ? Math.ceil(value) : undefined;
  }

  /** The parameters under a key, which are empty if it is missing. */
  object(key: string, otherKey?: string): RequestParams {
    const member = this.#find(key, otherKey);
    const value = this.get(key, otherKey);
    if (value !== undefined && !isObject(value)) throw invalidBody(`${key} must be an object.`);
    const bytes = member && value ? this.#bytes.subarray(member.start, member.end) : EMPTY_OBJECT;
    const json = new JsonScanner(bytes);
    return new RequestParams(
      bytes,
      membersOf(json, () => json.skip()),
    );
  }

  /** This object's JSON with one key set to `json`. Every other byte stays, so long numbers keep their digits. */
  bytesWith(key: string, json: string): Buffer {
    const bytes = this.#bytes;
    const member = this.#find(key);
    const { start, end } = member ?? { start: bytes.lastIndexOf('}'), end: bytes.lastIndexOf('}') };
    const text = member ? json : `${this.#members.size > 0 ? ',' : ''}"${key}":${json}`;
    return Buffer.concat([bytes.subarray(0, start), Buffer.from(text), bytes.subarray(end)]);
  }

  #find(key: string, otherKey?: string): Member | undefined {
    const member = this.#members.get(fold(key));
    if (!member || member.key === key || member.key === otherKey) return member;
    throw invalidBody(`The key ${quoted(member.key)} must be spelt "${key}".`);
  }
}

/** The members of the next object, by folded key. `passValue` moves the scanner past each value. */
function membersOf(json: JsonScanner, passValue: (key: string) => void): Map<string, Member> {
  const members = new Map<string, Member>();
  json.members((key) => {
    const folded = fold(key);
    if (members.has(folded)) throw invalidBody(`The key ${quoted(key)} is repeated. Send each key once.`);
    if (members.size === MAX_KEYS) throw invalidBody(`The body has more than the limit of ${MAX_KEYS} keys.`);
    const start = json.position;
    passValue(key);
    members.set(folded, { key, start, end: json.position });
  });
  return members;
}

/** Upper case, because Go's parser even takes the long s (ſ) for an s. Lower case first, for the Kelvin sign. */
const fold = memoize((key) => key.toLowerCase().toUpperCase().replace(/[_-]/g, ''));
