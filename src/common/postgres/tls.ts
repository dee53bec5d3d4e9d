// The TLS parameters of a PostgreSQL URL. They mean what they do for psql, except that a URL which asks for TLS also
// has the server verified. They are read here because the `pg` driver never falls back to plain text, and takes
// `sslrootcert=system` for the name of a file.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConnectionOptions, createSecureContext } from 'node:tls';
import { QuotaError } from '../errors.ts';

/** One way to connect: with these TLS options, or without TLS. */
export type Transport = ConnectionOptions | false;

/** The way to try first, and the way to try if the server refuses the first. */
export type Transports = readonly [Transport, Transport?];

/** Where operating systems keep the authorities that they trust. */
const SYSTEM_BUNDLES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt', '/etc/ssl/cert.pem'];

/** By name, in lower case. */
type TlsParameters = Readonly<Record<string, string | undefined>>;

/** Takes the TLS parameters out of `url`, so that the driver does not act on them. Of two alike, the last counts. */
export function splitTlsParameters(url: string): { rest: string; parameters: TlsParameters } {
  const [, address, query = ''] = /^([^?]*)\??(.*)$/s.exec(url) as RegExpExecArray;
  const isTls = (text: string): boolean => /^(ssl|channel_binding)/i.test(text);
  const others = query.split('&').filter((pair) => !isTls(pair));
  const own = [...new URLSearchParams(query)].filter(([name]) => isTls(name));
  return {
    rest: `${address}?${others.join('&')}`,
    parameters: Object.fromEntries(own.map(([name, value]) => [name.toLowerCase(), value])),
  };
}

export function requiresChannelBinding(parameters: TlsParameters): boolean {
  const value = parameters.channel_binding || process.env.PGCHANNELBINDING || 'disable';
  return value !== 'disable' && value !== 'prefer';
}

/** Reads the files that the parameters name. A parameter that is left out comes from its variable, such as PGSSLMODE. */
export function transportsOf(parameters: TlsParameters): Transports {
  const setting = (name: string): string | undefined =>
    parameters[name] || process.env[`PG${name.toUpperCase()}`] || undefined;
  const file = (name: string, defaultName: string): string | undefined => {
    const path = setting(name) ?? inHomeFolder(defaultName);
    return path && read(name, path);
  };

  const mode = modeOf(parameters, setting);
  const isSystem = setting('sslrootcert') === 'system';
  if (isSystem && mode !== 'require' && mode !== 'verify-full') {
    throw misconfigured(
      'sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate from a public authority',
    );
  }
  if (setting('sslnegotiation') === 'direct' && ['disable', 'allow', 'prefer'].includes(mode)) {
    throw misconfigured('sslnegotiation=direct needs sslmode=require, verify-ca or verify-full');
  }
  if (mode === 'disable') return [false];

  const files = {
    ca: isSystem ? systemAuthorities() : file('sslrootcert', 'root.crt'),
    crl: isSystem ? undefined : file('sslcrl', 'root.crl'),
    cert: file('sslcert', 'postgresql.crt'),
    key: file('sslkey', 'postgresql.key'),
    passphrase: setting('sslpassword'),
  };
  // The system's hundred or more certificates would otherwise be parsed again for each connection.
  const verified = isSystem ? { secureContext: createSecureContext(files) } : files;
  const unverified = { ...files, rejectUnauthorized: false };
  const anyHostName = { ...files, checkServerIdentity: () => undefined };
  const encrypted = files.ca ? anyHostName : unverified;
  switch (mode) {
    case 'allow':
      return [false, encrypted];
    case 'prefer':
      return [encrypted, false];
    // Anyone can get a certificate from a public authority, so without `sslrootcert` the host name is checked too.
    case 'verify-ca':
      return [files.ca ? anyHostName : verified];
    case 'require':
    case 'verify-full':
      return [verified];
    case 'no-verify':
      return [unverified];
    default:
      throw misconfigured('sslmode must be disable, allow, prefer, require, verify-ca, verify-full or no-verify');
  }
}

/** What the URL says comes before PGSSLMODE. With no mode, any sign that TLS is wanted means `verify-full`. */
function modeOf({ sslmode, ssl }: TlsParameters, setting: (name: string) => string | undefined): string {
  if (sslmode) return sslmode;
  if (ssl === '0' || ssl === 'false') return 'disable';
  if (ssl) return ssl === 'no-verify' ? ssl : 'verify-full';
  const asksForTls = ['sslrootcert', 'sslcert', 'sslkey'].some(setting) || setting('sslnegotiation') === 'direct';
  return setting('sslmode') ?? (asksForTls ? 'verify-full' : 'prefer');
}

function inHomeFolder(name: string): string | undefined {
  const { HOME, APPDATA } = process.env;
  const folder = APPDATA ? join(APPDATA, 'postgresql') : HOME && join(HOME, '.postgresql');
  return folder && existsSync(join(folder, name)) ? join(folder, name) : undefined;
}

/** Nothing if the system has no such file. The authorities that Node trusts then apply. */
function systemAuthorities(): string[] | undefined {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const bundle = SSL_CERT_FILE || SYSTEM_BUNDLES.find((path) => existsSync(path));
  if (bundle === undefined) return undefined;
  const paths = NODE_EXTRA_CA_CERTS && existsSync(NODE_EXTRA_CA_CERTS) ? [bundle, NODE_EXTRA_CA_CERTS] : [bundle];
  return paths.map((path) => read('sslrootcert', path));
}

function read(parameter: string, path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    throw misconfigured(`${parameter} must name a PEM file that can be read (${(error as Error).message})`);
  }
}

function misconfigured(problem: string): QuotaError {
  return new QuotaError('store-misconfigured', `the PostgreSQL URL cannot be used: ${problem}`);
}
