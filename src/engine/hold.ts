import type { Place } from '../common/bag.ts';
import type { Call, StoreVerdict } from '../counters/counters.ts';
import type { Thresholds } from '../history/events/thresholds.ts';
import { expiryOf } from '../model/applied-limit.ts';
import type { Allowed, Held, Reading, Refused, SharedReading } from '../model/decision.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import {
  type Amounts,
  amountsOf,
  type Cost,
  checkCost,
  readDollars,
  tokensIfUnpriced,
  totalsOf,
  type WrittenCost,
} from '../policy/cost.ts';
import type { Counts } from '../users/counts.ts';
import type { UserRecord } from '../users/record.ts';
import { correct, countsOf, isShortRate, moveSlots, type Totals, type Written } from './corrections.ts';
import { type ErasureMark, type Erasures, isErasedSince } from './erasures.ts';
import { chargesOf, type HoldRecord, splitOff, takingOver } from './hold-record.ts';
import { checkLifetime, type Round, type SavedHoldContext, saveHold, saveRound } from './saved-holds.ts';
import type { SlotHolder, SlotRenewer } from './slot-renewer.ts';
import type { UnservedCallers } from './unserved.ts';

export interface HoldContext extends SavedHoldContext {
  readonly renewer: SlotRenewer;
  readonly erasures: Erasures;
  /** On a host that freezes: keeps the process awake until `work` has settled, and what it changed is stored. */
  readonly keepAwake: ((work: unknown) => void) | undefined;
  /** Throws once the quotas have been closed, when a true cost could no longer be stored. */
  checkOpen(): void;
  readonly unserved: UnservedCallers;
}

/** What the counters have taken for a call. */
export interface Charged {
  readonly call: Call;
  readonly verdict: StoreVerdict;
}

/** For a call to a route or tool: the units that it is subject to, and who learns from what it reports. */
export interface Reporting {
  readonly reports: readonly string[];
  learn(amounts: Amounts, estimate: Cost): void;
}

/** What has been counted of a call for reports, and where. */
interface Reported {
  readonly record: UserRecord;
  readonly counts: Counts;
  readonly cost: Cost;
}

/**
 * An admitted call, from its estimate until its true cost is counted.
 *
 *     running ── finish ──▶ finished
 *        │                     │
 *        └─────────────────────┴── settle, release, a refund or detach ──▶ closed
 *
 * A running hold has its slots. A finished one has none, but still takes reports, since a handler may outlast its
 * response. Every method comes down to `#correct`, which changes the cost, or `#stop`, which also frees the slots. A hold
 * that was never charged, as in shadow mode, goes the same way and counts only in reports.
 *
 * The members of `Held` are arrow functions, so that an application can pass them on as callbacks.
 */
export class Hold implements Held, SlotHolder {
  readonly allowed = true;
  readonly remaining: number;
  readonly limits: readonly Reading[];
  declare readonly shared?: SharedReading;
  declare readonly shadow?: Refused;

  readonly #caller: Caller;
  readonly #estimate: Cost;
  readonly #context: HoldContext;
  readonly #charged: Charged | undefined;
  readonly #opened: ErasureMark;
  /** Set if anybody wanted `threshold` events when the hold was opened. */
  readonly #thresholds: Thresholds | undefined;
  #record: HoldRecord;
  #state: 'running' | 'finished' | 'closed' = 'running';
  #hasSlots: boolean;
  /** Its place with the renewer, for as long as it has slots or a report that is not counted yet. */
  #place: Place<SlotHolder> | undefined;
  #reported: Amounts | undefined;
  /** Resolves once all of its corrections so far are stored. */
  #written: Written;
  #onStop: ((written: unknown) => void) | undefined;
  /** Set if it continues a suspended call: which round it is, and the key under which that was saved. */
  #resumed: { readonly round: number; readonly key: string } | undefined;

  constructor(
    decision: Allowed,
    caller: Caller,
    estimate: Cost,
    context: HoldContext,
    reported: Reported,
    charged?: Charged,
  ) {
    this.remaining = decision.remaining;
    this.limits = decision.limits;
    if (decision.shared) this.shared = decision.shared;
    if (decision.shadow) this.shadow = decision.shadow;
    this.#caller = caller;
    this.#estimate = estimate;
    this.#context = context;
    this.#charged = charged;
    this.#opened = context.erasures.mark;
    const { record, counts, cost } = reported;
    this.#record = {
      user: charged?.call.user ?? callerKey(caller),
      charges: charged ? chargesOf(charged.call, charged.verdict) : [],
      isErased: false,
      cost: typeof cost === 'number' ? { requests: cost } : { ...cost },
      hour: counts.hour,
      ids: caller.address === undefined ? { agent: counts.agent, operator: counts.operator } : undefined,
      record,
      handle: charged?.call.handle,
    };
    this.#hasSlots = charged !== undefined && (charged.call.limits.hasSlots || charged.verdict.reserved !== undefined);
    if (this.#hasSlots) this.#place = context.renewer.add(this);
    const { thresholds } = context.notifier;
    this.#thresholds = charged && thresholds.isOn ? thresholds : undefined;
    if (charged) this.#thresholds?.onHoldOpened(charged.call, charged.verdict);
  }

  readonly settle = async (cost: WrittenCost): Promise<void> => {
    const written = this.#stop('closed', this.#checked(cost));
    if (written) await written;
  };

  readonly release = async (): Promise<void> => {
    await this.#stop('closed', undefined);
  };

  readonly revise = async (cost: WrittenCost): Promise<void> => {
    await this.#checkBudgets(this.#correct(this.#checked(cost), false));
  };

  readonly freeSlots = async (): Promise<void> => {
    if (this.#reported === undefined) this.#leaveRenewer();
    await this.#correct(undefined, true);
  };

  readonly detach = async (lifetimeMs: number): Promise<string> => {
    checkLifetime(lifetimeMs, this.#state !== 'closed');
    this.#context.checkOpen();
    if (this.#charged) this.#thresholds?.onHoldDetached(this.#charged.call);
    // Its spend is counted by the process that settles it.
    this.#countLateSpend(-1);
    return this.#leave('closed', saveHold(this.#current(), lifetimeMs, this.#context));
  };

  // The rest is for this package's middleware, gateway and MCP guard.

  declare reporting?: Reporting | undefined;
  /** Set for a metered model call. */
  declare model?: string | undefined;

  get caller(): Caller {
    return this.#caller;
  }

  get estimate(): Cost {
    return this.#estimate;
  }

  get units(): ReadonlySet<string> {
    return this.#context.units;
  }

  /** Whether other processes see its use, and so may refuse the caller's next call until its end has been stored. */
  get isShared(): boolean {
    return this.#charged !== undefined && this.#context.counters.shared;
  }

  /** Resolves once the hold has stopped running, and that is stored. It may be asked only once. */
  stopped(): Promise<unknown> {
    if (this.#state !== 'running') return Promise.resolve(this.#written);
    return new Promise((resolve) => {
      this.#onStop = resolve;
    });
  }

  /** Throws if a true cost should still count, but the quotas have been closed. */
  checkCanCount(): void {
    if (this.#state !== 'closed') this.#context.checkOpen();
  }

  /** Takes the true cost in some of `units`. While the call runs, only the latest report in each unit is kept. */
  report(amounts: Amounts): void {
    this.reporting?.learn(amounts, this.#estimate);
    if (this.#state !== 'running') {
      this.#context.notifier.usage.onLateReport(this);
      return void this.#checkBudgets(this.#correct(amounts, false));
    }
    this.#reported = Object.assign({}, this.#reported, amounts);
    this.#place ??= this.#context.renewer.add(this);
  }

  /** Counts what was reported so far, for a call whose work goes on after its answer. The slots stay taken. */
  countReports(): Written {
    return this.#state === 'running' ? this.#correct(this.#reported, false) : this.#written;
  }

  /**
   * The call's work is over. This counts what was reported and frees the slots, in one update. If its response was broken
   * off, its handler may be about to report.
   */
  finish(wasBrokenOff = false): Written {
    return this.#state === 'running' ? this.#stop('finished', this.#reported, wasBrokenOff) : this.#written;
  }

  /** Gives back the whole estimate, for a call that is decided again or not made after all. Reports drop the call. */
  async refund(): Promise<void> {
    if (this.#state !== 'closed') countsOf(this.#current(), this.#context).addAllowed(-1, 0);
    await this.#stop('closed', Object.fromEntries(Object.keys(amountsOf(this.#estimate)).map((unit) => [unit, 0])));
  }

  /**
   * For a call that never reached the application. It pays only what bounds its retries. A further round of a call
   * gets no refund, since the rounds before it were served, but may be sent again.
   */
  refundUnserved(): void {
    if (this.#state === 'closed') return;
    if (this.#resumed) {
      void this.#suspend(this.#resumed.key, this.#resumed.round);
      this.#state = 'closed';
      return;
    }
    const isBounded = this.#current().charges.some(
      (charge) => charge.table === 'user' && !charge.limit.isTally && !charge.limit.shadow && isShortRate(charge),
    );
    if (this.#charged && !isBounded) this.#context.unserved.add(this.#charged.call.user, this.#charged.call.holder);
    void this.#stop('closed', 'unserved');
  }

  /**
   * Ends one round of a call that needs more input. What was reported is counted, and the slots are freed. The rest of the
   * estimate is saved under `key`, for the next round's report to replace.
   */
  suspend(key: string): Written {
    return this.#state === 'running' ? this.#suspend(key, (this.#resumed?.round ?? 0) + 1) : this.#written;
  }

  /** Takes over the estimate of the round before. */
  continueFrom(key: string, { round, hold }: Round): void {
    this.#resumed = { round, key };
    this.#record = takingOver(this.#current(), hold);
  }

  /** Keeps the hold's slots for their full life from now. */
  renewSlots(): void {
    const now = this.#context.counters.now();
    if (this.#hasSlots) void moveSlots(this.#current(), (limit) => expiryOf(limit, now), this.#context);
  }

  #correct(totals: Totals | undefined, freeSlots: boolean): Written {
    const freesSlots = freeSlots && this.#hasSlots;
    if (this.#state === 'closed' || (totals === undefined && !freesSlots)) return this.#written;
    if (freesSlots) this.#hasSlots = false;
    this.#countLateSpend(-1);
    this.#written = correct(this.#current(), totals, freesSlots, this.#context) ?? this.#written;
    this.#countLateSpend(1);
    this.#context.waiters.wakeAfter(this.#record.user, this.#written);
    // A handler may report after its response, when the flush at the hold's end is already over.
    if (this.#state === 'finished') this.#context.keepAwake?.(this.#written);
    return this.#written;
  }

  #stop(state: 'finished' | 'closed', totals: Totals | undefined, wasBrokenOff = false): Written {
    const written = this.#checkBudgets(this.#correct(totals, true));
    if (this.#state === 'running') this.#context.observers.spend(this.#caller, this.#record.cost);
    if (this.#state === 'running' && this.#context.notifier.usage.isOn) this.#announce(wasBrokenOff);
    return this.#leave(state, written);
  }

  /** A finished hold's cost has been counted as spend, so it is taken back before a change and counted again after it. */
  #countLateSpend(sign: 1 | -1): void {
    if (this.#state === 'finished') this.#context.observers.spend(this.#caller, this.#record.cost, sign);
  }

  #announce(wasBrokenOff: boolean): void {
    const { notifier, keepAwake } = this.#context;
    const ready = wasBrokenOff ? notifier.usage.afterReports(this, this.#reported !== undefined) : this.#written;
    notifier.usage.announce({ caller: this.#caller, cost: this.#record.cost, model: this.model }, ready);
    if (wasBrokenOff) keepAwake?.(ready);
  }

  #leave<Writing>(state: 'finished' | 'closed', written: Writing): Writing {
    this.#state = state;
    this.#leaveRenewer();
    this.#onStop?.(written);
    this.#onStop = undefined;
    return written;
  }

  #suspend(key: string, round: number): Written {
    const counted = this.finish();
    if (this.#current().isErased) return counted;
    const rest = splitOff(this.#record, Object.keys(this.#reported ?? {}));
    this.#context.observers.spend(this.#caller, rest.cost, -1);
    this.#written = Promise.all([counted, saveRound(this.#caller, key, { round, hold: rest }, this.#context)]);
    this.#context.keepAwake?.(this.#written);
    return this.#written;
  }

  #checked(written: WrittenCost): Amounts {
    const cost = readDollars<Cost>(written);
    const tokens = tokensIfUnpriced(cost, this.units);
    if (tokens) {
      this.checkCanCount();
      void this.#correct(tokens, false);
    }
    checkCost(cost, this.units);
    this.checkCanCount();
    return totalsOf(cost);
  }

  /** For when the hold's cost is no longer an estimate. */
  #checkBudgets(written: Written): Written {
    if (this.#charged) this.#thresholds?.onHoldCounted(this.#charged.call, this.#charged.verdict, written);
    return written;
  }

  #leaveRenewer(): void {
    if (this.#place !== undefined) this.#context.renewer.delete(this.#place);
    this.#place = undefined;
  }

  /** The record, without the user's own charges if the user has been erased since the call. */
  #current(): HoldRecord {
    const record = this.#record;
    if (!isErasedSince(this.#opened, record.user)) return record;
    record.isErased = true;
    record.charges = record.charges.filter(({ table }) => table !== 'user');
    return record;
  }
}
