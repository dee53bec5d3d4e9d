import type { JsonObject } from './json.ts';
import { MAX_OBJECT_LENGTH, ObjectReader } from './object-reader.ts';

const LINE_END = /\r\n?|\n/g;
/** A stream may begin with a byte order mark. */
const DATA_FIELD = /^(?:\xEF\xBB\xBF)?data:/;
const LONGEST_DATA_FIELD = 8;

/**
 * Reads the JSON in a stream of server-sent events, and can leave events out. A general parser would not do: it keeps
 * each event whole, however large, and cannot give back the exact bytes of those that stay.
 */
export class EventReader {
  readonly #objects: ObjectReader;
  readonly #mayHide: boolean;
  /** The first characters of the present line. */
  #lineStart = '';
  #endedInReturn = false;
  /** The present event so far, while it could still be hidden. */
  #held = '';
  #fate: 'undecided' | 'hide' | 'show' = 'undecided';
  #hidLast = false;
  #output = '';

  /** `onObject` says whether to hide the event. */
  constructor(onObject: (object: JsonObject, fullSize?: number) => boolean, mayHide: boolean) {
    this.#mayHide = mayHide;
    this.#objects = new ObjectReader((object, fullSize) => {
      if (onObject(object, fullSize) && this.#fate === 'undecided') this.#fate = 'hide';
    });
  }

  /** Gives the text to pass on, if events may be hidden. */
  write(text: string): string {
    if (text === '') return '';
    let at = 0;
    if (this.#endedInReturn && text[0] === '\n') {
      // The second half of a line's end goes where the first half went.
      at = 1;
      if (this.#held) this.#held += '\n';
      else if (this.#mayHide && !this.#hidLast) this.#output += '\n';
    }
    this.#endedInReturn = text.endsWith('\r');
    while (at < text.length) {
      LINE_END.lastIndex = at;
      const lineEnd = LINE_END.exec(text);
      const next = lineEnd ? LINE_END.lastIndex : text.length;
      this.#readLine(text.slice(at, lineEnd?.index));
      if (this.#mayHide) this.#hold(text.slice(at, next));
      if (lineEnd && this.#lineStart === '') this.#endEvent();
      if (lineEnd) this.#lineStart = '';
      at = next;
    }
    return this.#takeOutput();
  }

  end(): string {
    this.#endEvent();
    return this.#takeOutput();
  }

  #readLine(piece: string): void {
    const before = this.#lineStart.length;
    if (before < LONGEST_DATA_FIELD) this.#lineStart += piece.slice(0, LONGEST_DATA_FIELD - before);
    const field = DATA_FIELD.exec(this.#lineStart)?.[0];
    if (field) this.#objects.write(piece.slice(Math.max(0, field.length - before)));
  }

  #hold(text: string): void {
    this.#held += text;
    this.#hidLast = false;
    // A comment that keeps the connection alive need not have a blank line after it.
    const isComment = this.#held[0] === ':' && this.#lineStart[0] === ':';
    if (this.#held.length > MAX_OBJECT_LENGTH) this.#fate = 'show';
    if (this.#fate === 'show' || isComment) this.#release();
  }

  #endEvent(): void {
    this.#objects.reset();
    this.#hidLast = this.#fate === 'hide';
    if (this.#hidLast) this.#held = '';
    this.#release();
    this.#fate = 'undecided';
  }

  #release(): void {
    this.#output += this.#held;
    this.#held = '';
  }

  #takeOutput(): string {
    const output = this.#output;
    this.#output = '';
    return output;
  }
}
