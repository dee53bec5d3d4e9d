import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';

export interface ServerProcess {
  readonly pid: number;
  /** Kills the process, even a suspended one, and waits until it is gone. It may be called twice. */
  stop(): Promise<void>;
}

const PORTS_PER_WORKER = 300;
const FIRST_PORT = 20_000 + PORTS_PER_WORKER * (Number(process.env.VITEST_POOL_ID ?? 0) % 40);
let nextPort = randomInt(PORTS_PER_WORKER);

/**
 * A free loopback port. Each worker has its own range, below the ports that the system hands out by itself, so nothing else
 * in the tests can take the port before it is used.
 */
export async function freePort(): Promise<number> {
  for (let tries = 0; tries < PORTS_PER_WORKER; tries++) {
    const port = FIRST_PORT + (nextPort++ % PORTS_PER_WORKER);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    await once(server.close(), 'close');
    return port;
  }
  throw new Error(`none of ${PORTS_PER_WORKER} ports from ${FIRST_PORT} is free`);
}

/**
 * Starts a program and resolves once its output matches `ready`. It never outlives this process: if it is still running
 * then, it is killed, and the folder `scratch` is removed.
 */
export async function startServer(
  command: string,
  args: readonly string[],
  { ready, scratch, cwd = scratch, env }: { ready: RegExp; scratch?: string; cwd?: string; env?: NodeJS.ProcessEnv },
): Promise<ServerProcess> {
  const child = spawn(command, args, { cwd, env, stdio: ['ignore', 'pipe', 'pipe'] });
  await once(child, 'spawn');
  const pid = child.pid as number;
  // The watchdog's input closes when this process ends, even by SIGKILL, which no exit handler would see.
  const watchdog = spawn('sh', ['-c', `read _; kill -9 ${pid}; rm -rf "$@"`, 'sh', ...(scratch ? [scratch] : [])], {
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  child.once('exit', () => watchdog.kill('SIGKILL'));
  const closed = once(child, 'close');
  const stop = async (): Promise<void> => {
    child.kill('SIGKILL');
    await closed;
  };

  await new Promise<void>((resolve, reject) => {
    let output = '';
    const deadline = setTimeout(stop, 30_000);
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (chunk) => {
        output = output.slice(-4000) + chunk;
        if (!ready.test(output)) return;
        clearTimeout(deadline);
        resolve();
      });
    }
    child.once('close', () => {
      clearTimeout(deadline);
      reject(new Error(`${command} did not become ready:\n${output}`));
    });
  });
  return { pid, stop };
}
