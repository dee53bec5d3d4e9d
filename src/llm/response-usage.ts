import { isObject } from '../common/is-object.ts';
import type { Used } from './bill.ts';
import { BYTES_PER_TOKEN } from './estimate.ts';
import type { Format, MessageFacts } from './formats/format.ts';
import { DEFAULT_IMAGE_MODEL } from './formats/openai-tools.ts';
import { asText, type JsonObject, keySet } from './json.ts';
import { FEES, inputTokens, type Kind, outputTokens, type Usage } from './usage.ts';

/**
 * Adds up the messages of one response. What the provider has reported counts as it stands, and the rest is estimated.
 * Reasoning that the provider has neither sent nor reported is not charged.
 */
export class ResponseUsage {
  readonly #format: Format;
  #reported: Record<string, unknown> = {};
  #model: string | undefined;
  #tier: string | undefined;
  readonly #toolUse: Partial<Record<Kind, number>> = {};
  #imageModel = DEFAULT_IMAGE_MODEL;
  #imageUsage: Usage | undefined;
  #isRefusalFree: boolean | undefined;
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
    if (facts.toolUse) this.#addToolUse(facts.toolUse.added, facts.toolUse.listed);
    this.#imageModel = facts.imageModel ?? this.#imageModel;
    this.#imageUsage = facts.imageUsage ?? this.#imageUsage;
    for (const isFree of facts.freeRefusals ?? []) this.#isRefusalFree = isFree && this.#isRefusalFree !== false;
    this.#failed ||= facts.failed;
    if (isObject(facts.usage) && this.#addUsage(facts.usage) && !facts.isOpening) {
      this.#hasOutput = true;
      this.#unreported = { textBytes: 0, events: 0, unreadBytes: 0 };
    } else if (facts.output === null && fullSize) this.addUnread(fullSize);
    else this.#addText(generatedLength(facts.output));
    return facts;
  }

  /** Counts the tools in one item of a response's `output`, in case the response is too large to be read whole. */
  addOutputItem(item: JsonObject): void {
    this.#addToolUse(this.#format.message({ output: [item] }).toolUse?.listed);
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
    for (const fee of FEES) if (this.#toolUse[fee]) usage[fee] = this.#toolUse[fee];
    const { textBytes, events, unreadBytes } = this.#unreported;
    usage.output =
      (usage.output ?? 0) +
      Math.max(events, Math.ceil(textBytes / BYTES_PER_TOKEN)) +
      Math.min(maxOutput, Math.ceil(unreadBytes / BYTES_PER_TOKEN));
    const { extras, fallbackModel, statedUsd, tokenPercent } = this.#format.charges?.(this.#reported) ?? {};
    const { imageOutput } = this.#toolUse;
    const images = this.#imageUsage ?? (imageOutput ? { imageOutput } : undefined);
    return {
      usage,
      extras: images ? [{ model: this.#imageModel, usage: images, isImage: true }] : extras,
      model: fallbackModel ?? this.#model,
      tier: this.#tier,
      fallbackModel,
      statedUsd,
      tokenPercent,
      isRefusalFree: this.#isRefusalFree,
    };
  }

  #addToolUse(added?: Usage, listed?: Usage): void {
    const use = this.#toolUse;
    for (const kind in added) use[kind as Kind] = (use[kind as Kind] ?? 0) + (added[kind as Kind] ?? 0);
    for (const kind in listed) use[kind as Kind] = Math.max(use[kind as Kind] ?? 0, listed[kind as Kind] ?? 0);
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

const GENERATED_TEXT = keySet(
  'content text thinking reasoning reasoning_content refusal transcript arguments partial_json code',
);
/** A tool call's arguments, where they come as an object. */
const GENERATED_OBJECT = keySet('args input');
const MAX_DEPTH = 64;

/** The length of what the model wrote in a part of a response, without the ids, roles and files around it. */
function generatedLength(value: unknown, key = 'text', depth = 0): number {
  const isArguments = GENERATED_OBJECT.has(key);
  if (typeof value !== 'object' || value === null) {
    return value != null && (isArguments || GENERATED_TEXT.has(key)) ? String(value).length : 0;
  }
  if (depth > MAX_DEPTH) return 0;
  let length = 0;
  if (Array.isArray(value)) {
    for (const item of value) length += generatedLength(item, isArguments ? key : '', depth + 1) + Number(isArguments);
    return length;
  }
  for (const innerKey in value) {
    const inner = (value as JsonObject)[innerKey];
    length += generatedLength(inner, isArguments ? key : innerKey, depth + 1) + (isArguments ? innerKey.length : 0);
  }
  return length;
}
