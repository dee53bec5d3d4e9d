import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { QuotaError } from '../common/errors.ts';
import { openRequests } from '../http/open-requests.ts';
import { OpenCalls } from '../mcp/open-calls.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { accountLink } from './account/config.ts';
import { startAdmin } from './admin/listener.ts';
import { UploadCapacity } from './body/capacity.ts';
import type { Config } from './config.ts';
import type { McpPost } from './mcp/post.ts';
import { McpSessions } from './mcp/sessions.ts';
import { createMonitor } from './monitor.ts';
import { createPipeline } from './pipeline.ts';
import { createUpstreams } from './proxy/upstream.ts';
import { type Handler, type Listener, listen } from './server/listen.ts';
import { openStores } from './stores.ts';

export interface Gateway {
  /** Where it listens, with the real port if the config said 0. Absent if it serves only the decision API. */
  readonly url: string | undefined;
  /** Where metrics, the console and the decision API are, unless `admin` is off. */
  readonly adminUrl: string | undefined;
  readonly quotas: Quotas;
  /**
   * Applies all of the config that `read` gives, or none of it, and logs which. It never rejects, and resolves to
   * whether the config was applied. Reloads run in the order in which they were asked for.
   */
  reload(read: () => Config | Promise<Config>): Promise<boolean>;
  /** Stops listening, gives calls in flight until `timeouts.drain` to finish, then closes the stores. */
  close(): Promise<void>;
}

interface GatewayOptions {
  readonly logger: Logger;
  /** For what identifies callers: issuers, the session URL and operators' keys. */
  readonly fetch?: typeof fetch | undefined;
  /** For the demo: with no `admin.secret`, the console is served with no sign-in, and says that its data is made up. */
  readonly demo?: boolean | undefined;
  /** For the demo, which makes up the day's earlier calls: the clock of stores in memory. */
  readonly now?: (() => number) | undefined;
}

/** Resolves once the gateway takes requests. If it rejects, it leaves nothing open. */
export async function startGateway(config: Config, { logger, fetch, demo, now }: GatewayOptions): Promise<Gateway> {
  const monitor = createMonitor(logger);
  const { onSettingsHealth } = monitor;
  const { quotas, signOuts } = await openStores(config, { logger, isGateway: true, onSettingsHealth, now });
  monitor.observe(quotas);
  const gatewayState = {
    quotas,
    signOuts,
    upstreams: createUpstreams(),
    mcp: { calls: new OpenCalls(quotas), sessions: new McpSessions<McpPost>() },
    open: openRequests(quotas),
    uploadCapacity: new UploadCapacity(),
    decoding: new Set<Promise<void>>(),
    monitor,
    logger,
    fetch,
  };
  let main: Listener | undefined;
  let admin: Listener | undefined;

  async function stop(drainMs: number): Promise<void> {
    const deadline = performance.now() + drainMs;
    internalsOf(quotas).stopWaiting();
    await Promise.all([main?.drain(drainMs), admin?.drain(drainMs)]);
    await gatewayState.upstreams
      .close(Math.max(0, deadline - performance.now()))
      .then(() => Promise.all(gatewayState.decoding))
      .finally(() => quotas.close());
  }

  try {
    await quotas.ready();
    // Set here and not with the stores, which support commands open too, and those must send nothing.
    quotas.setEventOptions({ thresholds: config.thresholds, webhooks: config.webhooks });
    let current = config;
    let pipeline = config.listen && (await createPipeline(config, gatewayState));
    const handle: Handler = (request, response) => pipeline?.handle(request, response);
    const accountUrl = (): string | undefined => accountLink(current);
    const { clientIdleMs } = config.timeouts;
    const options = { quotas, signOuts, monitor, accountUrl, clientIdleMs, answersHealthCheck: !config.listen, demo };
    if (config.admin) admin = await startAdmin(config.admin, options);
    // Last, since this listener answers the health check.
    if (config.listen) main = await listen(config.listen, config.timeouts, handle);

    const reload: Gateway['reload'] = async (read) => {
      try {
        const next = await read();
        checkReloadable(config, next);
        const prepared = pipeline && (await createPipeline(next, gatewayState, pipeline));
        quotas.setPolicy(next.policy);
        quotas.setEventOptions({ thresholds: next.thresholds, webhooks: next.webhooks });
        pipeline = prepared;
        current = next;
      } catch (error) {
        logger.error({ reason: (error as Error).message }, 'the config was not reloaded; the last good one stays');
        monitor.onReload(false);
        return false;
      }
      logger.info('the config was reloaded');
      monitor.onReload(true);
      return true;
    };

    let reloading = Promise.resolve(true);
    let closing: Promise<void> | undefined;
    return {
      url: main?.url,
      adminUrl: admin?.url,
      quotas,
      reload: (read) => (reloading = reloading.then(() => !closing && reload(read))),
      close: () => (closing ??= stop(current.timeouts.drainMs)),
    };
  } catch (error) {
    await stop(0);
    throw error;
  }
}

/** The parts of a config that a reload cannot change, since the listeners and the stores were opened with them. */
function fixedPartsOf({ listen, admin, counters, settings, reportDays, timeouts }: Config): Record<string, unknown> {
  const { uploadMs, clientIdleMs } = timeouts;
  return {
    listen,
    'whether it serves only the decision API': listen === undefined,
    admin,
    counters,
    settings,
    reportDays,
    'timeouts.upload': uploadMs,
    'timeouts.clientIdle': clientIdleMs,
  };
}

function checkReloadable(running: Config, next: Config): void {
  const [before, after] = [fixedPartsOf(running), fixedPartsOf(next)];
  const changed = Object.keys(before).filter((key) => !isDeepStrictEqual(before[key], after[key]));
  if (changed.length === 0) return;
  const message = `a change to ${changed.join(', ')} needs a restart; restart the gateway, or undo it to apply the rest`;
  throw new QuotaError('invalid-options', message);
}
