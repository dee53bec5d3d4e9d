import { isObject } from '../common/is-object.ts';
import { Outliner, type Tap } from '../common/outline.ts';
import type { JsonObject } from './json.ts';

/** A longer object is read from its outline. */
export const MAX_OBJECT_LENGTH = 64 * 1024;

/** The keys that lead to usage, errors and the use of tools, in any format. */
const KEPT_KEY =
  /(?:"(?:response|message|item|error|usage|usageMetadata|cache_creation|server_tool_use|iterations|action|cost|x_groq|tool_usage|image_gen|candidates|groundingMetadata|(?:web|image)SearchQueries)|_details|Details)"\s*:\s*$/;

/** The key of the list in which OpenAI's Responses API records each use of a tool. */
const OUTPUT_KEY = /"output"\s*:\s*$/;

/** `fullSize` is given if the object is only an outline: see `Outliner`. */
type OnObject = (object: JsonObject, fullSize?: number) => void;

/** Finds the outermost JSON objects in a text, in bounded memory: one alone, or many in a list or on separate lines. */
export class ObjectReader {
  readonly #onObject: OnObject;
  readonly #onOutputItem: OnObject | undefined;
  #outliner: Outliner | undefined;
  /** The length, text and outline of what has come since the last object. The last two stop growing at the limit. */
  #length = 0;
  #text = '';
  #outline = '';

  /** An outline leaves out its object's `output` list, which can be of any length. `onOutputItem` gets those items first. */
  constructor(onObject: OnObject, onOutputItem?: OnObject) {
    this.#onObject = onObject;
    this.#onOutputItem = onOutputItem;
  }

  write(text: string): void {
    // Most objects are small and come in one piece, and need no scan.
    const isWhole =
      !this.#outliner && text.length <= MAX_OBJECT_LENGTH && /^\s*\{/.test(text) && text.trimEnd().endsWith('}');
    if (isWhole && this.#parse(text)) return;
    this.#outliner ??= new Outliner(KEPT_KEY, this.#onOutputItem && outputTap(this.#onOutputItem));
    let start = 0;
    const rest = this.#outliner.feed(text, (outline, end) => {
      this.#append(text.slice(start, end), outline);
      start = end;
      if (this.#length <= MAX_OBJECT_LENGTH) this.#parse(this.#text);
      else this.#parse(this.#outline, this.#length);
      this.#clear();
    });
    this.#append(text.slice(start), rest);
  }

  /** Starts afresh, and gives the length of the object that was left unfinished, if any. */
  reset(): number {
    const unfinished = this.#text.includes('{') ? this.#length : 0;
    this.#outliner = undefined;
    this.#clear();
    return unfinished;
  }

  #append(text: string, outline: string): void {
    if (this.#length <= MAX_OBJECT_LENGTH) this.#text += text;
    if (this.#outline.length <= MAX_OBJECT_LENGTH) this.#outline += outline;
    this.#length += text.length;
  }

  #clear(): void {
    this.#length = 0;
    this.#text = this.#outline = '';
  }

  #parse(text: string, fullSize?: number): boolean {
    let object: unknown;
    try {
      object = JSON.parse(text.slice(text.indexOf('{')));
    } catch {
      return false;
    }
    if (isObject(object)) this.#onObject(object, fullSize);
    return true;
  }
}

function outputTap(onItem: OnObject): Tap {
  const items = new ObjectReader(onItem);
  return { key: OUTPUT_KEY, write: (text) => items.write(text) };
}
