import { toDotPath } from 'zod/v4/core';
import { HIDDEN, redactUrl } from '../common/redact.ts';
import type { Config } from '../gateway/config.ts';
import { DEFAULT_MAX_OPEN } from '../http/open-requests.ts';
import { IPV6_PREFIX } from '../identity/address.ts';
import { figureOf, formatMoney, MONEY_UNIT } from '../policy/money.ts';
import { policySchema } from '../policy/schema.ts';
import { formatDuration, formatPercent } from '../policy/values.ts';
import { printable } from './terminal.ts';

const SECRET_KEY = /secret|password|passphrase|credential|authorization$|token$|(api|private)[-_]?key$/i;
const PERCENT_KEY = /^reserve$|Share$/;

type Path = readonly (string | number)[];

/**
 * One line for each value of a checked config, as it was understood. This walks whatever the schema gave, so a new key
 * needs nothing here, provided that a secret's name fits `SECRET_KEY` and a duration's ends in `Ms`.
 */
export function describeValues(config: Config): string[] {
  const { maxOpen = DEFAULT_MAX_OPEN, ipv6Prefix = IPV6_PREFIX } = config;
  const lines = linesOf({ ...config, maxOpen, ipv6Prefix, policy: policySchema.parse(config.policy) }, []);
  return ['Values (a key that is not listed has its default)', ...lines.map((line) => `  ${printable(line)}`)];
}

function linesOf(value: unknown, path: Path): string[] {
  if (value === undefined) return [];
  if (typeof value !== 'object' || value === null) return [lineOf(value, path)];
  const short = shortFormOf(value, path);
  if (short !== undefined) return linesOf(short, path);
  if (Array.isArray(value)) {
    if (value.length === 0) return [`${toDotPath(path)}: []`];
    return value.flatMap((item, index) => linesOf(item, [...path, index]));
  }
  const entries: [string, unknown][] = value instanceof Map ? [...value] : Object.entries(value);
  return entries.flatMap(([key, item]) => linesOf(item, [...path, key]));
}

function lineOf(value: unknown, path: Path): string {
  const key = String(path.findLast((step) => typeof step === 'string'));
  const line = (shown: string, at = path): string => `${toDotPath(at)}: ${shown}`;
  if (value === null) return line(path[0] === 'policy' ? 'unlimited' : 'off');
  if (path[0] === 'upstreamHeaders') return line(HIDDEN);
  if (typeof value === 'string') return line(SECRET_KEY.test(key) ? HIDDEN : JSON.stringify(redactUrl(value)));
  if (typeof value === 'number' && (key === MONEY_UNIT || path[0] === 'prices')) return line(formatMoney(value));
  // A cost's keys are units, which may have any name.
  if (typeof value !== 'number' || /cost$/i.test(String(path.at(-2)))) return line(String(value));
  if (key.endsWith('Ms')) return line(formatDuration(value), [...path.slice(0, -1), key.slice(0, -2)]);
  if (key === 'per' || key === 'cache') return line(formatDuration(value));
  return line(PERCENT_KEY.test(key) ? formatPercent(value) : String(value));
}

/** Addresses, route patterns and limits are taken apart when they are read. This gives them the file's form again. */
function shortFormOf(value: object, path: Path): unknown {
  const { host, port, address, prefix, text, period, size, unit, name, shadow } = value as Record<string, unknown>;
  if (path.at(-1) === 'listen') return String(host).includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
  if (path.at(-2) === 'trustedProxies') return `${address}/${prefix}`;
  if (path[0] === 'routes' && path.at(-1) === 'match') return text;
  if (path[0] !== 'policy' || typeof path.at(-1) !== 'number' || size === undefined) return undefined;
  const { kind, perMs, resets, timeZone } = Object(period);
  const written = typeof size === 'number' ? figureOf(size, String(unit)) : size;
  if (kind === 'concurrent') return { concurrent: written, unit, name, shadow };
  return { limit: written, perMs, resets, timeZone, unit, name, shadow };
}
