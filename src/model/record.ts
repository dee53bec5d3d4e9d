import { type AppliedLimit, expiryOf, isCurrent } from './applied-limit.ts';
import { type Lease, type LeaseRequest, lease } from './lease.ts';
import type { Holder, OwnerState } from './owner-state.ts';
import { followsLastPeriod } from './renewal.ts';
import { charge, isAdmitted, isCharged, type Judgement, type Units } from './transaction.ts';
import { applyUpdate, type Change, type StoredUpdate } from './update.ts';

export interface ChargeRecord {
  readonly kind: 'charge';
  readonly holder: Holder;
  readonly limits: readonly AppliedLimit[];
  readonly units: Units;
  /** False if a limit that spans users has refused the call already. */
  readonly mayPass: boolean;
}

export interface LeaseRecord {
  readonly kind: 'lease';
  readonly holder: Holder;
  readonly limits: readonly [AppliedLimit];
  readonly request: LeaseRequest;
}

export interface UpdateRecord {
  readonly kind: 'update';
  readonly update: StoredUpdate;
}

/** One step in an owner's log, with every input that it needs but the time, which the store adds. */
export type LogRecord = JudgedRecord | UpdateRecord;
export type JudgedRecord = ChargeRecord | LeaseRecord;

/** A record that was written for one period and stamped in another does nothing. Its writer sends it again. */
export const WRONG_PERIOD = 'wrong period';

export type Outcome = Judgement | Lease | boolean | typeof WRONG_PERIOD;

/** Every process applies the same records at the same times, and so reaches the same state and the same outcomes. */
export function applyRecord(state: OwnerState, record: LogRecord, at: number): Outcome {
  if (record.kind === 'update') return applyUpdate(state, record.update, at);
  for (const limit of record.limits) if (!isCurrent(limit, at)) return WRONG_PERIOD;
  if (record.kind === 'lease') return lease(state, record.holder, record.limits[0], record.request, at);
  for (const limit of record.limits) if (!followsLastPeriod(state, limit, at)) return WRONG_PERIOD;
  return charge(state, record.holder, record.limits, record.units, record.mayPass, at);
}

/** What a record took, given its outcome at `at`. */
export function changesOf(record: JudgedRecord, outcome: Outcome, at: number): Change[] {
  if (outcome === WRONG_PERIOD) return [];
  if (record.kind === 'lease') {
    const { units, expiresAt } = outcome as Lease;
    return units === 0 ? [] : [{ limit: record.limits[0], expiresAt, units }];
  }
  const { limits, units, mayPass } = record;
  const { refusals } = outcome as Judgement;
  if (!mayPass || !isAdmitted(limits, refusals)) return [];
  return limits
    .map((limit, i) => ({ limit, expiresAt: expiryOf(limit, at), units: units[i] as number }))
    .filter((change, i) => change.units > 0 && isCharged(limits, refusals, i));
}
