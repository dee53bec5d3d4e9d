import { isObject } from '../common/is-object.ts';

export type JsonObject = Readonly<Record<string, unknown>>;

const EMPTY: JsonObject = {};

export function asObject(value: unknown): JsonObject {
  return isObject(value) ? value : EMPTY;
}

/** The objects in a list. */
export function asObjects(value: unknown): JsonObject[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

export function asText(value: unknown): string | undefined {
  return typeof value === 'string' && value !== '' ? value : undefined;
}

/** A count that a provider reports. Anything but a positive number is 0. */
export function asCount(value: unknown): number {
  return typeof value === 'number' && value > 0 ? Math.min(Math.ceil(value), Number.MAX_SAFE_INTEGER) : 0;
}

/** A set of keys, from a list with spaces between them. */
export function keySet(list: string): ReadonlySet<string> {
  return new Set(list.split(' '));
}
