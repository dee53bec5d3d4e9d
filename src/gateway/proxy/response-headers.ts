import { mergeFields } from '../../http/merge.ts';
import type { Fields } from '../../http/message.ts';
import { isOwnCookie } from '../cookies/own.ts';
import { hopByHop } from './hop-by-hop.ts';

export type UpstreamHeaders = Readonly<Record<string, string | string[] | undefined>>;

/** The fields to send to the client, as a flat list of names and values: the upstream's, merged with the guard's. */
export function responseHeaders(all: UpstreamHeaders, guard: Fields, hidden?: RegExp): string[] {
  const upstream = hidden ? withoutHeaders(all, hidden) : all;
  const fields: string[] = [];
  const own = mergeFields(guard, (name) => upstream[name]?.toString());
  for (const name in own) fields.push(name, own[name] as string);
  const local = hopByHop(upstream.connection);
  for (const name in upstream) {
    if (local.has(name) || Object.hasOwn(own, name) || name.startsWith('grantquota-')) continue;
    const value = upstream[name] ?? [];
    if (name === 'set-cookie') {
      for (const each of [value].flat()) if (!isOwnCookie(each)) fields.push(name, each);
    } else if (typeof value !== 'string') for (const each of value) fields.push(name, each);
    else if (name !== 'content-length') fields.push(name, value);
  }
  // Last, because Node re-encodes a Content-Disposition that follows it, which spoils a file name outside ASCII.
  const length = upstream['content-length'];
  if (typeof length === 'string') fields.push('content-length', length);
  return fields;
}

/** The same headers, less those whose names match. */
export function withoutHeaders(headers: UpstreamHeaders, names: RegExp): UpstreamHeaders {
  const kept: Record<string, UpstreamHeaders[string]> = {};
  for (const name in headers) if (!names.test(name)) kept[name] = headers[name];
  return kept;
}
