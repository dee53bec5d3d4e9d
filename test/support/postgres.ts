import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { chownSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { findProgram, installHint, type Program } from './programs.ts';
import { freePort, type ServerProcess, startServer } from './server.ts';

export const hasPostgres = findProgram('postgres') !== undefined;
export const hasPgBouncer = hasPostgres && findProgram('pgbouncer') !== undefined;

export interface PostgresServer extends ServerProcess {
  readonly url: string;
  /** Ends the server abruptly, and keeps its data for `restart`. */
  crash(): Promise<void>;
  /** Crashes it if it is running, and starts it at the same address with the same data. `pid` changes. */
  restart(): Promise<void>;
}

const isRoot = process.getuid?.() === 0;
const NOBODY = 65534;

/** Starts an empty PostgreSQL on loopback. It accepts connections once this resolves. Benchmarks turn `fsync` on. */
export async function startPostgres({ fsync = false } = {}): Promise<PostgresServer> {
  const bin = dirname(locate('postgres'));
  const cwd = folderForServer();
  const port = await freePort();
  const template = process.env.TEST_POSTGRES_TEMPLATE;
  await (template ? promisify(execFile)('cp', ['-a', join(template, 'data'), cwd]) : initData(cwd));
  // Without fsync a commit still outlasts the server's crash, though not the machine's.
  const settings = [
    '-D',
    'data',
    '-h',
    '127.0.0.1',
    '-p',
    String(port),
    '-k',
    '',
    '-c',
    `fsync=${fsync ? 'on' : 'off'}`,
  ];
  const start = () =>
    startServer(...unprivileged(join(bin, 'postgres'), settings), {
      scratch: cwd,
      ready: /ready to accept connections/,
    });

  let running: ServerProcess | undefined = await start();
  const server = {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    pid: running.pid,
    async crash() {
      // Its children end by themselves once they see it gone, and `stop` waits for them.
      await running?.stop();
      running = undefined;
    },
    async restart() {
      await server.crash();
      running = await start();
      server.pid = running.pid;
    },
    async stop() {
      await server.crash();
      rmSync(cwd, { recursive: true, force: true });
    },
  };
  return server;
}

/**
 * Makes one empty data folder, which `startPostgres` then copies, here and in child processes. A copy takes a fifth
 * of the work of `initdb`. Returns a function that removes the folder.
 */
export async function makePostgresTemplate(): Promise<() => void> {
  const folder = folderForServer();
  await initData(folder);
  process.env.TEST_POSTGRES_TEMPLATE = folder;
  return () => rmSync(folder, { recursive: true, force: true });
}

/** Puts files in the server's data folder, as its owner, and restarts it. `postgresql.auto.conf` changes settings. */
export async function reconfigure(server: PostgresServer, files: Record<string, string>): Promise<void> {
  const [{ data_directory: folder }] = await queryPostgres(server.url, 'show data_directory');
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(folder, name), text, { mode: 0o600 });
    if (isRoot) chownSync(join(folder, name), NOBODY, NOBODY);
  }
  await server.restart();
}

/** Starts a standby that has what the primary at `url` has now, and gets nothing more. */
export async function startStandby(url: string): Promise<ServerProcess & { readonly port: number }> {
  const bin = dirname(locate('postgres'));
  const cwd = folderForServer();
  const copy = ['-d', url, '-D', 'data', '--checkpoint=fast', '--no-sync'];
  await promisify(execFile)(...unprivileged(join(bin, 'pg_basebackup'), copy), { cwd });
  writeFileSync(join(cwd, 'data', 'standby.signal'), '');
  if (isRoot) chownSync(join(cwd, 'data', 'standby.signal'), NOBODY, NOBODY);
  const port = await freePort();
  const settings = ['-D', 'data', '-h', '127.0.0.1', '-p', String(port), '-k', '', '-c', 'fsync=off'];
  const { pid, stop } = await startServer(...unprivileged(join(bin, 'postgres'), settings), {
    scratch: cwd,
    ready: /ready to accept read.only connections/,
  });
  return { port, pid, stop: () => stop().then(() => rmSync(cwd, { recursive: true, force: true })) };
}

/** Starts PgBouncer before the server at `url`, handing each transaction to another connection. */
export async function startPgBouncer(url: string): Promise<ServerProcess & { readonly port: number }> {
  const cwd = folderForServer();
  const port = await freePort();
  const config = `[databases]
* = host=127.0.0.1 port=${new URL(url).port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`;
  writeFileSync(join(cwd, 'pgbouncer.ini'), config, { mode: 0o644 });
  const { pid, stop } = await startServer(...unprivileged(locate('pgbouncer'), ['pgbouncer.ini']), {
    scratch: cwd,
    ready: /process up/,
  });
  return { port, pid, stop: () => stop().then(() => rmSync(cwd, { recursive: true, force: true })) };
}

/** Runs one statement on a connection of its own, and returns its rows. */
export async function queryPostgres(url: string, statement: string) {
  const client = new pg.Client(url);
  await client.connect();
  return client
    .query(statement)
    .then(({ rows }) => rows)
    .finally(() => client.end());
}

/** The address of a new, empty database on the server at `url`. */
export async function createDatabase(url: string): Promise<string> {
  const name = `test_${randomUUID().replaceAll('-', '')}`;
  await queryPostgres(url, `create database ${name}`);
  return new URL(name, url).href;
}

async function initData(cwd: string): Promise<void> {
  const initdb = join(dirname(locate('postgres')), 'initdb');
  const args = ['-D', 'data', '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'];
  await promisify(execFile)(...unprivileged(initdb, args), { cwd });
}

function locate(program: Program): string {
  const path = findProgram(program);
  if (!path) throw new Error(`${program} is missing. Install it with: ${installHint(program)}`);
  return realpathSync(path);
}

function folderForServer(): string {
  const folder = mkdtempSync(join(tmpdir(), 'grantquota-postgres-'));
  if (isRoot) chownSync(folder, NOBODY, NOBODY);
  return folder;
}

/** Neither server runs as root. */
function unprivileged(command: string, args: string[]): [string, string[]] {
  if (!isRoot) return [command, args];
  return ['setpriv', [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups', command, ...args]];
}
