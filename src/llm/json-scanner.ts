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

/** More than four dense bytes come to. */
const NOT_TEXT = 5;
/** For a byte in a string: 1 if it is dense (see `TextSize`), 0 if not, and `NOT_TEXT` if it does not stand for itself. */
const IN_STRING = byteTable((each) => (each < ' ' || '"\\'.includes(each) ? NOT_TEXT : !/[a-z ]/.test(each)));
const kindAt = (bytes: Buffer, at: number): number => IN_STRING[bytes[at] as number] as number;
const IS_SPACE = byteTable((each) => ' \t\r\n'.includes(each));
const IS_SHORT_ESCAPE = byteTable((each) => '"\\/bfnrt'.includes(each));
const IS_DIGIT = byteTable((each) => /\d/.test(each));
const IS_IN_WORD = byteTable((each) => /[\w.+-]/.test(each));
const NOT_HEX = 16;
const HEX_DIGIT = byteTable((each) => (/[\da-f]/i.test(each) ? Number.parseInt(each, 16) : NOT_HEX));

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
  #at = 0;
  #depth = 0;
  #values = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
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
    const { length } = bytes;
    let dense = 0;
    /** How much longer the escapes are than what they stand for. */
    let excess = 0;
    for (let at = this.#at; at < length; at++) {
      // Plain text goes four bytes at a time.
      for (; at + 4 < length; at += 4) {
        const sum = kindAt(bytes, at) + kindAt(bytes, at + 1) + kindAt(bytes, at + 2) + kindAt(bytes, at + 3);
        if (sum >= NOT_TEXT) break;
        dense += sum;
      }
      const byte = bytes[at] as number;
      const kind = kindAt(bytes, at);
      if (kind !== NOT_TEXT) dense += kind;
      else if (byte === QUOTE) {
        size.bytes += at - this.#at - excess;
        size.denseBytes += dense;
        this.#at = at + 1;
        return;
      } else if (byte !== BACKSLASH) break;
      else if (IS_SHORT_ESCAPE[bytes[++at] as number]) {
        dense++;
        excess++;
      } else {
        const width = widthOfUnicodeEscape(bytes, at);
        dense += width;
        excess += 6 - width;
        at += 4;
      }
    }
    throw notJson();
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
function wordAt(bytes: Buffer, start: number, end: number): string {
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
