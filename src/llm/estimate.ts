import { keySet } from './json.ts';
import { type JsonScanner, TextSize } from './json-scanner.ts';

/** About right for English. No tokenizer makes more than one token of a byte. */
export const BYTES_PER_TOKEN = 4;
/** About what providers count for a photograph or a page. */
const TOKENS_PER_FILE = 1500;
/** Providers add instructions of their own to a request that has tools. */
const TOKENS_FOR_TOOLS = 1000;

/** The keys that lead from a request to the parts of its messages. Under any other key, such as a tool's arguments, all is text. */
const LEADS_TO_PARTS = keySet('messages contents content parts output source requests system');
/** A part's key for an image, a sound or a document: inline, or by its address or id. */
const FILE = keySet(
  'image_url audio input_audio audio_url video_url file file_id file_url file_data fileData inline_data inlineData',
);
/** A request's keys for input that the provider stores or fetches. */
const STORED = keySet(
  'previous_response_id conversation cachedContent cached_content container thread mcp_servers web_search_options',
);
/** Gemini's key for tools that the client runs. */
const DECLARATIONS = keySet('functionDeclarations function_declarations');

export interface InputSize {
  readonly estimate: number;
  /** The most tokens that the request's own text can make. */
  readonly most: number;
  /** Whether there is input whose size the request does not show: files, stored context, or the results of the provider's tools. */
  readonly hasUnseen: boolean;
}

/** Sizes a request of any format, since they all lay out their messages in much the same way. */
export class InputSizer {
  readonly #json: JsonScanner;
  readonly #size = new TextSize();
  #files = 0;
  #hasTools = false;
  #hasUnseen = false;

  constructor(json: JsonScanner) {
    this.#json = json;
  }

  /** Passes the value of one of the request's own keys. */
  addMember(key: string): void {
    const json = this.#json;
    if (json.isAtEmpty) json.skip(this.#size);
    else if (key === 'input' || LEADS_TO_PARTS.has(key)) this.#addParts();
    else if (key === 'tools' || key === 'functions') this.#addTools();
    else {
      this.#hasUnseen ||= STORED.has(key) || (key === 'prompt' && json.isAtObject);
      json.skip(this.#size);
    }
  }

  total(): InputSize {
    const { bytes, denseBytes, values } = this.#size;
    const forFiles = this.#files * TOKENS_PER_FILE;
    return {
      // Digits, symbols and other scripts make up to a token a byte. Counted twice, they come to at least half of that.
      estimate: Math.max(1, Math.ceil((bytes + denseBytes) / BYTES_PER_TOKEN)) + forFiles,
      // Each value may bring a role's marker or some punctuation with it.
      most: bytes + 4 * values + forFiles + (this.#hasTools ? TOKENS_FOR_TOOLS : 0) + 1,
      hasUnseen: this.#hasUnseen || this.#files > 0,
    };
  }

  #addParts(): void {
    const json = this.#json;
    if (json.isAtObject) this.#addPart();
    else if (json.isAtList) this.#addList(() => this.#addParts());
    else json.skip(this.#size);
  }

  #addPart(): void {
    const json = this.#json;
    let type: string | undefined;
    // Whether these are text or a file depends on the part's type, which may come after them.
    let data: TextSize | undefined;
    let url: TextSize | undefined;
    this.#size.values++;
    json.members((key) => {
      if (key === 'type') type = json.text(this.#size);
      else if (LEADS_TO_PARTS.has(key)) this.#addParts();
      else if (json.isAtEmpty) json.skip(this.#size);
      else if (FILE.has(key)) {
        this.#files++;
        json.skip();
      } else if (key === 'data') data = this.#measure(data);
      else if (key === 'url') url = this.#measure(url);
      else json.skip(this.#size);
    });
    if (data) this.#addFileOrText(type === 'base64', data);
    if (url) this.#addFileOrText(type === 'url', url);
    this.#hasUnseen ||= type === 'item_reference';
  }

  #measure(size = new TextSize()): TextSize {
    this.#json.skip(size);
    return size;
  }

  #addFileOrText(isFile: boolean, size: TextSize): void {
    if (isFile) this.#files++;
    else this.#size.add(size);
  }

  #addTools(): void {
    if (this.#json.isAtList) this.#addList(() => this.#addTool());
    else this.#addTool();
  }

  #addTool(): void {
    const json = this.#json;
    let type: string | undefined;
    const keys: string[] = [];
    this.#hasTools = true;
    if (json.isAtObject) {
      this.#size.values++;
      json.members((key) => {
        keys.push(key);
        this.#size.bytes += Buffer.byteLength(key);
        if (key === 'type') type = json.text(this.#size);
        else json.skip(this.#size);
      });
    } else json.skip(this.#size);
    this.#hasUnseen ||= isRunByProvider(type, keys);
  }

  #addList(addItem: () => void): void {
    this.#size.values++;
    this.#json.items(addItem);
  }
}

function isRunByProvider(type: string | undefined, keys: readonly string[]): boolean {
  if (type) return type !== 'function' && type !== 'custom';
  return !keys.includes('name') && !keys.every((key) => DECLARATIONS.has(key));
}
