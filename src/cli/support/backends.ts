import { loadSupportConfig } from '../../config/load.ts';
import type { AdminBackend } from './admin-backend.ts';

/**
 * Runs `work` through the running gateway if counters or settings live in its memory and its admin API can be reached.
 * Otherwise `work` goes straight to the stores that the config `file` names.
 */
export async function withBackend<T>(
  file: string,
  work: (backend: AdminBackend) => Promise<T>,
  { mayCreateDatabase = false } = {},
): Promise<T> {
  const config = await loadSupportConfig(file);
  // These load the engine, which other commands do without.
  const { gatewayBackend, NoGateway } = await import('./gateway-backend.ts');
  const { withStores } = await import('./store-backend.ts');
  const { admin, counters, settings } = config;
  const livesInGateway = counters === 'embedded' || settings === 'memory';
  if (!livesInGateway || !admin?.secret || !admin.listen?.port) {
    const remedy = `set admin.secret, and admin.listen with a fixed port, in ${file} and restart the gateway`;
    return withStores(config, remedy, work, mayCreateDatabase);
  }
  return work(gatewayBackend(admin.secret, admin.listen)).catch((error) => {
    if (!(error instanceof NoGateway)) throw error;
    return withStores(config, `run this where it runs (${error.message})`, work, mayCreateDatabase);
  });
}
