// What a run writes down. The checks read nothing else.

import type { WorkloadName } from './workload.ts';

/** Milliseconds on the machine's steady clock, which all of its processes share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;

export interface Span {
  readonly start: number;
  end: number;
}

export interface Call extends Span {
  readonly worker: number;
  readonly user: string;
  readonly agent: string | undefined;
  /** `allowed`, a refusal's reason, or `threw: …`. It is `hung` until the call and its settlement have answered. */
  outcome: string;
  /** For a hold: its true cost, and when it began to give its slot back. */
  tokens?: number;
  releasedAt?: number;
}

/** From a process's `outage` event to its `recovery` event. */
export interface Outage extends Span {
  readonly worker: number;
  readonly cause: string;
}

/** A share whose change was acknowledged. */
export interface Setting {
  readonly user: string;
  readonly share: string;
}

/** What one process saw. */
export interface Diary {
  readonly calls: Call[];
  readonly outages: Outage[];
  readonly settings: Setting[];
}

/** The tokens that one process believes each spender to have used. */
export type View = Record<string, { person: number; agents: number }>;

/**
 * `harmless` is no outage at all. `reset` breaks connections, and is an outage only if the retry fails too. `silence` and
 * `freeze` keep the store's data, and decisions during a `freeze` are timed. `failover` may lose the last writes.
 */
export type FaultKind = 'harmless' | 'reset' | 'silence' | 'freeze' | 'failover';

/** It ends when the servers are fit for use again. */
export interface Fault extends Span {
  readonly name: string;
  readonly kind: FaultKind;
  /** How much later every process was back on the store and had stored a setting. `Infinity` if one never was. */
  readonly recoveryMs: number;
}

/** What the stores hold once the processes have closed. */
export interface Audit {
  /** By user, and for the metered operator under its name. */
  readonly tokens: Readonly<Record<string, number>>;
  readonly slots: number;
  /** That of a new process, which has to read each log whole. */
  readonly view: View;
  /** How many the server counted, if the counters are in PostgreSQL. */
  readonly deadlocks: number | undefined;
  readonly shares: Readonly<Record<string, string | undefined>>;
}

/** One reading of a user's log. */
export interface Sighting {
  readonly user: string;
  /** In characters. */
  readonly size: number;
  /** Whether its first entry is a snapshot. */
  readonly isCompacted: boolean;
  readonly ids: readonly string[];
}

/** A quiet user's log through a failover, as the ids of its entries. */
export interface QuietLog {
  readonly user: string;
  readonly atKill: readonly string[];
  readonly atPromotion: readonly string[];
  readonly regrown: readonly string[];
  /** The tokens of all the user's calls but those that the failover lost. */
  readonly expected: number;
  /** The tokens that the writer, the observer and a new process then believed to be used. */
  readonly views: readonly number[];
}

/** A failover to a replica that heard nothing from `cutAt` on. */
export interface Rollback {
  readonly cutAt: number;
  readonly killedAt: number;
  readonly quiet: readonly QuietLog[];
}

export interface StageRecord extends Diary {
  readonly workload: WorkloadName;
  /** Each process's, once all calls had ended. */
  readonly views: readonly View[];
  /** Only the `crowd` workload is watched. */
  readonly sightings: readonly Sighting[];
  readonly rollback: Rollback | undefined;
  readonly faults: readonly Fault[];
  readonly audit: Audit;
}

export const overlap = (a: Span, b: Span): boolean => a.start <= b.end && b.start <= a.end;
