import { invalidBody, notJson } from './fault.ts';

const MAX_DEPTH = 128;
/** More would keep the gateway busy for too long. The longest lists that providers take are of 300,000 token ids. */
const MAX_VALUES = 1_000_000;

const code = (character: string): number => character.charCodeAt(0);
const QUOTE = code('"');
const BACKSLASH = code('\\');
const COMMA = code(',');
const COLON = code(':');
const OPEN_OBJECT = code('{');
const CLOSE_OBJECT = code('}');
const OPEN_LIST = code('[');
const CLOSE_LIST = code(']');
const ZERO = code('0');
const END = -1;

/** A table with a number for each of the 256 bytes, which is the fastest way to test one. */
const byteTable = (of: (character: string) => number | boolean): Uint8Array =>
  Uint8Array.from({ length: 256 }, (_, byte) => Number(of(String.fromCharCode(byte))));

const IS_SPACE = byteTable((each) => ' \t\r\n'.includes(each));
const IS_DIGIT = byteTable((each) => /\d/.test(each));
const IS_IN_WORD = byteTable((each) => /[\w.+-]/.test(each));
const NOT_HEX = 16;
const HEX_DIGIT = byteTable((each) => (/[\da-f]/i.test(each) ? Number.parseInt(each, 16) : NOT_HEX));

/*
 * Nearly all of a long request is strings, and source code has an escape every few words. To branch at each would take
 * most of the time, so tables say what the bytes of a string are, in flags with room between them. The sum of the
 * flags of eight bytes then counts each kind.
 *
 * An entry has the usual flags in its low 16 bits, and in its high 16 those that apply after a backslash. A shift uses
 * only the low five bits of its count, and `ESCAPE` is 16, so `entry >> flagsBefore` picks the right half.
 */
/** A backslash that begins an escape. */
const ESCAPE = 1 << 4;
/** The second byte of an escape such as `\n`. */
const ESCAPED = 1 << 7;
/** See `TextSize`. */
const DENSE = 1 << 10;
/** The closing quote, the `u` of an escape such as `\u00e9`, or a byte that is not allowed. */
const STOP = 1 << 14;

const BYTE_FLAGS = Int32Array.from({ length: 256 }, (_, byte) => {
  const character = String.fromCharCode(byte);
  const escaped = ('"\\/bfnrt'.includes(character) ? ESCAPED | DENSE : STOP) << 16;
  if (character === '\\') return escaped | ESCAPE;
  if (character < ' ' || character === '"') return escaped | STOP;
  return escaped | (/[a-z ]/.test(character) ? 0 : DENSE);
});

function flagsOfPair(pair: number, before: number): number {
  const first = (BYTE_FLAGS[pair & 0xff] as number) >> before;
  const second = (BYTE_FLAGS[pair >> 8] as number) >> first;
  return ((first & ~ESCAPE) + second) & 0xffff;
}

/** For two bytes, the first in the low bits. It has `ESCAPE` only if the second begins one. */
const PAIR_FLAGS = new Int32Array(2 ** 16).map((_, pair) => flagsOfPair(pair, 0) | (flagsOfPair(pair, ESCAPE) << 16));

const LITERALS = new Set(['true', 'false', 'null']);
const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
/** A short number may be a token's id, so it counts as a token's worth of text. */
const LEAST_NUMBER_BYTES = 4;

/** Requests repeat the same few keys, and to find one here is several times faster than to decode it. */
const recentWords: string[] = Array(256).fill('');
const MAX_RECENT_LENGTH = 32;

/** How much text some JSON values hold. */
export class TextSize {
  values = 0;
  /** In UTF-8, once escapes have been replaced. */
  bytes = 0;
  /** The bytes of strings that are neither a space nor a letter from a to z, and so make more tokens. */
  denseBytes = 0;

  add(other: TextSize): void {
    this.values += other.values;
    this.bytes += other.bytes;
    this.denseBytes += other.denseBytes;
  }
}

/** For text whose size nobody wants. */
const UNCOUNTED = new TextSize();

/**
 * Checks and measures JSON in one pass over its bytes, and decodes only the keys and values that are asked for. To decode
 * and parse a long prompt would take several times as long. It accepts just what `JSON.parse` does, given valid UTF-8,
 * and throws `BadRequest` at anything else.
 */
export class JsonScanner {
  readonly #bytes: Buffer;
  readonly #view: DataView;
  #at = 0;
  #depth = 0;
  #values = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  get position(): number {
    return this.#at;
  }

  get isAtObject(): boolean {
    return this.#peek() === OPEN_OBJECT;
  }

  get isAtList(): boolean {
    return this.#peek() === OPEN_LIST;
  }

  /** Whether the next value is `null`, `false` or `""`. */
  get isAtEmpty(): boolean {
    const first = this.#peek();
    return first === QUOTE ? this.#bytes[this.#at + 1] === QUOTE : first === code('n') || first === code('f');
  }

  /** Passes an object. `onMember` is called after each colon, and must pass the value. */
  members(onMember: (key: string) => void): void {
    for (let more = this.#open(OPEN_OBJECT, CLOSE_OBJECT); more; more = this.#next(CLOSE_OBJECT)) {
      const key = this.#readString(UNCOUNTED);
      this.#expect(COLON);
      onMember(key);
    }
  }

  /** Passes a list. `onItem` must pass each value. */
  items(onItem: () => void): void {
    for (let more = this.#open(OPEN_LIST, CLOSE_LIST); more; more = this.#next(CLOSE_LIST)) onItem();
  }

  /** Passes a value, and adds all that it holds to `size`, keys included. */
  skip(size = UNCOUNTED): void {
    size.values++;
    const first = this.#peek();
    if (first === QUOTE) this.#skipString(size);
    else if (first === OPEN_LIST) {
      for (let more = this.#open(OPEN_LIST, CLOSE_LIST); more; more = this.#next(CLOSE_LIST)) this.skip(size);
    } else if (first === OPEN_OBJECT) {
      for (let more = this.#open(OPEN_OBJECT, CLOSE_OBJECT); more; more = this.#next(CLOSE_OBJECT)) {
        this.#skipString(size);
        this.#expect(COLON);
        this.skip(size);
      }
    } else this.#skipWord(size);
  }

  /** As `skip`, and gives the value if it is a string. */
  text(size: TextSize): string | undefined {
    if (this.#peek() !== QUOTE) return void this.skip(size);
    size.values++;
    return this.#readString(size);
  }

  /** Throws unless only white space is left. */
  end(): void {
    this.#expect(END);
  }

  /** Passes white space, and gives the byte after it. */
  #peek(): number {
    const at = this.#skipAll(IS_SPACE);
    return at < this.#bytes.length ? (this.#bytes[at] as number) : END;
  }

  #expect(byte: number): void {
    if (this.#peek() !== byte) throw notJson();
    this.#at++;
  }

  /** Enters an object or a list, and says whether it has any values. */
  #open(opening: number, closing: number): boolean {
    this.#expect(opening);
    if (++this.#depth > MAX_DEPTH)
      throw invalidBody(`The body is nested deeper than the limit of ${MAX_DEPTH} levels.`);
    this.#countValue();
    return this.#peek() !== closing || this.#next(closing);
  }

  /** Passes a comma or the closing bracket, and says whether another value follows. */
  #next(closing: number): boolean {
    const hasMore = this.#peek() === COMMA;
    this.#expect(hasMore ? COMMA : closing);
    if (hasMore) this.#countValue();
    else this.#depth--;
    return hasMore;
  }

  #countValue(): void {
    if (++this.#values > MAX_VALUES) throw invalidBody(`The body has more than the limit of ${MAX_VALUES} values.`);
  }

  #readString(size: TextSize): string {
    this.#peek();
    const start = this.#at;
    this.#skipString(size);
    const text = wordAt(this.#bytes, start + 1, this.#at - 1);
    return text.includes('\\') ? JSON.parse(`"${text}"`) : text;
  }

  #skipString(size: TextSize): void {
    this.#expect(QUOTE);
    const bytes = this.#bytes;
    const view = this.#view;
    // A local is much faster than a variable of the module.
    const pairFlags = PAIR_FLAGS;
    const { length } = bytes;
    let dense = 0;
    /** How much longer the escapes are than what they stand for. */
    let excess = 0;
    let at = this.#at;
    /** The flags of the byte before. */
    let last = 0;
    for (;;) {
      for (; at + 8 <= length; at += 8) {
        const first = (pairFlags[view.getUint16(at, true)] as number) >> last;
        const second = (pairFlags[view.getUint16(at + 2, true)] as number) >> first;
        const third = (pairFlags[view.getUint16(at + 4, true)] as number) >> second;
        const fourth = (pairFlags[view.getUint16(at + 6, true)] as number) >> third;
        if (((first | second | third | fourth) & 0xffff) >= STOP) break;
        const sum = first + second + third + fourth;
        excess += (sum >> 7) & 0b111;
        dense += (sum >> 10) & 0b1111;
        last = fourth;
      }
      for (; at < length; at++) {
        const flags = (BYTE_FLAGS[bytes[at] as number] as number) >> last;
        if (flags & STOP) break;
        excess += (flags >> 7) & 1;
        dense += (flags >> 10) & 1;
        last = flags;
      }
      if (!(last & ESCAPE)) break;
      // Some clients write every character of another script in this way.
      for (; ; at++) {
        const width = widthOfUnicodeEscape(bytes, at);
        dense += width;
        excess += 6 - width;
        at += 5;
        if (bytes[at] !== BACKSLASH || bytes[at + 1] !== code('u')) break;
      }
      last = 0;
    }
    if (bytes[at] !== QUOTE) throw notJson();
    size.bytes += at - this.#at - excess;
    size.denseBytes += dense;
    this.#at = at + 1;
  }

  /** Passes a number, `true`, `false` or `null`. */
  #skipWord(size: TextSize): void {
    const bytes = this.#bytes;
    const start = this.#at;
    const endOfDigits = this.#skipAll(IS_DIGIT);
    const end = this.#skipAll(IS_IN_WORD);
    // A prompt may be a long list of token ids, which are not worth decoding.
    const isInteger = end > start && end === endOfDigits && bytes[start] !== ZERO;
    if (isInteger || NUMBER.test(wordAt(bytes, start, end))) size.bytes += Math.max(LEAST_NUMBER_BYTES, end - start);
    else if (!LITERALS.has(wordAt(bytes, start, end))) throw notJson();
  }

  /** Passes the bytes that are in a table, and gives the place after them. */
  #skipAll(table: Uint8Array): number {
    const bytes = this.#bytes;
    let at = this.#at;
    while (at < bytes.length && table[bytes[at] as number] === 1) at++;
    this.#at = at;
    return at;
  }
}

/** How many bytes of UTF-8 an escape such as `\u00e9` stands for. `at` is the place of its `u`. */
function widthOfUnicodeEscape(bytes: Buffer, at: number): number {
  if (bytes[at] !== code('u')) throw notJson();
  let unit = 0;
  for (let place = at + 1; place <= at + 4; place++) {
    const digit = HEX_DIGIT[bytes[place] ?? 0] as number;
    if (digit === NOT_HEX) throw notJson();
    unit = 16 * unit + digit;
  }
  if (unit < 0x80) return 1;
  const isHalfOfPair = unit >= 0xd800 && unit <= 0xdfff;
  return unit < 0x800 || isHalfOfPair ? 2 : 3;
}

/** Decodes some bytes, which is fastest if they are few and were seen lately. */
export function wordAt(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > MAX_RECENT_LENGTH) return bytes.toString('utf8', start, end);
  let slot = 0;
  for (let at = start; at < end; at++) slot = (31 * slot + (bytes[at] as number)) & 0xff;
  const recent = recentWords[slot] as string;
  let isSame = recent.length === length;
  for (let at = 0; isSame && at < length; at++) isSame = recent.charCodeAt(at) === bytes[start + at];
  if (isSame) return recent;
  const word = bytes.toString('utf8', start, end);
  // Only in ASCII is each character equal to its byte.
  if (word.length === length) recentWords[slot] = word;
  return word;
}
