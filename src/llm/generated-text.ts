import { type JsonObject, keySet } from './json.ts';

const GENERATED_TEXT = keySet(
  'content text thinking reasoning reasoning_content refusal transcript arguments partial_json code',
);
/** A tool call's arguments, where they come as an object. */
const GENERATED_OBJECT = keySet('args input');
const MAX_DEPTH = 64;

/** The length of what the model wrote in a part of a response, without the ids, roles and files around it. */
export function generatedLength(value: unknown, key = 'text', depth = 0): number {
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
