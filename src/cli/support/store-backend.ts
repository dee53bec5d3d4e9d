import { existsSync } from 'node:fs';
import { pino } from 'pino';
import { OPERATIONS, type OperationName, type ReplyOf } from '../../admin/operations.ts';
import { ApiError } from '../../admin/problem.ts';
import { type Config, settingsKind } from '../../gateway/config.ts';
import { openStores } from '../../gateway/stores.ts';
import { type AdminBackend, SupportError } from './admin-backend.ts';

/**
 * Opens the config's stores for `work`, and resolves once they are closed, so that every change is stored. It refuses
 * if settings are in a gateway's memory: `remedy` goes into that error, and says how to reach that gateway.
 */
export async function withStores<T>(
  config: Config,
  remedy: string,
  work: (backend: AdminBackend) => Promise<T>,
  mayCreateDatabase: boolean,
): Promise<T> {
  const kind = settingsKind(config.settings);
  if (kind === 'memory') throw new SupportError(`settings are in the running gateway's memory alone; ${remedy}`);
  // Opening a missing file would create an empty database, in which every user has used nothing.
  if (kind === 'file' && !existsSync(config.settings)) {
    if (!mayCreateDatabase)
      throw new SupportError(`there is no database at ${config.settings}; run this where the gateway runs`);
    console.error(`Starting a new database at ${config.settings}.`);
  }
  const { quotas } = await openStores(config, { logger: pino({ enabled: false }), isGateway: false });
  const backend = <Name extends OperationName>(name: Name, body: unknown): Promise<ReplyOf<Name>> =>
    OPERATIONS[name].run(body, { quotas }) as Promise<ReplyOf<Name>>;
  try {
    return await work(backend);
  } catch (error) {
    throw error instanceof ApiError ? new SupportError(error.message) : error;
  } finally {
    await quotas.close();
  }
}
