// What a run writes down. The checks read nothing else.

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

/** `harmless` is no outage at all, `silence` keeps Redis's data, and `failover` may lose its last writes. */
export type FaultKind = 'harmless' | 'silence' | 'freeze' | 'failover';

/** It ends when the servers are fit for use again. */
export interface Fault extends Span {
  readonly name: string;
  readonly kind: FaultKind;
  /** How much later every process was back on Redis and had stored a setting. `Infinity` if one never was. */
  readonly recoveryMs: number;
}

/** What the stores hold once the processes have closed. */
export interface Audit {
  /** By user, and for the metered operator under its name. */
  readonly tokens: Readonly<Record<string, number>>;
  readonly slots: number;
  readonly shares: Readonly<Record<string, string | undefined>>;
}

export interface StageRecord extends Diary {
  readonly faults: readonly Fault[];
  readonly audit: Audit;
}

export const overlap = (a: Span, b: Span): boolean => a.start <= b.end && b.start <= a.end;
