import { hash } from 'node:crypto';

/** A key of 32 characters for any JSON values. Such keys are stored, so this must never change. */
export function digestOf(...parts: unknown[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url').slice(0, 32);
}
