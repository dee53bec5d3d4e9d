import type { Logger } from 'pino';
import { createGuard } from '../http/guard.ts';
import { addressReader } from '../identity/address.ts';
import { identifierFrom } from '../identity/identifier.ts';
import type { Quotas } from '../quotas.ts';
import { accountLink } from './account/config.ts';
import type { Config } from './config.ts';
import { loadHook } from './hook.ts';
import { mcpEndpoint } from './mcp.ts';
import { createPeers } from './peer.ts';
import { createProxy } from './proxy.ts';
import { listen } from './server.ts';
import { openQuotas } from './stores.ts';
import { throttled } from './throttle.ts';
import { connectUpstream } from './upstream.ts';

export interface Gateway {
  /** Where it listens, with the real port if the config said 0. */
  readonly url: string;
  readonly quotas: Quotas;
  /** Stops listening, gives calls in flight until `timeouts.drain` to finish, then closes the stores. */
  close(): Promise<void>;
}

export interface GatewayOptions {
  readonly logger: Logger;
  /** For what identifies callers: issuers, the session URL and operators' keys. */
  readonly fetch?: typeof fetch | undefined;
}

/** Resolves once the gateway takes requests. If it rejects, it leaves nothing open. */
export async function startGateway(config: Config, { logger, fetch }: GatewayOptions): Promise<Gateway> {
  const { auth, routes, cors, timeouts } = config;
  const hook = await loadHook(auth.hook);
  const quotas = await openQuotas(config, { logger, embedded: true });
  const upstream = connectUpstream(config.upstream, timeouts);
  const release = (): Promise<void> => upstream.close().finally(() => quotas.close());
  try {
    await quotas.ready();
    const warn = throttled(logger.warn.bind(logger));
    const addressOf = addressReader(config);
    const onError = ({ message }: Error): void => warn({}, message);
    const identify = identifierFrom({ auth, quotas, hook, addressOf, origin: config.publicUrl, fetch, onError });
    const mcp = config.mcp && mcpEndpoint(config.mcp, config);
    const accountUrl = accountLink(config);
    const guard = createGuard({ quotas, identify, addressOf, routes, endpoint: mcp, cors, accountUrl });
    const mount = config.account && (await import('./account/mount.ts'));
    const account = await mount?.mountAccount({ config, quotas, identify, hook, logger });
    const peerOf = createPeers(config.trustedProxies);
    const proxy = createProxy({ guard, upstream, peerOf, account, mcp, cors, logger });
    const { url, drain } = await listen(config.listen, timeouts.uploadMs, proxy);
    let closing: Promise<void> | undefined;
    return { url, quotas, close: () => (closing ??= drain(timeouts.drainMs).then(release)) };
  } catch (error) {
    await release();
    throw error;
  }
}
