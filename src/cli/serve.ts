import { stat } from 'node:fs/promises';
import { setFlagsFromString } from 'node:v8';
import { pino } from 'pino';
import { ConfigError } from '../config/error.ts';
import { parseConfig } from '../config/load.ts';
import { readText } from '../config/read.ts';
import { watchText } from '../config/watch.ts';
import { startGateway } from '../gateway/gateway.ts';
import { ListenError } from '../gateway/server/listen.ts';
import { stopSignal } from './signals.ts';

/** Runs the gateway until it is told to stop, and resolves once the calls in flight have ended. */
export async function serve(file: string): Promise<void> {
  // While a new gateway waits for keys and settings, its requests live long. V8 would learn from that to allocate every
  // later request in the old generation, which is slow to collect, and throughput would stay about a third lower.
  setFlagsFromString('--no-allocation-site-pretenuring');
  let watch: ReturnType<typeof watchText> | undefined;
  // Listen before anything else, since a SIGHUP with no listener ends the process.
  process.on('SIGHUP', () => watch?.check());
  const text = await readText(file);
  // A pipe can be read only once.
  const canReload = (await stat(file)).isFile();
  const logger = pino({ timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } });
  const gateway = await startGateway(parseConfig(text, file), { logger }).catch((cause: Error) => {
    throw cause instanceof ListenError ? new ConfigError(`${file}: ${cause.message}`, { cause }) : cause;
  });
  if (canReload) watch = watchText(file, text, (read) => gateway.reload(() => parseConfig(read(), file)));
  const stopped = stopSignal();
  logger.info({ url: gateway.url, admin: gateway.adminUrl }, 'listening');
  logger.info({ signal: await stopped }, 'draining');
  watch?.stop();
  await gateway.close();
  logger.info('stopped');
}
