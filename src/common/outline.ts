const MAX_STRING_LENGTH = 4096;

const IN_STRING = /["\\\r\n]/g;
const OUTSIDE_STRING = /["{}[\]]/g;

/** Gets the text of the objects and arrays that are left out under one key, from after their opening bracket. */
export interface Tap {
  readonly key: RegExp;
  write(text: string): void;
}

/**
 * Shortens a stream of JSON messages as it passes, so that a message of any size can be parsed in little memory.
 * Long strings become `null`, as do objects and arrays under any key but the kept ones. Text between messages,
 * such as the fields of an event stream, passes unchanged. With `result` kept:
 *
 *     {"result":{"content":[…10 MB…]},"id":7}   becomes   {"result":{"content":null},"id":7}
 *
 * Reading only a message's start would not do: MCP servers write the id last, and LLM providers the usage.
 */
export class Outliner {
  readonly #keptKey: RegExp;
  readonly #tap: Tap | undefined;
  /** How many of the kept objects are open. */
  #depth = 0;
  /** The string that is being read, from its opening quote. It stops growing once it is too long. */
  #string: string | undefined;
  #isEscaped = false;
  /** How many objects and arrays are open in the value that is being left out. */
  #skippedDepth = 0;
  #isTapped = false;
  #output = '';
  /** The end of the output so far, in which to find the key of a value. */
  #tail = '';

  /** `keptKey` and `tap.key` match the end of a text such as `"result": `, of which they see the last 32 characters. */
  constructor(keptKey: RegExp, tap?: Tap) {
    this.#tap = tap;
    this.#keptKey = keptKey;
  }

  /**
   * Takes the next piece of text, and gives the next piece of the outline. If there is an `onClose`, it gets the outline
   * up to the end of each outermost object instead, and the position in `text` after that object.
   */
  feed(text: string, onClose?: (outline: string, end: number) => void): string {
    for (let at = 0; at < text.length; ) {
      const wasOpen = this.#depth > 0;
      const tap = this.#isTapped && this.#skippedDepth > 0 ? this.#tap : undefined;
      const start = at;
      at = this.#string === undefined ? this.#readStructure(text, at) : this.#readString(text, at);
      tap?.write(text.slice(start, at));
      if (wasOpen && this.#depth === 0) onClose?.(this.#takeOutput(), at);
    }
    return this.#takeOutput();
  }

  #takeOutput(): string {
    const output = this.#output;
    this.#output = '';
    return output;
  }

  #readStructure(text: string, start: number): number {
    const at = indexOf(OUTSIDE_STRING, text, start);
    if (this.#skippedDepth === 0) this.#write(text.slice(start, at));
    const mark = text.charAt(at);
    const opens = mark === '{' || mark === '[';
    if (mark === '"') this.#string = mark;
    else if (this.#skippedDepth > 0) this.#skippedDepth += opens ? 1 : -mark.length;
    else if (opens && /"\s*:\s*$/.test(this.#tail) && !this.#keptKey.test(this.#tail)) {
      this.#skippedDepth = 1;
      this.#isTapped = this.#tap?.key.test(this.#tail) ?? false;
      this.#write('null');
    } else {
      if (mark === '{') this.#depth++;
      if (mark === '}' && this.#depth > 0) this.#depth--;
      this.#write(mark);
    }
    return at + 1;
  }

  #readString(text: string, start: number): number {
    const at = indexOf(IN_STRING, text, this.#isEscaped ? start + 1 : start);
    const mark = text.charAt(at);
    this.#isEscaped = mark === '\\';
    let string = this.#string ?? '';
    if (this.#skippedDepth === 0 && string.length <= MAX_STRING_LENGTH) string += text.slice(start, at + 1);
    this.#string = string;
    if (mark === '' || this.#isEscaped) return at + 1;
    // A line break ends it too: no JSON string has one, so that quote was in a comment of the event stream.
    if (this.#skippedDepth === 0) this.#write(string.length <= MAX_STRING_LENGTH ? string : 'null');
    this.#string = undefined;
    return at + 1;
  }

  #write(text: string): void {
    this.#output += text;
    this.#tail = (this.#tail + text).slice(-32);
  }
}

/** The position of the first match from `start` on, or the length of `text` if there is none. */
function indexOf(character: RegExp, text: string, start: number): number {
  character.lastIndex = start;
  return character.test(text) ? character.lastIndex - 1 : text.length;
}
