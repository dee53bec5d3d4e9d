import { z } from 'zod';
import type { Auth } from './schema.ts';

/** For discovery and the key set together. */
const DEADLINE_MS = 5000;
const MAX_DOCUMENT_BYTES = 1024 * 1024;

const metadataSchema = z.object({ issuer: z.string(), jwks_uri: z.url({ protocol: /^https?$/ }) });

type GetJson = (url: string) => Promise<unknown>;

/** The issuer's key set, unchecked, from `auth.jwks` or else by discovery. */
export async function fetchKeySet(auth: Auth, fetch: typeof globalThis.fetch): Promise<unknown> {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  const get: GetJson = async (url) => {
    const response = await fetch(url, { signal, redirect: 'manual', headers: { accept: 'application/json' } });
    if (response.status === 200) return new Response(response.body?.pipeThrough(sizeLimit(url))).json();
    await response.body?.cancel();
    throw new Error(`${url} answered ${response.status}`);
  };
  return get(auth.jwks ?? (await discover(auth.issuer, get)));
}

/** Tries OpenID Connect's address, then that of RFC 8414, which puts the issuer's path last. */
async function discover(issuer: string, get: GetJson): Promise<string> {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  const document = await get(`${origin}${path}/.well-known/openid-configuration`).catch((first: unknown) =>
    get(`${origin}/.well-known/oauth-authorization-server${path}`).catch(() => Promise.reject(first)),
  );
  const { data } = metadataSchema.safeParse(document);
  if (!data) throw new Error('its discovery document lacks issuer or jwks_uri; set auth.jwks');
  if (data.issuer !== issuer) {
    throw new Error(
      `its discovery document names the issuer ${JSON.stringify(data.issuer)}; auth.issuer must equal that`,
    );
  }
  if (origin.startsWith('https:') && new URL(data.jwks_uri).protocol !== 'https:') {
    throw new Error('its discovery document has a jwks_uri that is not https');
  }
  return data.jwks_uri;
}

function sizeLimit(url: string): TransformStream<Uint8Array, Uint8Array> {
  let bytes = 0;
  return new TransformStream({
    transform(chunk, controller) {
      bytes += chunk.length;
      if (bytes > MAX_DOCUMENT_BYTES) throw new Error(`${url} sent more than ${MAX_DOCUMENT_BYTES} bytes`);
      controller.enqueue(chunk);
    },
  });
}
