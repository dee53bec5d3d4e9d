import { isObject } from '../common/is-object.ts';
import type { Used } from './bill.ts';
import { BYTES_PER_TOKEN } from './estimate.ts';
import type { Format, MessageFacts } from './formats/format.ts';
import { generatedLength } from './generated-text.ts';
import { asText, type JsonObject } from './json.ts';
import { inputTokens, type Kind, outputTokens } from './usage.ts';

/** Adds up the messages of one response. What the provider has reported counts as it stands, and the rest is estimated. */
export class ResponseUsage {
  readonly #format: Format;
  #reported: Record<string, unknown> = {};
  #model: string | undefined;
  #tier: string | undefined;
  #searches = 0;
  #failed = false;
  #hasOutput = false;
  /** Output since the last report of usage: its text, the events that had text, and bytes that could not be read. */
  #unreported = { textBytes: 0, events: 0, unreadBytes: 0 };

  constructor(format: Format) {
    this.#format = format;
  }

  /** `fullSize` is given if the message was too large to read, and this is its outline. */
  add(message: JsonObject, fullSize?: number): MessageFacts {
    const facts = this.#format.message(message);
    this.#model = asText(facts.model) ?? this.#model;
    this.#tier = asText(facts.tier) ?? this.#tier;
    if (facts.searches) this.#searches = Math.max(this.#searches + facts.searches.added, facts.searches.listed);
    this.#failed ||= facts.failed;
    if (isObject(facts.usage) && this.#addUsage(facts.usage) && !facts.isOpening) {
      this.#hasOutput = true;
      this.#unreported = { textBytes: 0, events: 0, unreadBytes: 0 };
    } else if (facts.output === null && fullSize) this.addUnread(fullSize);
    else this.#addText(generatedLength(facts.output));
    return facts;
  }

  /** Counts the searches in one item of a response's `output`, in case the response is too large to be read whole. */
  addOutputItem(item: JsonObject): void {
    this.#searches += this.#format.message({ output: [item] }).searches?.listed ?? 0;
  }

  addUnread(bytes: number): void {
    this.#unreported.unreadBytes += bytes;
    this.#hasOutput ||= bytes > 0 && !this.#failed;
  }

  /** `maxOutput` caps the guess for unread bytes, which may be an image and not text. */
  used(inputEstimate: number, maxOutput: number): Used {
    if (this.#failed && !this.#hasOutput) return { usage: {} };
    const usage: Partial<Record<Kind, number>> = Object.assign({}, this.#format.usage(this.#reported));
    if (inputTokens(usage) === 0) usage.input = inputEstimate;
    usage.webSearches ??= this.#searches;
    const { textBytes, events, unreadBytes } = this.#unreported;
    usage.output =
      (usage.output ?? 0) +
      Math.max(events, Math.ceil(textBytes / BYTES_PER_TOKEN)) +
      Math.min(maxOutput, Math.ceil(unreadBytes / BYTES_PER_TOKEN));
    return { usage, extras: this.#format.extras?.(this.#reported), model: this.#model, tier: this.#tier };
  }

  /** Says whether the report counts any output. */
  #addUsage(usage: JsonObject): boolean {
    for (const key of Object.keys(usage)) {
      if (key !== '__proto__' && usage[key] != null) this.#reported[key] = usage[key];
    }
    return outputTokens(this.#format.usage(usage)) > 0;
  }

  #addText(bytes: number): void {
    if (bytes === 0) return;
    this.#hasOutput = true;
    this.#unreported.textBytes += bytes;
    this.#unreported.events++;
  }
}
