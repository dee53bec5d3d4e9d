import { resolve } from 'node:path';
import { QuotaError } from './errors.ts';

export type Location = ({ readonly path: string } | { readonly url: string }) & {
  /** Names the database in messages, without the password. */
  readonly label: string;
};

export const TABLE_PREFIX = /^[a-z][a-z0-9_]{0,39}$/;
export const TABLE_PREFIX_RULE = 'must be 1 to 40 lower-case letters, digits or underscores, and start with a letter';
export const POSTGRES_URL_RULE =
  'must look like postgres://user:password@host:5432/database, with any / ? or # in the password percent-encoded';

export function isPostgresUrl(text: string): boolean {
  return /^postgres(ql)?:\/\//i.test(text);
}

/**
 * The SQLite file or PostgreSQL server that `url` names. No error quotes `url`, since any part of it may be a password.
 */
export function locationOf(url: unknown): Location {
  const text = typeof url === 'string' ? url.trim() : '';
  if (isPostgresUrl(text)) {
    const address = postgresAddressOf(text);
    if (address === undefined) throw new QuotaError('invalid-options', `settings: url ${POSTGRES_URL_RULE}`);
    return { url: text, label: `PostgreSQL at ${address}` };
  }
  // These are not file paths: an empty string, `:memory:`, another kind of URL, and libpq's `key=value` form.
  if (/^$|^:memory:$|^[a-z][\w+.-]+:|password=|\0/i.test(text)) {
    throw new QuotaError(
      'invalid-options',
      'settings: url must be the path of a SQLite file, or start with postgres://',
    );
  }
  const path = resolve(text);
  return { path, label: path };
}

/** The host and port. Nothing if `text` is no PostgreSQL URL, or a malformed one. */
export function postgresAddressOf(text: string): string | undefined {
  if (!isPostgresUrl(text)) return undefined;
  // With a Unix socket the host may be empty, as in postgres://ann@/db, which `URL` cannot parse.
  const url = URL.parse(text.replace('@/', '@localhost/'));
  // An unescaped / ? or # ends the host early, and would put part of the password in its place.
  if (url && !/@/.test(url.pathname + url.hash) && !/^[^=]*@/.test(url.search)) return url.host || 'localhost';
  return undefined;
}
