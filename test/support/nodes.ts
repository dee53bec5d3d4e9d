import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { findProgram, installHint } from './programs.ts';
import type { RedisOptions } from './redis.ts';
import { freePort, startServer } from './server.ts';
import type { Certificates } from './tls.ts';

export interface FleetOptions extends Pick<RedisOptions, 'program' | 'args'> {
  /** With these, the servers speak only TLS. */
  readonly tls?: Certificates;
  /** Of the default user, as whom the servers talk to each other. It is not put in the URLs. */
  readonly password?: string;
}

export interface RedisNode {
  readonly url: string;
  readonly port: number;
  /** It changes with a restart. */
  readonly pid: number;
  /** Sends one command, on a connection of its own. */
  call(command: string, ...args: (string | number)[]): Promise<unknown>;
  /** What the server says that it is now. */
  role(): Promise<'primary' | 'replica' | 'sentinel' | 'dead'>;
  /** SIGKILL. It may be called twice. */
  kill(): Promise<void>;
  /** Kills it if need be, and starts it at the same address, with its settings but no data. */
  restart(): Promise<void>;
  /** Kills it and removes its files. */
  stop(): Promise<void>;
}

const ROLES = { master: 'primary', slave: 'replica', sentinel: 'sentinel' } as const;

/** One server of a fleet. `settings` gives lines for its config file, and is asked again if a port was taken. */
export async function startNode(
  options: FleetOptions,
  settings: () => string[] | Promise<string[]> = () => [],
): Promise<RedisNode> {
  const { program = 'redis-server', args = [], tls, password } = options;
  const command = findProgram(program);
  if (!command) throw new Error(`${program} is missing. Install it with: ${installHint(program)}`);
  const port = await freePort();
  const cwd = await mkdtemp(join(tmpdir(), 'grantquota-redis-'));
  const clean = (): Promise<void> => rm(cwd, { recursive: true, force: true });
  const file = join(cwd, 'server.conf');
  const lines = [
    'bind 127.0.0.1',
    ...(tls ? tlsSettings(port, tls) : [`port ${port}`]),
    ...(password ? [`requirepass ${password}`] : []),
    ...(args.includes('--sentinel') ? [] : dataSettings(password)),
    ...(await settings()),
  ];
  await writeFile(file, `${lines.join('\n')}\n`);
  const start = () =>
    startServer(command, [file, ...args], { scratch: cwd, ready: /Ready to accept connections|\+monitor/ });

  let server: Awaited<ReturnType<typeof start>>;
  try {
    server = await start();
  } catch (error) {
    await clean();
    if (/Address already in use/.test((error as Error).message)) return startNode(options, settings);
    throw error;
  }

  async function call(name: string, ...rest: (string | number)[]): Promise<unknown> {
    const patience = { retryStrategy: null, commandTimeout: 5000, enableReadyCheck: false };
    const redis = new Redis({ host: '127.0.0.1', port, password, tls: tls?.pem, ...patience });
    redis.on('error', () => {});
    return redis.call(name, ...rest).finally(() => redis.disconnect());
  }

  return {
    url: `${tls ? 'rediss' : 'redis'}://127.0.0.1:${port}`,
    port,
    get pid() {
      return server.pid;
    },
    call,
    role: () =>
      call('ROLE').then(
        (reply) => ROLES[(reply as [keyof typeof ROLES])[0]],
        () => 'dead',
      ),
    kill: () => server.stop(),
    async restart() {
      await server.stop();
      await rm(join(cwd, 'dump.rdb'), { force: true });
      server = await start();
    },
    stop: () => server.stop().then(clean),
  };
}

/** Asks every node again and again, until each one's reply passes. Redis has no event for these changes. */
export async function untilAll(
  nodes: readonly RedisNode[],
  command: [string, ...string[]],
  passes: (reply: string) => boolean,
): Promise<void> {
  const deadline = Date.now() + 30_000;
  for (const node of nodes) {
    for (; ; await sleep(50)) {
      const reply = String(await node.call(...command));
      if (passes(reply)) break;
      if (Date.now() > deadline) throw new Error(`${command.join(' ')} on port ${node.port} still says:\n${reply}`);
    }
  }
}

export async function primariesOf<Node extends RedisNode>(nodes: readonly Node[]): Promise<Node[]> {
  const roles = await Promise.all(nodes.map((node) => node.role()));
  return nodes.filter((_, index) => roles[index] === 'primary');
}

function dataSettings(password: string | undefined): string[] {
  const login = password ? [`masterauth ${password}`] : [];
  return ['save ""', 'repl-diskless-sync-delay 0', 'repl-ping-replica-period 1', ...login];
}

function tlsSettings(port: number, { files }: Certificates): string[] {
  return [
    'port 0',
    `tls-port ${port}`,
    `tls-ca-cert-file "${files.ca}"`,
    `tls-cert-file "${files.cert}"`,
    `tls-key-file "${files.key}"`,
    'tls-auth-clients optional',
    'tls-replication yes',
    'tls-cluster yes',
  ];
}
