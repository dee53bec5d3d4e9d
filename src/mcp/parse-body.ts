import { BadMessage, INVALID_REQUEST, PARSE_ERROR } from './rpc.ts';

const MAX_DEPTH = 128;
/** The official SDKs' servers have the same limit. */
const MAX_BATCH = 100;
/** Of a message, or of its `params`. A tool's arguments lie deeper, and may have any number. */
const MAX_KEYS = 256;

const utf8 = new TextDecoder('utf-8', { fatal: true });

/** A body's value, and its text without any byte order mark. */
export function parseBody(bytes: Uint8Array): { readonly value: unknown; readonly text: string } {
  try {
    const text = utf8.decode(bytes);
    checkShape(text);
    return { value: JSON.parse(text), text };
  } catch (error) {
    throw error instanceof BadMessage
      ? error
      : new BadMessage(PARSE_ERROR, 'The body must be one JSON value, in UTF-8.');
  }
}

/**
 * Finds what `JSON.parse` would hide or be slow over. Parsers disagree on which of two equal keys counts, so no key
 * may be repeated where it could decide a price: in a message, or in its `params`.
 *
 * `JSON.parse` checks the syntax afterwards, so this jumps over strings. The meter's `JsonScanner` reads every byte.
 */
function checkShape(text: string): void {
  const batch = text.trimStart().startsWith('[');
  const pricedDepth = batch ? 3 : 2;
  const open: (Set<string> | undefined)[] = [];
  let messages = 1;
  let lastString = '';
  for (let at = 0; at < text.length; at++) {
    switch (text[at]) {
      case '"': {
        const start = at;
        at = endOfString(text, start);
        lastString = text.slice(start, at + 1);
        break;
      }
      case '{':
      case '[':
        open.push(open.length < pricedDepth ? new Set() : undefined);
        if (open.length > MAX_DEPTH) throw invalid(`The body is nested deeper than the limit of ${MAX_DEPTH} levels.`);
        break;
      case '}':
      case ']':
        open.pop();
        if (open.length === 0) return;
        break;
      case ',':
        if (batch && open.length === 1 && ++messages > MAX_BATCH) {
          throw invalid(`The batch is longer than the limit of ${MAX_BATCH} messages.`);
        }
        break;
      case ':': {
        const keys = open.at(-1);
        if (keys) addKey(keys, JSON.parse(lastString));
      }
    }
  }
}

/** The place of the closing quote, or the end of the text. Searching is far faster than a loop over each character. */
function endOfString(text: string, start: number): number {
  for (let at = text.indexOf('"', start + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === '\\') backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}

function addKey(keys: Set<string>, key: string): void {
  if (keys.has(key)) throw invalid(`The key ${JSON.stringify(key.slice(0, 40))} is repeated. Send each key once.`);
  if (keys.add(key).size > MAX_KEYS)
    throw invalid(`A message or its params has more than the limit of ${MAX_KEYS} keys.`);
}

function invalid(message: string): BadMessage {
  return new BadMessage(INVALID_REQUEST, message);
}
