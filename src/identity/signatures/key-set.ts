import { type Verifier, webcrypto } from 'http-message-sig';
import { calculateJwkThumbprint, importJWK } from 'jose';
import * as z from 'zod';

const MAX_KEYS = 64;

const common = {
  use: z.literal('sig').optional(),
  nbf: z.number().default(Number.NEGATIVE_INFINITY),
  exp: z.number().default(Number.POSITIVE_INFINITY),
  /** A key whose private part is published is refused, since anyone can sign with it. */
  d: z.never().optional(),
};
const keySchema = z.discriminatedUnion('kty', [
  z.object({ ...common, kty: z.literal('OKP'), crv: z.literal('Ed25519'), x: z.string() }),
  // In base64url, these are the lengths of 2048 and 8192 bits.
  z.object({ ...common, kty: z.literal('RSA'), n: z.string().min(342).max(1366), e: z.string().max(8) }),
]);
const keySetSchema = z.object({ keys: z.array(z.unknown()).max(MAX_KEYS) });

export interface Key {
  readonly verifier: Verifier;
  readonly fromMs: number;
  readonly untilMs: number;
}

/** The usable keys of a JWK Set, by computed thumbprint and not by `kid`. An unusable key is skipped. */
export async function readKeySet(document: unknown): Promise<Map<string, Key>> {
  const { data } = keySetSchema.safeParse(document);
  if (!data) throw new Error(`it is not a JWK Set of at most ${MAX_KEYS} keys`);
  const results = await Promise.allSettled(data.keys.map(readKey));
  return new Map(results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : [])));
}

async function readKey(published: unknown): Promise<[string, Key]> {
  const { nbf, exp, use: _use, d: _d, ...jwk } = keySchema.parse(published);
  const verifier = webcrypto.verifier(await importJWK(jwk, jwk.kty === 'RSA' ? 'PS512' : 'Ed25519'));
  return [await calculateJwkThumbprint(jwk), { verifier, fromMs: nbf * 1000, untilMs: exp * 1000 }];
}
