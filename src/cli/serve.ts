import { pino } from 'pino';
import { ConfigError } from '../config/error.ts';
import { loadConfig } from '../config/load.ts';
import { startGateway } from '../gateway/gateway.ts';
import { stopSignal } from './signals.ts';

const LISTEN_FAULTS: Record<string, string> = {
  EADDRINUSE: 'that port is in use; stop the program that has it, or choose another',
  EACCES: 'this user may not open that port; choose one from 1024 up',
  EADDRNOTAVAIL: 'this machine has no such address; use 127.0.0.1, or 0.0.0.0 for all of its addresses',
  ENOTFOUND: 'that host name is unknown; use 127.0.0.1, or 0.0.0.0 for all addresses',
};

/** Runs the gateway until it is told to stop, and resolves once the calls in flight have ended. */
export async function serve(file: string): Promise<void> {
  const config = await loadConfig(file);
  const logger = pino({ timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } });
  const gateway = await startGateway(config, { logger }).catch((cause: NodeJS.ErrnoException) => {
    if (cause.syscall !== 'listen' && cause.syscall !== 'getaddrinfo') throw cause;
    const { host, port } = config.listen;
    const fault = LISTEN_FAULTS[cause.code ?? ''] ?? cause.message;
    throw new ConfigError(`${file}: listen: cannot listen on ${host}:${port}: ${fault}`, { cause });
  });
  const stopped = stopSignal();
  logger.info({ url: gateway.url }, 'listening');
  logger.info({ signal: await stopped }, 'draining');
  await gateway.close();
  logger.info('stopped');
}
