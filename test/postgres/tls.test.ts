import { copyFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { postgresCounters, sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { hasPostgres, queryPostgres, reconfigure, startPostgres } from '../support/postgres.ts';
import { makeCertificates } from '../support/tls.ts';

/** Each user's name says how the server lets it in, so a connection that works shows which transport it used. */
const USERS = ['tls', 'plain', 'certified', 'scram', 'clear'];
const RULES = `host all postgres all trust
hostssl all tls all trust
host all scram all scram-sha-256
host all clear all password
hostnossl all plain all trust
hostssl all certified all trust clientcert=verify-ca
`;

describe.skipIf(!hasPostgres).each([
  ['settings', async (url) => (await sqlSettings({ url })).close()],
  [
    'counters',
    async (url) => {
      const counters = postgresCounters({ url, timeoutMs: 20_000 });
      const outages = [];
      counters.attach({ onHealth: (_, error) => outages.push(error) });
      await counters.ready().finally(() => counters.close());
      expect(outages).toEqual([]);
    },
  ],
])('%s in PostgreSQL', (_, open) => {
  let port;
  let files;
  /** The certificate is for `localhost`, and not for 127.0.0.1. */
  const urlOf = (login: string, query: string) =>
    `postgres://${login}:${port}/postgres?${query.replace(/\$(\w+)/g, (_, name) => files[name])}`;

  beforeAll(async () => {
    const server = await startPostgres();
    const [own, other] = [makeCertificates('DNS:localhost'), makeCertificates()];
    files = { ...own.files, otherCa: other.files.ca };
    port = new URL(server.url).port;
    for (const user of USERS) await queryPostgres(server.url, `create user ${user} superuser password 'secret'`);
    await reconfigure(server, {
      'server.crt': own.pem.cert,
      'server.key': own.pem.key,
      'ca.crt': own.pem.ca,
      'pg_hba.conf': RULES,
      'postgresql.auto.conf': "ssl = on\nssl_ca_file = 'ca.crt'\n",
    });
    return () => Promise.all([server.stop(), own.remove(), other.remove()]);
  });
  beforeEach(() => void vi.stubEnv('HOME', scratchFolder()));
  afterEach(() => void vi.unstubAllEnvs());

  test.each([
    ['tls@127.0.0.1', ''],
    ['plain@127.0.0.1', ''],
    ['plain@127.0.0.1', 'sslcompression=0'],
    ['plain@127.0.0.1', 'sslmode=disable'],
    ['tls@127.0.0.1', 'sslmode=allow'],
    ['plain@127.0.0.1', 'sslmode=allow'],
    ['tls@127.0.0.1', 'sslmode=prefer'],
    ['plain@127.0.0.1', 'sslmode=prefer'],
    ['tls@127.0.0.1', 'application_name=mine&sslmode=no-verify'],
    ['tls@localhost', 'sslmode=require&sslrootcert=$ca'],
    ['scram:secret@localhost', 'sslmode=require&sslrootcert=$ca&channel_binding=require'],
    ['clear:secret@localhost', 'sslmode=no-verify&channel_binding=prefer'],
    ['tls@127.0.0.1', 'sslmode=verify-ca&sslrootcert=$ca'],
    ['tls@localhost', 'sslmode=verify-full&sslrootcert=$ca'],
    ['certified@127.0.0.1', 'sslmode=no-verify&sslcert=$cert&sslkey=$key'],
  ])('connect as %s with "%s"', (login, query) => open(urlOf(login, query)));

  test.each([
    ['tls@localhost', 'sslmode=disable', /no encryption.*check sslmode/],
    ['plain@localhost', 'sslmode=no-verify', /pg_hba.conf/],
    ['tls@localhost', 'sslmode=require', /sslrootcert.*no-verify/],
    ['tls@localhost', 'sslMode=require', /sslrootcert.*no-verify/],
    ['tls@localhost', 'sslmode=prefer&sslmode=require&uselibpqcompat=true', /sslrootcert.*no-verify/],
    ['tls@127.0.0.1', 'sslmode=require&sslrootcert=$ca', /a name in the certificate.*sslrootcert.*no-verify/],
    ['tls@localhost', 'sslmode=no-verify&channel_binding=require', /did not offer it/],
    ['scram:secret@localhost', 'sslmode=disable&channel_binding=require', /did not offer it/],
    ['tls@localhost', 'sslmode=require&sslrootcert=$otherCa', /certificate.*sslrootcert/],
    ['tls@localhost', 'sslmode=verify-ca&sslrootcert=$otherCa', /certificate.*sslrootcert/],
    ['tls@localhost', 'sslmode=verify-ca', /certificate.*sslrootcert/],
    ['tls@localhost', 'sslmode=verify-full', /certificate.*sslrootcert/],
    ['tls@localhost', 'ssl=true', /certificate.*sslrootcert/],
    ['plain@localhost', 'sslrootcert=$otherCa', /certificate.*sslrootcert/],
    ['tls@127.0.0.1', 'sslmode=verify-full&sslrootcert=$ca', /a name in the certificate/],
    ['tls@localhost', 'sslrootcert=system', /certificate.*sslrootcert/],
    ['tls@localhost', 'sslmode=verify-ca&sslrootcert=system', /needs sslmode=verify-full/],
    ['tls@localhost', 'sslmode=require&sslrootcert=$ca.missing', /sslrootcert must name a PEM file.*missing/],
    ['tls@localhost', 'sslmode=prefer&sslnegotiation=direct', /direct needs sslmode=require/],
    ['tls@localhost', 'sslmode=required', /sslmode must be disable, allow/],
    ['certified@localhost', 'sslmode=no-verify', /check sslcert/],
  ])('name the cause when %s is refused with "%s"', async (login, query, cause) => {
    await expect(open(urlOf(login, query))).rejects.toThrow(cause);
  });

  test.each([
    ['sslmode=require', /no-verify/],
    ['sslmode=no-verify&channel_binding=require', /did not offer it/],
  ])('send no password with "%s" to a server that asks for it in clear', async (query, cause) => {
    const sent = vi.spyOn(pg.Connection.prototype, 'password');
    onTestFinished(() => sent.mockRestore());
    await expect(open(urlOf('clear:secret@localhost', query))).rejects.toThrow(cause);
    expect(sent).not.toHaveBeenCalled();
  });

  test.each([
    ['PGSSLMODE', 'require', ''],
    ['PGSSLMODE', 'prefer', 'ssl=true'],
    ['PGSSLROOTCERT', 'otherCa', ''],
  ])('verify the server with %s=%s and "%s"', async (name, value, query) => {
    vi.stubEnv(name, files[value] ?? value);
    await expect(open(urlOf('clear:secret@localhost', query))).rejects.toThrow(/sslrootcert.*no-verify/);
  });

  test('trust the authorities of the system with sslrootcert=system, and check the host', async () => {
    vi.stubEnv('SSL_CERT_FILE', files.ca);
    await open(urlOf('tls@localhost', 'sslrootcert=system'));
    await expect(open(urlOf('tls@127.0.0.1', 'sslrootcert=system'))).rejects.toThrow(/a name in the certificate/);
  });

  test('take what the URL leaves out from the environment and the home folder', async () => {
    vi.stubEnv('PGSSLMODE', 'verify-ca');
    await expect(open(urlOf('tls@127.0.0.1', ''))).rejects.toThrow(/certificate/);
    await open(urlOf('plain@127.0.0.1', 'sslmode=disable'));
    mkdirSync(join(process.env.HOME, '.postgresql'));
    copyFileSync(files.ca, join(process.env.HOME, '.postgresql', 'root.crt'));
    await open(urlOf('tls@127.0.0.1', ''));
  });
});
