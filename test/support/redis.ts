import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram, installHint } from './programs.ts';
import { freePort, type ServerProcess, startServer } from './server.ts';

export const hasRedis = findProgram('redis-server') !== undefined;
export const hasValkey = findProgram('valkey-server') !== undefined;

export interface RedisOptions {
  readonly program?: 'redis-server' | 'valkey-server';
  /** More settings, such as `['--maxmemory', '2mb']`. */
  readonly args?: readonly string[];
  /** For a restart at the same address. The default is a free port. */
  readonly port?: number;
}

export interface RedisServer extends ServerProcess {
  readonly url: string;
  readonly port: number;
}

/** Starts an empty Redis or Valkey on loopback, with no persistence. It accepts connections once this resolves. */
export async function startRedis(options: RedisOptions = {}): Promise<RedisServer> {
  const { program = 'redis-server', args = [], port = await freePort() } = options;
  const command = findProgram(program);
  if (!command) throw new Error(`${program} is missing. Install it with: ${installHint(program)}`);
  // Replicas and cluster nodes write files even without persistence.
  const cwd = await mkdtemp(join(tmpdir(), 'grantquota-redis-'));
  const clean = (): Promise<void> => rm(cwd, { recursive: true, force: true });
  const settings = ['--port', String(port), '--bind', '127.0.0.1', '--save', '', '--appendonly', 'no', ...args];
  try {
    const { pid, stop } = await startServer(command, settings, { scratch: cwd, ready: /Ready to accept connections/ });
    return { url: `redis://127.0.0.1:${port}`, port, pid, stop: () => stop().then(clean) };
  } catch (error) {
    await clean();
    const lostPort = options.port === undefined && /Address already in use/.test((error as Error).message);
    if (lostPort) return startRedis(options);
    throw error;
  }
}
