import { dirname, resolve } from 'node:path';
import { type Document, parseDocument } from 'yaml';
import { type Config, configSchema, settingsKind } from '../gateway/config.ts';
import type { StoreConfig } from '../gateway/counters-config.ts';
import { type Fault, faultsOf } from '../policy/faults.ts';
import { expandAliases } from './aliases.ts';
import { type Environment, fillReferences, maskReferences } from './environment.ts';
import { ConfigError, errorFor, type PlacedFault } from './error.ts';
import { offsetOf } from './paths.ts';
import { readText } from './read.ts';
import { likelyMistakes, parseFaults } from './syntax.ts';

/** Reads and checks a config file, or throws a `ConfigError` that lists its faults. */
export async function loadConfig(file: string, environment: Environment = process.env): Promise<Config> {
  return parseConfig(await readText(file), file, environment);
}

/** For commands that only read or change quotas. They call no upstream, so they need no provider's key. */
export async function loadSupportConfig(file: string): Promise<Config> {
  return parseConfig(await readText(file), file, process.env, 'upstreamHeaders');
}

/** Like `loadConfig`, for text that has been read from `file` already. The key `leftOut` is taken to be absent. */
export function parseConfig(
  written: string,
  file: string,
  environment: Environment = process.env,
  leftOut?: string,
): Config {
  const text = maskReferences(written.replace(/\r\n?/g, '\n'));
  const stopAt = (faults: readonly PlacedFault[]): void => {
    if (faults.length > 0) throw errorFor(file, text, faults);
  };

  // `likelyMistakes` finds repeated keys, in linear time and by name.
  const document = parseDocument(text, { merge: true, stringKeys: true, uniqueKeys: false, prettyErrors: false });
  stopAt(parseFaults(document, text));
  if (leftOut !== undefined && document.has(leftOut)) document.delete(leftOut);
  stopAt([...likelyMistakes(document, text), ...fillReferences(document, environment)]);
  stopAt(expandAliases(document));

  const data = dataOf(document, file);
  let result = configSchema.safeParse(data);
  if (result.error && retype(data, faultsOf(result.error))) result = configSchema.safeParse(data);
  if (result.success) return withAbsolutePaths(result.data, file);
  const faults = faultsOf(result.error).map(({ path, message }) => ({
    path,
    message: withCause(message, path, data),
    offset: offsetOf(document, path),
  }));
  throw errorFor(file, text, faults);
}

/** A rule such as "must be text" does not say that the key is missing, or that nothing follows its colon. */
function withCause(rule: string, path: Fault['path'], data: unknown): string {
  if (!rule.startsWith('must ')) return rule;
  const value = valueAt(data, path);
  if (value === null) return `has no value, and ${rule}`;
  const isMissing = value === undefined && typeof valueAt(data, path.slice(0, -1)) === 'object';
  return isMissing ? `is required, and ${rule}` : rule;
}

function valueAt(data: unknown, path: Fault['path']): unknown {
  return path.reduce((parent, key) => Object(parent)[key], data);
}

/** A relative path starts at the config file, so that the same file is found from any working directory. */
function withAbsolutePaths(config: Config, file: string): Config {
  const { settings, auth, counters } = config;
  const at = (path: string): string => resolve(dirname(file), path);
  return {
    ...config,
    counters: counters === 'embedded' ? counters : withTlsPaths(counters, at),
    settings: settingsKind(settings) === 'file' ? at(settings) : settings,
    auth: auth.hook === undefined ? auth : { ...auth, hook: at(auth.hook) },
  };
}

function withTlsPaths(redis: StoreConfig, at: (path: string) => string): StoreConfig {
  if (!redis.tls) return redis;
  const { ca, cert, key } = redis.tls;
  return { ...redis, tls: { ...redis.tls, ca: ca && at(ca), cert: cert && at(cert), key: key && at(key) } };
}

function dataOf(document: Document, file: string): unknown {
  let data: unknown;
  try {
    data = document.toJS();
  } catch (cause) {
    const fault = cause instanceof RangeError ? 'its aliases nest too deeply' : 'a << merges what is not a mapping';
    throw new ConfigError(`${file}: ${fault}; write the values out`, { cause });
  }
  if (data !== null) return data;
  throw new ConfigError(
    `${file}: is empty; it needs upstream, auth and policy, as in the file from \`grantquota init\``,
  );
}

/**
 * Environment variables are always text. Where the schema refused text that spells a number or a boolean, this converts
 * the text, so that `${LIMIT}` can be a limit while an id made of digits stays text. Returns whether anything changed.
 */
function retype(data: unknown, faults: readonly Fault[]): boolean {
  let changed = false;
  for (const { path } of faults) {
    const parent: Record<PropertyKey, unknown> = Object(valueAt(data, path.slice(0, -1)));
    const key = path.at(-1) ?? '';
    const value = parent[key];
    if (typeof value !== 'string' || !/^(0|[1-9]\d*|true|false)$/.test(value.trim())) continue;
    parent[key] = JSON.parse(value.trim());
    changed = true;
  }
  return changed;
}
