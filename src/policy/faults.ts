import * as z from 'zod';
import { toDotPath } from 'zod/v4/core';
import { type ErrorCode, QuotaError } from '../common/errors.ts';
import { suggest } from './near-miss.ts';

/** One thing wrong with a policy, a config file or a set of options. */
export interface Fault {
  readonly path: readonly PropertyKey[];
  readonly message: string;
}

/** An object schema for which an unknown key is a fault, with a suggestion. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const known = Object.keys(shape);
  return z.strictObject(shape, {
    error: (issue) => {
      if (issue.code === 'unrecognized_keys') return issue.keys.map((key) => unknownKey(key, known)).join('\n');
      return `${issue.input === undefined ? 'is required, and ' : ''}must be a mapping with the keys ${known.join(', ')}`;
    },
  });
}

function unknownKey(key: string, known: readonly string[]): string {
  const near = suggest(key, known);
  return near ? `unknown key; did you mean ${near}?` : `unknown key; the keys here are ${known.join(', ')}`;
}

/** Refuses unknown keys, for options that have no schema. The type of `known` makes it list every key. */
export function checkKeys<Options extends object>(
  options: Options | undefined,
  known: Readonly<Record<keyof Options, true>>,
): void {
  if (options === undefined || options === null) return;
  if (typeof options !== 'object') {
    throw new QuotaError(
      'invalid-options',
      `options: must be a mapping with the keys ${Object.keys(known).join(', ')}`,
    );
  }
  for (const key in options) if (known[key] !== true) throw unknownKeysError(options, Object.keys(known));
}

function unknownKeysError(options: object, known: readonly string[]): QuotaError {
  const lines: string[] = [];
  for (const key in options) {
    if (!known.includes(key)) lines.push(`${toDotPath(['options', key])}: ${unknownKey(key, known)}`);
  }
  return new QuotaError('invalid-options', lines.join('\n'));
}

/** Zod's issues as faults: one for each unknown key, at that key. */
export function faultsOf({ issues }: { readonly issues: readonly z.core.$ZodIssue[] }): Fault[] {
  return issues.flatMap((issue): Fault[] => {
    if (issue.code === 'invalid_union') {
      // An alternative with faults only in its parts has the right shape, as a mapping has for `cost: { tokens: x }`.
      const [meant, ...others] = issue.errors.filter((found) => found.every(({ path }) => path.length > 0));
      if (meant && others.length === 0) {
        return faultsOf({ issues: meant }).map(({ path, message }) => ({ path: [...issue.path, ...path], message }));
      }
    }
    if (issue.code === 'invalid_key') return issue.issues.map(({ message }) => ({ path: issue.path, message }));
    if (issue.code !== 'unrecognized_keys') return [{ path: issue.path, message: issue.message }];
    const messages = issue.message.split('\n');
    return issue.keys.map((key, index) => ({ path: [...issue.path, key], message: messages[index] ?? issue.message }));
  });
}

export function addFaults(context: z.RefinementCtx, faults: readonly Fault[]): void {
  for (const { path, message } of faults) context.addIssue({ code: 'custom', path: [...path], message });
}

/** Parses what a program passed as `name`, or throws an error that lists every fault. */
export function parseOrThrow<T>(schema: z.ZodType<T>, input: unknown, name: string, code: ErrorCode): T {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const lines = faultsOf(result.error).map(({ path, message }) => `${toDotPath([name, ...path])}: ${message}`);
  throw new QuotaError(code, lines.join('\n'));
}
