import { hash } from 'node:crypto';

/** A key of 32 characters for any JSON values. Such keys are stored, so this must never change. */
export function digestOf(...parts: unknown[]): string {
  return digestOfJson(JSON.stringify(parts));
}

/** The same as `digestOf`, given the array of values in JSON. */
export function digestOfJson(json: string): string {
  return hash('sha256', json, 'base64url').slice(0, 32);
}
