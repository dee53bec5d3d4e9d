import { createHash, timingSafeEqual } from 'node:crypto';

/** Compares digests, which have one length, so the time that it takes tells nothing about the secret. */
export function isSecret(given: string, secret: string): boolean {
  const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(digestOf(given), digestOf(secret));
}
