import { readJson } from '../remote.ts';
import { type Key, readKeySet } from './key-set.ts';

export const DIRECTORY_PATH = '/.well-known/http-message-signatures-directory';
const DIRECTORY_TYPE = 'application/http-message-signatures-directory+json';

const DEADLINE_MS = 3000;
const MAX_BYTES = 128 * 1024;
const FRESH_MS = { least: 60_000, usual: 3_600_000, most: 86_400_000 };

export interface Download {
  readonly keys: ReadonlyMap<string, Key>;
  readonly freshForMs: number;
}

export async function download(url: string, fetch: typeof globalThis.fetch, nowMs: number): Promise<Download> {
  const wellKnown = new URL(url).pathname === DIRECTORY_PATH;
  const { status, headers, body } = await fetch(url, {
    signal: AbortSignal.timeout(DEADLINE_MS),
    redirect: 'manual',
    headers: { accept: wellKnown ? DIRECTORY_TYPE : 'application/jwk-set+json, application/json, */*;q=0.1' },
  });
  const type = headers.get('content-type')?.split(';')[0]?.trim().toLowerCase();
  if (status !== 200 || (wellKnown && type !== DIRECTORY_TYPE)) {
    await body?.cancel();
    throw new Error(status === 200 ? `its Content-Type is not ${DIRECTORY_TYPE}` : `it answered ${status}`);
  }
  const keys = await readKeySet(await readJson(body, url, MAX_BYTES));
  return { keys, freshForMs: Math.min(FRESH_MS.most, Math.max(FRESH_MS.least, freshnessMs(headers, nowMs) || 0)) };
}

/** How long a response stays fresh, by RFC 9111, 4.2. An unreadable date or age gives NaN, which counts as stale. */
function freshnessMs(headers: Headers, nowMs: number): number {
  const control = headers.get('cache-control') ?? '';
  if (/\bno-(store|cache)\b/i.test(control)) return 0;
  const ageMs = Number(headers.get('age')) * 1000;
  const maxAge = /\bmax-age="?(\d+)/i.exec(control)?.[1];
  if (maxAge !== undefined) return Number(maxAge) * 1000 - ageMs;
  const expires = headers.get('expires');
  if (expires === null) return FRESH_MS.usual;
  return Date.parse(expires) - (Date.parse(headers.get('date') ?? '') || nowMs) - ageMs;
}
