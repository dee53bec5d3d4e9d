import { SweptMap } from '../../common/swept-map.ts';
import type { Violation } from '../../model/decision.ts';
import { isEnforced, NO_VIOLATIONS } from '../../model/explain.ts';
import { NOT_COUNTED } from '../../model/transaction.ts';
import type { Call, SharedLimit } from '../counters.ts';
import type { Clock } from './clock.ts';
import { LeaseHolder, type Taken, type Ticket } from './lease-holder.ts';
import type { Replicas } from './replicas.ts';

/** What a call has taken of its shared limits, until its user's limits have judged it. */
export class Reservation {
  violations = NO_VIOLATIONS;
  /** The store is away, and nothing may pass meanwhile. */
  isUnavailable = false;
  /** Why the store cannot be used, if waiting will not cure it. */
  error: Error | undefined = undefined;
  /** In the order of the call's shared limits. */
  readonly tickets: (Ticket | undefined)[];
  private readonly call: Call;

  constructor(call: Call) {
    this.call = call;
    this.tickets = new Array(call.shared.length);
  }

  add(index: number, taken: Taken): void {
    if (taken === undefined || taken instanceof Error) [this.isUnavailable, this.error] = [true, taken];
    else if ('keep' in taken) this.tickets[index] = taken;
    else this.violations = [...this.violations, taken];
  }

  close(isAdmitted: boolean): void {
    const { tickets, call } = this;
    for (let i = 0; i < tickets.length; i++) {
      if (isAdmitted) tickets[i]?.keep();
      else tickets[i]?.giveBack(call.sharedUnits[i] as number);
    }
  }
}

/** This process's leases: for each shared limit in use, one for people and one for agents. */
export class Leases {
  readonly #holders = new SweptMap<LeaseHolder>((holder) => holder.isIdle);
  readonly #replicas: Replicas;
  readonly #clock: Clock;

  constructor(replicas: Replicas, clock: Clock) {
    this.#replicas = replicas;
    this.#clock = clock;
  }

  /** Takes a call's units from each lease in turn. Once a limit has refused, the others are only asked for their waits. */
  reserve(call: Call, reservation = new Reservation(call), from = 0): Reservation | Promise<Reservation> {
    for (let i = from; i < call.shared.length && !reservation.isUnavailable; i++) {
      const [shared, units] = [call.shared[i] as SharedLimit, call.sharedUnits[i] as number];
      if (units === NOT_COUNTED) continue;
      if (reservation.violations.some(isEnforced)) return this.#addWaits(call, reservation, i);
      const taken = this.#holderOf(shared).take(shared, units);
      if (taken instanceof Promise) return this.#resume(taken, call, reservation, i);
      reservation.add(i, taken);
    }
    return reservation;
  }

  /** The shared limits that would refuse a call, as far as this process knows. */
  preview({ shared: all, sharedUnits }: Call, now: number, from = 0): readonly Violation[] {
    let violations = NO_VIOLATIONS;
    for (let i = from; i < all.length; i++) {
      const [shared, units] = [all[i] as SharedLimit, sharedUnits[i] as number];
      const violation = units === NOT_COUNTED ? undefined : this.#holderOf(shared).preview(shared, units, now);
      if (violation) violations = [...violations, violation];
    }
    return violations;
  }

  /** Whether none of the call's shared limits has units out that may yet come back. */
  areSettled({ shared }: Call): boolean {
    return shared.every((limit) => this.#holderOf(limit).isSettled);
  }

  /** Makes sure that `preview` goes by what the store has said within the last second. */
  async refresh({ shared }: Call, from = 0): Promise<void> {
    await Promise.all(shared.slice(from).map((limit) => this.#holderOf(limit).refresh()));
  }

  /** Returns what is left of every lease. */
  end(): void {
    for (const [, holder] of this.#holders.entries()) holder.end();
  }

  clear(): void {
    this.#holders.clear();
  }

  async #resume(taking: Promise<Taken>, call: Call, reservation: Reservation, index: number): Promise<Reservation> {
    reservation.add(index, await taking);
    return this.reserve(call, reservation, index + 1);
  }

  async #addWaits(call: Call, reservation: Reservation, from: number): Promise<Reservation> {
    // The call is refused anyway, so a log that cannot be read costs it only a wait that is too short.
    await this.refresh(call, from).catch(() => {});
    reservation.violations = [...reservation.violations, ...this.preview(call, this.#clock.now(), from)];
    return reservation;
  }

  #holderOf(shared: SharedLimit): LeaseHolder {
    return (
      this.#holders.get(shared.id) ?? this.#holders.set(shared.id, new LeaseHolder(shared, this.#replicas, this.#clock))
    );
  }
}
