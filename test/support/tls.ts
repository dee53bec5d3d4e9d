import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface Certificates {
  /** Paths of PEM files. */
  readonly files: Record<'ca' | 'cert' | 'key', string>;
  /** Their contents, as options of node:tls. */
  readonly pem: Record<'ca' | 'cert' | 'key', string>;
  remove(): void;
}

/** A new authority, and a certificate from it that serves both servers and clients. */
export function makeCertificates(names = 'IP:127.0.0.1,DNS:localhost'): Certificates {
  const cwd = mkdtempSync(join(tmpdir(), 'grantquota-tls-'));
  const request = 'req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1';
  for (const rest of [
    '-subj /CN=authority -keyout ca.key -out ca.pem',
    `-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=${names}`,
  ]) {
    execFileSync('openssl', `${request} ${rest}`.split(' '), { cwd, stdio: 'pipe' });
  }
  const files = { ca: join(cwd, 'ca.pem'), cert: join(cwd, 'cert.pem'), key: join(cwd, 'key.pem') };
  const read = (file: string): string => readFileSync(file, 'utf8');
  return {
    files,
    pem: { ca: read(files.ca), cert: read(files.cert), key: read(files.key) },
    remove: () => rmSync(cwd, { recursive: true, force: true }),
  };
}
