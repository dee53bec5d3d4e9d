import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { createGuard } from '../http/guard.ts';
import type { OpenRequests } from '../http/open-requests.ts';
import { createStatusEndpoint } from '../http/status.ts';
import { UnitRule } from '../http/unit-rule.ts';
import { addressReader } from '../identity/address.ts';
import { type Identify, identifierFrom } from '../identity/identifier.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { SignOutStore } from '../settings/sign-outs/store.ts';
import { accountLink } from './account/config.ts';
import type { UploadCapacity } from './body/capacity.ts';
import type { Config } from './config.ts';
import { createForwardAuth } from './forward-auth/handler.ts';
import { onlyModelCalls } from './llm/only-model-calls.ts';
import { createLlmMeter } from './llm/route-meter.ts';
import { loadHook } from './load-hook.ts';
import { mcpEndpoint } from './mcp/endpoint.ts';
import type { McpState } from './mcp/post.ts';
import type { Monitor } from './monitor.ts';
import { createProxy, type ProxyOptions } from './proxy/handler.ts';
import type { Upstreams } from './proxy/upstream.ts';
import type { Handler } from './server/listen.ts';
import { createPeers } from './server/peer.ts';

/** What handles requests under one config. A reload makes another, and requests under way keep the old one. */
interface Pipeline {
  readonly config: Config;
  readonly identify: Identify;
  readonly handle: Handler;
}

/** What lasts as long as the gateway. */
interface GatewayState {
  readonly quotas: Quotas;
  readonly signOuts: SignOutStore;
  readonly upstreams: Upstreams;
  readonly mcp: McpState;
  readonly open: OpenRequests;
  readonly uploadCapacity: UploadCapacity;
  readonly decoding: ProxyOptions['decoding'];
  readonly monitor: Monitor;
  readonly logger: Logger;
  readonly fetch: typeof fetch | undefined;
}

const IDENTITY_KEYS = ['auth', 'publicUrl', 'trustedProxies', 'ipv6Prefix'] as const;

/** Leaves `earlier` as it is. Checked tokens and issuers' keys stay cached, unless one of `IDENTITY_KEYS` changed. */
export async function createPipeline(
  config: Config,
  gatewayState: GatewayState,
  earlier?: Pipeline,
): Promise<Pipeline> {
  const { quotas, signOuts, upstreams, open, decoding, monitor, logger, fetch } = gatewayState;
  const { onShadow, onTooManyOpen, onUpstreamFailure, warn: onError } = monitor;
  const { auth, routes, cors, maxOpen } = config;
  const hook = await loadHook(auth.hook);
  const addressOf = addressReader(config);
  const identify =
    earlier && IDENTITY_KEYS.every((key) => isDeepStrictEqual(config[key], earlier.config[key]))
      ? earlier.identify
      : identifierFrom({ auth, quotas, hook, addressOf, origin: config.publicUrl, fetch, onError });
  const unitRule = new UnitRule(quotas);
  const mcp = config.mcp && mcpEndpoint(config.mcp, config, gatewayState, unitRule);
  const meter = routes.some((route) => route.meter) ? await createLlmMeter(config, gatewayState, unitRule) : undefined;
  const isThirdParty = config.upstreamHeaders !== undefined;
  const accountUrl = accountLink(config);
  const guard = createGuard({
    quotas,
    identify,
    addressOf,
    routes,
    unitRule,
    endpoint: mcp,
    meter: meter && isThirdParty ? onlyModelCalls(meter) : meter,
    isOnlyGate: isThirdParty,
    cors,
    accountUrl,
    maxOpen,
    waitMs: config.timeouts.waitMs,
    open,
    onShadow,
    onTooManyOpen,
  });
  const status = createStatusEndpoint({ quotas, identify, cors, accountUrl });
  const mount = config.account && (await import('./account/mount.ts'));
  const account = await mount?.mountAccount({ config, quotas, signOuts, identify, hook, logger });
  if (config.upstream === undefined) {
    return { config, identify, handle: createForwardAuth({ guard, status, config, account, logger }) };
  }
  const upstream = upstreams.to(config.upstream, config.timeouts);
  const peerOf = createPeers(config.trustedProxies);
  const handle = createProxy({
    quotas,
    guard,
    status,
    upstream,
    peerOf,
    account,
    mcp,
    meter,
    decoding,
    config,
    logger,
    onUpstreamFailure,
  });
  return { config, identify, handle };
}
