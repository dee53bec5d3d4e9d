import type { Logger } from 'pino';
import { Counter, Gauge } from 'prom-client';
import type { RequestHeaders } from '../engine/observers.ts';
import type { Answer } from '../http/message.ts';
import { groupKey } from '../http/open-requests.ts';
import type { Refused } from '../model/decision.ts';
import { kindOf, limitOf } from '../monitoring/labels.ts';
import { createMetrics, type Metrics } from '../monitoring/metrics.ts';
import type { Caller } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type TopicLine, throttledByTopic } from './log-throttle.ts';
import { traceOf } from './trace.ts';

const MINUTE_MS = 60_000;

const OPEN_BOUNDS = ['maxOpen', 'tasks.max'] as const;
type OpenBound = (typeof OPEN_BOUNDS)[number];

/** The gateway's metrics, with the log lines that go with them. It outlives reloads. */
export interface Monitor extends Omit<Metrics, 'onShadow'> {
  readonly onShadow: (answer: Answer, request: RequestHeaders) => void;
  /** Told of a refusal for what a caller has open, with the key in the config that sets the bound. */
  readonly onTooManyOpen: (caller: Caller, request: RequestHeaders, bound?: OpenBound) => void;
  readonly onUpstreamFailure: (status: number) => void;
  readonly onReload: (applied: boolean) => void;
  /** Logs an error as a warning. Each distinct message is throttled apart. */
  readonly warn: (error: Error, request?: RequestHeaders) => void;
}

export function createMonitor(logger: Logger): Monitor {
  const metrics = createMetrics();
  const about = (name: string, help: string) => ({ name: `grantquota_${name}`, help, registers: [metrics.registry] });
  const failures = new Counter({
    ...about('upstream_failures_total', 'Calls to which the upstream gave no whole response.'),
    labelNames: ['kind'],
  });
  const openRefusals = new Counter({
    ...about('open_refusals_total', 'Requests refused because their caller had too many open.'),
    labelNames: ['bound'],
  });
  const reloads = new Counter({ ...about('reloads_total', 'Reloads of the config file.'), labelNames: ['outcome'] });
  const current = new Gauge(about('config_current', 'Whether the latest reload was applied.'));
  // A series that first appears at 1 shows no increase.
  for (const kind of ['error', 'timeout']) failures.inc({ kind }, 0);
  for (const outcome of ['applied', 'rejected']) reloads.inc({ outcome }, 0);
  for (const bound of OPEN_BOUNDS) openRefusals.inc({ bound }, 0);
  current.set(1);
  const logShadow = throttledByTopic(logger.info.bind(logger), MINUTE_MS);
  const logTooManyOpen = throttledByTopic(logger.warn.bind(logger), MINUTE_MS);
  const logWarning = throttledByTopic(logger.warn.bind(logger));

  return {
    ...metrics,
    observe(quotas) {
      metrics.observe(quotas);
      logEvents(quotas, logger);
    },
    onShadow(answer, request) {
      metrics.onShadow(answer);
      logShadow(
        String(answer.status),
        { status: answer.status, ...traceOf(request) },
        'a request would have been turned away',
      );
    },
    onTooManyOpen(caller, request, bound = 'maxOpen') {
      openRefusals.inc({ bound });
      const { tenant, user, agent, address } = caller;
      const fields = { caller: kindOf(caller), tenant, user, agent, address, ...traceOf(request) };
      logTooManyOpen(`${bound} ${groupKey(caller)}`, { ...fields, bound }, 'a caller has too many requests open');
    },
    onUpstreamFailure: (status) => failures.inc({ kind: status === 504 ? 'timeout' : 'error' }),
    onReload(applied) {
      reloads.inc({ outcome: applied ? 'applied' : 'rejected' });
      current.set(applied ? 1 : 0);
    },
    warn: ({ message }, request) => logWarning(message, { ...traceOf(request) }, message),
  };
}

function logEvents(quotas: Quotas, logger: Logger): void {
  const { events } = quotas;
  const logRefused = refusalLine(throttledByTopic(logger.info.bind(logger), MINUTE_MS), 'a call was refused');
  const logShadow = refusalLine(
    throttledByTopic(logger.info.bind(logger), MINUTE_MS),
    'a call would have been refused',
  );
  const logLoop = refusalLine(throttledByTopic(logger.warn.bind(logger), MINUTE_MS), 'an agent looks stuck in a loop');
  internalsOf(quotas).observers.add({
    onCall({ caller, decision, request }) {
      // An outage has its own line, and is no caller's doing.
      if (decision?.allowed === false && decision.reason !== 'unavailable') logRefused(caller, decision, request);
      if (decision?.allowed && decision.shadow) logShadow(caller, decision.shadow, request);
    },
  });
  events.on('loop', (caller, { refusal }) => logLoop(caller, refusal));
  const logFailed = throttledByTopic(logger.warn.bind(logger), MINUTE_MS);
  const logDropped = throttledByTopic(logger.error.bind(logger), MINUTE_MS);
  events.on('webhook', ({ outcome, url, id, reason, count }) => {
    if (outcome === 'failed') logFailed(url, { url, id, reason }, 'a webhook delivery failed, and will be retried');
    if (outcome === 'dropped')
      logDropped(url, { url, id, reason, deliveries: count }, 'a webhook delivery was given up');
  });
  events.on('outage', (server, { message }) =>
    logger.error({ server, reason: message }, `${storeOf(server)} is away, so calls are decided without it`),
  );
  events.on('recovery', (server) => logger.info({ server }, `${storeOf(server)} is back`));
  events.on('damage', ({ message }) => logger.error({ reason: message }, 'stored counters were damaged'));
}

/** The servers of a Redis Cluster are named by their addresses. */
function storeOf(server: string): string {
  return server === 'postgres' ? 'PostgreSQL' : 'Redis';
}

function refusalLine(
  log: TopicLine,
  message: string,
): (caller: Caller, refused: Refused, request?: RequestHeaders) => void {
  return (caller, refused, request) => {
    const { tenant, user, agent, address } = caller;
    const { reason, scope } = refused;
    const fields = { caller: kindOf(caller), tenant, user, agent, address, reason, scope, limit: limitOf(refused) };
    log(JSON.stringify([tenant, user, agent, address, reason]), Object.assign(fields, traceOf(request)), message);
  };
}
