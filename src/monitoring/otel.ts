// What `grantquota/otel` exports. It needs only OpenTelemetry's API, and the program's SDK does the rest.

import { type Attributes, type MeterProvider, metrics, type Span, trace } from '@opentelemetry/api';
import type { ObservedCall } from '../engine/observers.ts';
import type { Decision } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { quotasSchema } from '../policy/options.ts';
import { flagSchema } from '../policy/values.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { DECIDE_BUCKETS, kindOf, limitOf, outcomeOf, WAIT_BUCKETS } from './labels.ts';
import { Spend } from './spend.ts';

export interface InstrumentOptions {
  /** Puts the user, agent and tenant on spans. Metrics never have them. Default: false. */
  readonly ids?: boolean | undefined;
}

const optionsSchema = section({ ids: flagSchema.optional() });

/**
 * Puts each decision on the span that was active at its call, and records metrics of decisions, waits and spend. The
 * SDK may be registered before or after this. Call what it returns to stop.
 */
export function instrument(quotas: Quotas, options: InstrumentOptions = {}): () => void {
  parseOrThrow(quotasSchema<Quotas>(), quotas, 'quotas', 'invalid-options');
  const { ids = false } = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  return internalsOf(quotas).observers.add({
    onCall(call) {
      const { caller, decision, decideMs, waitedMs } = call;
      const { decisions, deciding, waiting } = instruments();
      if (waitedMs > 0) waiting.record(waitedMs / 1000, { 'grantquota.outcome': outcomeOf(decision) });
      if (decision === undefined) return;
      const attributes = attributesOf(caller, decision);
      decisions.add(1, attributes);
      deciding.record(decideMs / 1000);
      const span = trace.getActiveSpan();
      if (span?.isRecording()) describe(span, { ...attributes, ...waitsOf(call), ...(ids && idsOf(caller)) });
    },
    onSpend: (caller, amounts, sign) => instruments().spend.add(caller, amounts, sign),
  });
}

/** Every value comes from a fixed list or names a limit. */
function attributesOf(caller: Caller, decision: Decision): Attributes {
  const attributes = { 'grantquota.allowed': decision.allowed, 'grantquota.caller': kindOf(caller) };
  const refused = decision.allowed ? decision.shadow : decision;
  if (refused === undefined) return attributes;
  return {
    ...attributes,
    'grantquota.shadow': decision.allowed,
    'grantquota.reason': refused.reason,
    'grantquota.scope': refused.scope,
    'grantquota.limit': limitOf(refused),
  };
}

function waitsOf({ decision, waitedMs }: ObservedCall): Attributes {
  return {
    'grantquota.retry_after_ms': (decision?.allowed ? decision.shadow : decision)?.retryAfterMs,
    'grantquota.waited_ms': waitedMs > 0 ? waitedMs : undefined,
  };
}

function idsOf({ user, agent, tenant }: Caller): Attributes {
  return { 'grantquota.user': user, 'grantquota.agent': agent, 'grantquota.tenant': tenant };
}

const described = new WeakMap<Span, Attributes>();
const BLANKS: Record<string, string | number | boolean> = { string: '', number: 0, boolean: false };

/**
 * A span may have several decisions, as when a client retries, and shows the latest. An attribute cannot be removed, so
 * one that no longer applies is blanked.
 */
function describe(span: Span, attributes: Attributes): void {
  for (const [name, value] of Object.entries(described.get(span) ?? {})) attributes[name] ??= BLANKS[typeof value];
  described.set(span, attributes);
  span.setAttributes(attributes);
}

type Instruments = ReturnType<typeof createInstruments>;

const byProvider = new WeakMap<MeterProvider, Instruments>();

/** Looked up for each call, since a meter that was taken before the SDK registered its provider never records. */
function instruments(): Instruments {
  const provider = metrics.getMeterProvider();
  if (!byProvider.has(provider)) byProvider.set(provider, createInstruments(provider));
  return byProvider.get(provider) as Instruments;
}

/** All quotas in a process share these, since two callbacks that observed one series would overwrite each other. */
function createInstruments(provider: MeterProvider) {
  const meter = provider.getMeter('grantquota');
  const seconds = (name: string, description: string, explicitBucketBoundaries: number[]) =>
    meter.createHistogram(name, { description, unit: 's', advice: { explicitBucketBoundaries } });
  const spend = new Spend();
  meter
    .createObservableCounter('grantquota.spend.dollars', { description: 'What finished calls cost.', unit: '{USD}' })
    .addCallback((result) => {
      for (const { caller, total } of spend.dollars()) result.observe(total, { 'grantquota.caller': caller });
    });
  meter
    .createObservableCounter('grantquota.spend.units', { description: 'What finished calls cost in other units.' })
    .addCallback((result) => {
      for (const { caller, unit, total } of spend.units())
        result.observe(total, { 'grantquota.caller': caller, 'grantquota.unit': unit });
    });
  return {
    spend,
    decisions: meter.createCounter('grantquota.decisions', { description: 'Calls decided.', unit: '{call}' }),
    deciding: seconds('grantquota.decision.duration', 'Time to decide a call, less any wait.', DECIDE_BUCKETS),
    waiting: seconds('grantquota.wait.duration', 'Time that a call waited for running calls.', WAIT_BUCKETS),
  };
}
