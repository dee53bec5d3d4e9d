import { endOfString } from '../common/json-text.ts';
import { BadRequest, quoted } from './fault.ts';
import { asObject, isObject, type JsonObject } from './json.ts';

const MAX_DEPTH = 128;
/** More would keep `JSON.parse` busy for too long. The longest lists that providers take are of 300,000 token ids. */
const MAX_VALUES = 1_000_000;
/** Of the request itself, or of an object of settings such as `generationConfig`. */
const MAX_KEYS = 256;

const utf8 = new TextDecoder('utf-8', { fatal: true });

interface Member {
  readonly key: string;
  /** Where its value lies in the text. */
  readonly start: number;
  end: number;
}

export function parseRequest(body: Buffer): Settings {
  try {
    const text = utf8.decode(body);
    const members = membersOf(text);
    const value: unknown = JSON.parse(text);
    if (isObject(value)) return new Settings(text, value, members);
  } catch (error) {
    // The parser's own message would quote the prompt.
    if (error instanceof BadRequest) throw error;
  }
  throw invalid('The body must be one JSON object, in UTF-8.');
}

/**
 * An object in a request, read so that the provider cannot understand it differently. Servers disagree on which of two
 * equal keys counts, and some ignore letter case and underscores, so a setting must be there once, spelt as documented.
 */
export class Settings {
  readonly value: JsonObject;
  readonly #text: string;
  readonly #members: ReadonlyMap<string, Member>;

  constructor(text: string, value: JsonObject, members: ReadonlyMap<string, Member> = membersOf(text)) {
    this.#text = text;
    this.value = value;
    this.#members = members;
  }

  /** The value under `key` or its other accepted spelling. `null` counts as missing. */
  get(key: string, otherKey?: string): unknown {
    const member = this.#find(key, otherKey);
    return (member && this.value[member.key]) ?? undefined;
  }

  /** Some servers take `"true"` or `1` for true, and others do not. */
  flag(key: string): boolean {
    const value = this.get(key) ?? false;
    if (typeof value !== 'boolean') throw invalid(`${key} must be true or false.`);
    return value;
  }

  name(key: string, otherKey?: string): string | undefined {
    const value = this.get(key, otherKey);
    if (value === undefined || typeof value === 'string') return value;
    throw invalid(`${key} must be text.`);
  }

  /** How many answers are asked for. */
  copies(key: string, otherKey?: string): number {
    const value = this.get(key, otherKey) ?? 1;
    if (typeof value === 'number' && Number.isInteger(value) && value >= 0) return Math.max(value, 1);
    throw invalid(`${key} must be a whole number.`);
  }

  /** A bound on output. To some servers, 0 and -1 mean that there is none. */
  bound(key: string, otherKey?: string): number | undefined {
    const value = this.get(key, otherKey);
    return typeof value === 'number' && value >= 1 ? Math.ceil(value) : undefined;
  }

  /** The settings under a key, which are empty if it is missing. */
  object(key: string, otherKey?: string): Settings {
    const member = this.#find(key, otherKey);
    const value = this.get(key, otherKey);
    if (value !== undefined && !isObject(value)) throw invalid(`${key} must be an object.`);
    return new Settings(member && value ? this.#text.slice(member.start, member.end) : '{}', asObject(value));
  }

  /** This object's text with one key set to `json`. Every other character stays, so long numbers keep their digits. */
  textWith(key: string, json: string): string {
    const text = this.#text;
    const member = this.#find(key);
    if (member) return text.slice(0, member.start) + json + text.slice(member.end);
    const end = text.lastIndexOf('}');
    return `${text.slice(0, end)}${this.#members.size > 0 ? ',' : ''}"${key}":${json}${text.slice(end)}`;
  }

  #find(key: string, otherKey?: string): Member | undefined {
    const member = this.#members.get(fold(key));
    if (!member || member.key === key || member.key === otherKey) return member;
    throw invalid(`The key ${quoted(member.key)} must be spelt "${key}".`);
  }
}

/** The members of the outermost object, by folded key. This also finds what `JSON.parse` would hide or be slow over. */
function membersOf(text: string): Map<string, Member> {
  const members = new Map<string, Member>();
  let member: Member | undefined;
  let depth = 0;
  let values = 0;
  let lastString = 0;
  for (let at = 0; at < text.length; at++) {
    switch (text[at]) {
      case '"':
        lastString = at;
        at = endOfString(text, at);
        break;
      case '{':
      case '[':
        values++;
        if (++depth > MAX_DEPTH) throw invalid(`The body is nested deeper than the limit of ${MAX_DEPTH} levels.`);
        break;
      case '}':
      case ']':
        if (--depth > 0) break;
        if (member) member.end = at;
        return members;
      case ',':
        if (++values > MAX_VALUES) throw invalid(`The body has more than the limit of ${MAX_VALUES} values.`);
        if (depth === 1 && member) member.end = at;
        break;
      case ':':
        if (depth !== 1) break;
        member = { key: JSON.parse(text.slice(lastString, at)), start: at + 1, end: text.length };
        addMember(members, member);
    }
  }
  return members;
}

function addMember(members: Map<string, Member>, member: Member): void {
  const key = fold(member.key);
  if (members.has(key)) throw invalid(`The key ${quoted(member.key)} is repeated. Send each key once.`);
  if (members.set(key, member).size > MAX_KEYS) throw invalid(`The body has more than the limit of ${MAX_KEYS} keys.`);
}

/** Upper case, because Go's parser even takes the long s (ſ) for an s. Lower case first, for the Kelvin sign. */
function fold(key: string): string {
  return key.toLowerCase().toUpperCase().replace(/[_-]/g, '');
}

function invalid(message: string): BadRequest {
  return new BadRequest('invalid-body', message);
}
