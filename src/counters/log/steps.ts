// What a process wants done in an owner's log. Each step becomes a record, and gets that record's outcome.

import { type AppliedLimit, expiryOf } from '../../model/applied-limit.ts';
import type { Violation } from '../../model/decision.ts';
import { explain, isEnforced, type UserCall } from '../../model/explain.ts';
import type { Lease, LeaseRequest } from '../../model/lease.ts';
import type { Holder, OwnerState } from '../../model/owner-state.ts';
import type { ChargeRecord, JudgedRecord, LeaseRecord, Outcome, UpdateRecord } from '../../model/record.ts';
import { type Judgement, NO_REFUSALS } from '../../model/transaction.ts';
import type { Change, StoredUpdate } from '../../model/update.ts';
import { type OnCounted, type SharedLimit, type StoreVerdict, unavailableVerdict, userUnitsOf } from '../counters.ts';

export type Step = JudgedStep | UpdateStep | ReadStep;

/** A step that the rules may refuse. */
export abstract class JudgedStep<Record extends JudgedRecord = JudgedRecord> {
  record: Record | undefined = undefined;
  /** The store's time, if its last record was for the wrong period. */
  retryAt: number | undefined = undefined;
  /** The record that had been sent when the store fell silent, and the step was answered without it. */
  abandonedRecord: Record | undefined = undefined;
  abstract readonly holder: Holder;
  /** `state` is the owner's, as far as this process knows it. */
  abstract recordAt(now: number, state: OwnerState): Record;
  /** `state` is as the record left it. */
  abstract answer(outcome: Outcome, at: number, state: OwnerState): void;
  /** Admits the step with no regard to any limit, and gives the outcome that stands for that. */
  abstract waveThrough(at: number): Outcome;
  /** The store is away, and nothing may pass meanwhile; or, with an error, it cannot be used. */
  abstract fail(at: number, error: Error | undefined): void;
}

export class ChargeStep extends JudgedStep<ChargeRecord> {
  readonly holder: Holder;
  private readonly call: UserCall;
  private readonly sharedViolations: readonly Violation[];
  private readonly done: (result: StoreVerdict | Error) => void;

  constructor(call: UserCall, sharedViolations: readonly Violation[], done: ChargeStep['done']) {
    super();
    this.holder = call.holder;
    this.call = call;
    this.sharedViolations = sharedViolations;
    this.done = done;
  }

  recordAt(now: number, state: OwnerState): ChargeRecord {
    const { holder, limits, renewsOn } = this.call;
    const units = userUnitsOf(this.call, this.sharedViolations);
    const mayPass = !this.sharedViolations.some(isEnforced);
    this.record = { kind: 'charge', holder, limits: limits.forUser(state, renewsOn, now), units, mayPass };
    return this.record;
  }

  answer(outcome: Outcome, at: number, state: OwnerState): void {
    this.done(explain(state, this.call, this.applied, outcome as Judgement, this.sharedViolations, at));
  }

  waveThrough(at: number): Outcome {
    this.done({ at, readings: [], violations: this.sharedViolations, applied: this.applied, unjudged: true });
    return { rooms: [], refusals: NO_REFUSALS };
  }

  fail(at: number, error: Error | undefined): void {
    this.done(error ?? unavailableVerdict(at));
  }

  private get applied(): readonly AppliedLimit[] {
    return (this.record as ChargeRecord).limits;
  }
}

export interface Leased extends Lease {
  /** The store's time. */
  readonly at: number;
  readonly limit: AppliedLimit;
}

export class LeaseStep extends JudgedStep<LeaseRecord> {
  readonly holder: Holder;
  private readonly shared: SharedLimit;
  private readonly request: LeaseRequest;
  private readonly done: (leased: Leased | Error | undefined) => void;

  /** `done` gets nothing if the store is away, and an error if it cannot be used. */
  constructor(shared: SharedLimit, request: LeaseRequest, done: LeaseStep['done']) {
    super();
    this.holder = shared.holder;
    this.shared = shared;
    this.request = request;
    this.done = done;
  }

  recordAt(now: number): LeaseRecord {
    const limits = this.shared.limits.at(now) as [AppliedLimit];
    this.record = { kind: 'lease', holder: this.holder, limits, request: this.request };
    return this.record;
  }

  answer(outcome: Outcome, at: number): void {
    this.done({ ...(outcome as Lease), at, limit: this.limit });
  }

  waveThrough(at: number): Outcome {
    const lease = { units: this.request.waiting, lastsMs: 0, expiresAt: expiryOf(this.limit, at) };
    this.answer(lease, at);
    return lease;
  }

  fail(_at: number, error: Error | undefined): void {
    this.done(error);
  }

  private get limit(): AppliedLimit {
    return (this.record as LeaseRecord).limits[0];
  }
}

/** A step that no rule can refuse. It is kept until the store has it, and in an outage is answered locally. */
export class UpdateStep implements UpdateRecord {
  readonly kind = 'update';
  readonly update: StoredUpdate;
  readonly onCounted: OnCounted | undefined;
  /** Whether it counted in the local state. */
  countedLocally = true;
  private done: ((counted: boolean) => void) | undefined;

  constructor(update: StoredUpdate, done?: UpdateStep['done'], onCounted?: OnCounted) {
    this.onCounted = onCounted;
    this.update = update;
    this.done = done;
  }

  answer(counted: boolean): void {
    this.done?.(counted);
    this.done = undefined;
  }
}

/** A step that appends nothing, and only brings the replica up to date. */
export class ReadStep {
  /** Told whether the store answered, or why its answer cannot be read. */
  readonly done: (result: boolean | Error) => void;

  constructor(done: ReadStep['done']) {
    this.done = done;
  }
}

export function negated(changes: readonly Change[]): Change[] {
  return changes.map((change) => ({ ...change, units: -change.units }));
}
