import { explain, isEnforced, NO_VIOLATIONS, type Verdict } from '../../model/explain.ts';
import { changesOf } from '../../model/record.ts';
import { isAdmitted, preview } from '../../model/transaction.ts';
import { type Call, type StoreVerdict, wasCharged } from '../counters.ts';
import type { Clock } from './clock.ts';
import type { Leases } from './leases.ts';
import type { PendingCall } from './pending-call.ts';
import { RecentRefusals } from './recent-refusals.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { ChargeStep, negated, UpdateStep } from './steps.ts';

interface ChargerParts {
  readonly replicas: Replicas;
  readonly leases: Leases;
  readonly clock: Clock;
}

/**
 * Charges calls in a store of logs. A call takes its units of the shared limits from this process's leases, and then
 * appends one record to its user's log. If that record is refused, the leased units go back.
 *
 * A caller that has just been refused is first judged on the replicas, so a runaway costs the store one read a second.
 */
export class Charger {
  private readonly parts: ChargerParts;

  constructor(parts: ChargerParts) {
    this.parts = parts;
  }

  charge(call: Call): StoreVerdict | Promise<StoreVerdict> {
    const replica = this.parts.replicas.ofCaller(call);
    const refusal = replica.refusals?.has(call.holder) ? this.previewRefusal(call, replica) : undefined;
    if (refusal === undefined) return this.leaseAndAppend(call, replica);
    const isForSlotsAlone = refusal.violations.every(
      ({ limit, reserved }) => reserved || limit.shadow || limit.period.kind === 'concurrent',
    );
    if (replica.refusals?.isTrusted(call.holder, isForSlotsAlone, this.parts.clock.steady())) return refusal;
    return this.recheck(call, replica);
  }

  /** The refusal that the replicas give a call, if they give one and the store need not be told of it. */
  private previewRefusal(call: Call, replica: Replica): Verdict | undefined {
    const { leases, clock } = this.parts;
    const now = clock.now();
    const state = replica.latest;
    const limits = call.limits.forUser(state, call.renewsOn, now);
    const judgement = preview(state, call.holder, limits, call.units, now);
    if (judgement === undefined) return undefined;
    const shared = leases.preview(call, replica, now);
    if (isAdmitted(limits, judgement.refusals) && !leases.isCertain(shared, call, replica, now)) return undefined;
    return leases.withReading(explain(state, call, limits, judgement, shared, now), call, replica);
  }

  /** A call that is likely to be refused again only reads the logs, and takes no leased units. */
  private async recheck(call: Call, replica: Replica): Promise<StoreVerdict> {
    const { replicas, leases, clock } = this.parts;
    const askedAt = clock.steady();
    const answered = await Promise.all([replica.sync(), leases.refresh(call)]);
    const current = replicas.ofCaller(call);
    const refusal = answered.every(Boolean) ? this.previewRefusal(call, current) : undefined;
    if (refusal === undefined) return this.leaseAndAppend(call, current);
    current.refusals?.confirm(call.holder, askedAt);
    return refusal;
  }

  private leaseAndAppend(call: Call, replica: Replica): Promise<StoreVerdict> {
    const pending = this.parts.leases.take(call, replica);
    if (!(pending instanceof Promise)) return this.append(call, replica, pending);
    return pending.then((leased) => this.append(call, this.parts.replicas.ofCaller(call), leased));
  }

  /** Even when a shared limit has refused, the user's limits have a say in the remainder and the wait. */
  private append(call: Call, replica: Replica, pending: PendingCall): Promise<StoreVerdict> {
    return new Promise((resolve, reject) => {
      const step = new ChargeStep(call, pending.violations, (result) => {
        if (result instanceof Error) {
          pending.close(false);
          reject(result);
        } else resolve(this.onVerdict(call, replica, pending, result));
      });
      if (pending.isUnavailable) step.fail(this.parts.clock.now(), pending.error);
      else replica.submit(step);
    });
  }

  private onVerdict(
    call: Call,
    replica: Replica,
    pending: PendingCall,
    verdict: StoreVerdict,
  ): StoreVerdict | Promise<StoreVerdict> {
    const { readings, violations, unavailable } = verdict;
    const isRefused = violations !== NO_VIOLATIONS && violations.some(isEnforced);
    if (isRefused || unavailable) {
      if (isRefused) this.noteRefusal(call, replica);
      pending.close(false);
      return unavailable ? verdict : this.parts.leases.withReading(verdict, call, replica);
    }
    if (replica.refusals?.delete(call.holder)) replica.refusals = undefined;
    for (const { remaining, allowance } of readings) replica.isNearLimit ||= 4 * remaining < allowance;

    // With no sign of a loss, the person does not wait for the settings store, and so may get a call or two in first.
    const { backup } = replica;
    const restoring = call.holder !== undefined || backup?.suspectsLoss ? backup?.comparison?.restoring : undefined;
    if (restoring) return this.awaitRestore(restoring, call, replica, pending, verdict);
    return this.admit(call, replica, pending, verdict);
  }

  private admit(call: Call, replica: Replica, pending: PendingCall, verdict: StoreVerdict): StoreVerdict {
    pending.close(true);
    const { at, readings, shared, violations, applied } = verdict.unjudged
      ? verdict
      : this.parts.leases.withReading(verdict, call, replica);
    return { at, readings, shared, violations, applied, leases: pending.leases };
  }

  private noteRefusal({ holder }: Call, replica: Replica): void {
    replica.isNearLimit = true;
    replica.refusals ??= new RecentRefusals();
    replica.refusals.confirm(holder, replica.syncedAt);
  }

  /** The call may have been judged against a budget that the store had lost. If so, it is undone and judged again. */
  private async awaitRestore(
    restoring: Promise<boolean>,
    call: Call,
    replica: Replica,
    pending: PendingCall,
    verdict: Verdict,
  ): Promise<StoreVerdict> {
    if (!(await restoring)) return this.admit(call, replica, pending, verdict);
    const { holder, limits, units } = call;
    const refusals = limits.limits.flatMap((limit, i) => (wasCharged(limit, verdict.violations) ? [] : i));
    const taken = changesOf(
      { kind: 'charge', holder, limits: verdict.applied, units, mayPass: true },
      { rooms: [], refusals },
      verdict.at,
    );
    this.parts.replicas.ofCaller(call).submit(new UpdateStep({ holder, changes: negated(taken) }));
    pending.close(false);
    return this.charge(call);
  }
}
