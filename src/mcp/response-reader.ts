import { StringDecoder } from 'node:string_decoder';
import { createParser } from 'eventsource-parser';
import { Outliner } from '../common/outline.ts';
import { isEventStream } from '../http/message.ts';

/** The keys whose objects and arrays say which request a message answers, and how a task stands. */
export const KEPT_KEY = /"(?:result|params|task|tasks)"\s*:\s*$/;
/** An outline is usually a few hundred characters. A longer message than this is skipped. */
const MAX_OUTLINE_LENGTH = 256 * 1024;

export interface ResponseListener {
  /** Gets the outline of each JSON-RPC message: see `Outliner`. */
  onMessage(message: unknown): void;
  /** Gets each event of an event stream, before the message in it. */
  onEvent?(event: {
    readonly event?: string | undefined;
    readonly id?: string | undefined;
    readonly data: string;
  }): void;
}

export interface ResponseReader {
  write(chunk: Buffer): void;
  end(): void;
}

/** Finds the messages in a server's response, in bounded memory. Only JSON and event streams have a reader. */
export function responseReader(contentType: unknown, listener: ResponseListener): ResponseReader | undefined {
  const parser = isEventStream(contentType) ? eventParser(listener) : isJson(contentType) && jsonParser(listener);
  if (!parser) return undefined;
  const decoder = new StringDecoder();
  const outliner = new Outliner(KEPT_KEY);
  return { write: (chunk) => parser.feed(outliner.feed(decoder.write(chunk))), end: () => parser.end?.() };
}

function isJson(contentType: unknown): boolean {
  return /^application\/json\b/i.test(String(contentType));
}

interface Parser {
  feed(text: string): void;
  end?(): void;
}

function eventParser(listener: ResponseListener): Parser {
  const parser = createParser({
    maxBufferSize: MAX_OUTLINE_LENGTH,
    onError: ({ type }) => type === 'max-buffer-size-exceeded' && parser.reset(),
    onEvent(event) {
      listener.onEvent?.(event);
      parseMessages(event.data, listener);
    },
  });
  return parser;
}

function jsonParser(listener: ResponseListener): Parser {
  let json = '';
  return {
    feed(text) {
      if (json.length <= MAX_OUTLINE_LENGTH) json += text;
    },
    end: () => parseMessages(json, listener),
  };
}

function parseMessages(json: string, listener: ResponseListener): void {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch {
    return;
  }
  for (const message of [value].flat()) listener.onMessage(message);
}
