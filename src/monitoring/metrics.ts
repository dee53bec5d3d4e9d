import { Counter, type CounterConfiguration, Gauge, Histogram, Registry } from 'prom-client';
import type { Refused } from '../model/decision.ts';
import { checkKeys } from '../policy/faults.ts';
import { type Internals, internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type CallerKind, DECIDE_BUCKETS, kindOf, limitOf, outcomeOf, WAIT_BUCKETS } from './labels.ts';
import { Spend } from './spend.ts';

export interface MetricsOptions {
  /** Default: a new registry. */
  readonly registry?: Registry | undefined;
}

export interface Metrics {
  readonly registry: Registry;
  /** Counts what these quotas do from now on. Call it once, before `ready()`, so that no outage is missed. */
  observe(quotas: Quotas): void;
  /** Pass it to `sqlSettings` as `onHealth`. */
  readonly onSettingsHealth: (error?: Error) => void;
  /** Pass it to a middleware as `onShadow`. */
  readonly onShadow: (answer: { readonly status: number }) => void;
}

/** Made once, so that an allowed call builds no string. The spaces leave `reason`, `scope` and `limit` empty. */
const ALLOWED: Record<CallerKind, string> = {
  agent: 'allowed agent   ',
  person: 'allowed person   ',
  machine: 'allowed machine   ',
  anonymous: 'allowed anonymous   ',
};

const causeOf = (refused: Refused): string => `${refused.reason} ${refused.scope} ${limitOf(refused)}`;

/** Prometheus metrics. Every label's value comes from a fixed list or from the policy, and none from a caller. */
export function createMetrics(options: MetricsOptions = {}): Metrics {
  checkKeys(options, { registry: true });
  const { registry = new Registry() } = options;
  const about = (name: string, help: string) => ({ name: `grantquota_${name}`, help, registers: [registry] });
  const cause = ['caller', 'reason', 'scope', 'limit'];
  const decided = bufferedCounter(about('decisions_total', 'Calls decided.'), ['outcome', ...cause]);
  const shadowRefusals = bufferedCounter(about('shadow_refusals_total', 'Refusals that shadow mode held back.'), cause);
  const shadowAnswers = bufferedCounter(
    about(
      'shadow_answers_total',
      'Requests that shadow mode let through with no decision, by the status that they would have got.',
    ),
    ['status'],
  );
  // It has no labels, which prom-client would check and hash for every call.
  const deciding = new Histogram({
    ...about('decision_duration_seconds', 'Time to decide a call, less any wait.'),
    buckets: DECIDE_BUCKETS,
  });
  const waiting = new Histogram({
    ...about('wait_duration_seconds', 'Time that a call waited for running calls.'),
    labelNames: ['outcome'],
    buckets: WAIT_BUCKETS,
  });
  const spend = new Spend();
  new Counter({
    ...about('spend_dollars_total', 'What finished calls cost.'),
    labelNames: ['caller'],
    collect() {
      this.reset();
      for (const { total, ...labels } of spend.dollars()) this.inc(labels, total);
    },
  });
  new Counter({
    ...about('spend_units_total', 'What finished calls cost in other units.'),
    labelNames: ['caller', 'unit'],
    collect() {
      this.reset();
      for (const { total, ...labels } of spend.units()) this.inc(labels, total);
    },
  });
  const observed: Internals[] = [];
  new Gauge({
    ...about('backlog_seconds', 'How long the oldest use has waited to be written for reports.'),
    collect() {
      this.set(Math.max(0, ...observed.map((internals) => internals.backlogMs())) / 1000);
    },
  });
  const loops = new Counter(about('loops_total', 'Times that an agent began to look stuck in a loop.'));
  const deliveries = new Counter({
    ...about('webhook_deliveries_total', 'Attempts to deliver an event to a webhook.'),
    labelNames: ['outcome'],
  });
  // A series that first appears at 1 shows no increase.
  for (const outcome of ['delivered', 'failed', 'dropped']) deliveries.inc({ outcome }, 0);
  const serversDown = new Gauge(
    about('fallback_active', 'Servers of the counter store that calls are being decided without.'),
  );
  const fallbacks = new Counter(
    about('fallbacks_total', 'Times that a server of the counter store stopped answering.'),
  );
  const settingsUp = new Gauge(about('settings_up', 'Whether the settings store answers.'));
  settingsUp.set(1);

  return {
    registry,
    observe(quotas) {
      const { events } = quotas;
      const servers = new Set<string>();
      observed.push(internalsOf(quotas));
      internalsOf(quotas).observers.add({
        onCall({ caller, decision, decideMs, waitedMs }) {
          if (waitedMs > 0) waiting.observe({ outcome: outcomeOf(decision) }, waitedMs / 1000);
          if (decision === undefined) return;
          deciding.observe(decideMs / 1000);
          const kind = kindOf(caller);
          decided(decision.allowed ? ALLOWED[kind] : `refused ${kind} ${causeOf(decision)}`);
          if (decision.allowed && decision.shadow) shadowRefusals(`${kind} ${causeOf(decision.shadow)}`);
        },
        onSpend: (caller, amounts, sign) => spend.add(caller, amounts, sign),
      });
      events.on('loop', () => loops.inc());
      events.on('webhook', ({ outcome, count }) => deliveries.inc({ outcome }, count));
      events.on('outage', (server) => {
        fallbacks.inc();
        if (!servers.has(server)) serversDown.inc();
        servers.add(server);
      });
      events.on('recovery', (server) => servers.delete(server) && serversDown.dec());
    },
    onSettingsHealth: (error) => settingsUp.set(error ? 0 : 1),
    onShadow: ({ status }) => shadowAnswers(String(status)),
  };
}

/**
 * A counter for the hot path. Its labels' values are passed as one string, separated by spaces. prom-client checks and
 * hashes labels at each increment, so it gets the counts only when metrics are scraped.
 */
function bufferedCounter(about: CounterConfiguration<string>, labelNames: string[]): (values: string) => void {
  const cells = new Map<string, { count: number }>();
  new Counter({
    ...about,
    labelNames,
    collect() {
      for (const [values, cell] of cells) {
        this.labels(...values.split(' ')).inc(cell.count);
        cell.count = 0;
      }
    },
  });
  return (values) => {
    const cell = cells.get(values);
    if (cell) cell.count++;
    else cells.set(values, { count: 1 });
  };
}
