import type { Place } from '../common/bag.ts';
import type { Call, StoreVerdict } from '../counters/counters.ts';
import type { Notifier } from '../history/events/notifier.ts';
import type { Thresholds } from '../history/events/thresholds.ts';
import type { HeldUse } from '../history/reports/held-use.ts';
import type { Allowed, Held, Reading, Refused, SharedReading } from '../model/decision.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import { type Amounts, amountsOf, type Cost, checkCost, totalsOf } from '../policy/cost.ts';
import { type ErasureMark, type Erasures, isErasedSince } from './erasures.ts';
import type { Flusher } from './flusher.ts';
import { Ledger, type LedgerContext, type Totals, type Written } from './ledger.ts';
import { checkLifetime, saveHold } from './saved-holds.ts';
import { type Round, saveRound } from './saved-rounds.ts';
import type { SlotHolder, SlotRenewer } from './slot-renewer.ts';
import type { UnservedCallers } from './unserved.ts';

export interface HoldContext extends LedgerContext {
  readonly renewer: SlotRenewer;
  readonly erasures: Erasures;
  readonly notifier: Notifier;
  readonly flusher?: Flusher | undefined;
  /** Throws once the quotas have been closed, when a true cost could no longer be stored. */
  checkOpen(): void;
  /** The units in which a true cost may be given. */
  readonly units: ReadonlySet<string>;
  readonly unserved: UnservedCallers;
}

/**
 * An admitted call, from its estimate until its true cost is counted.
 *
 *     running ── finish ──▶ finished
 *        │                     │
 *        └─────────────────────┴── settle, release, a refund or detach ──▶ closed
 *
 * A running hold has its slots. A finished one has none, but still takes reports, since a handler may outlast its
 * response. A hold that was never charged, as in shadow mode, goes the same way and counts only in reports.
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
  readonly #use: HeldUse;
  readonly #call: Call | undefined;
  readonly #verdict: StoreVerdict | undefined;
  readonly #opened: ErasureMark;
  /** Set if anybody wanted `threshold` events when the hold was opened. */
  readonly #thresholds: Thresholds | undefined;
  #state: 'running' | 'finished' | 'closed' = 'running';
  /** It is made when it is first needed, since many holds end with nothing to correct. */
  #ledger: Ledger | undefined;
  #hasSlots: boolean;
  /** Its place with the renewer, for as long as it has slots or a report that is not counted yet. */
  #place: Place<SlotHolder> | undefined;
  #reported: Amounts | undefined;
  #written: Written;
  #onEnd: ((written: unknown) => void) | undefined;
  /** Set if it continues a suspended call: which round it is, and the key under which that was saved. */
  #resumed: { readonly round: number; readonly key: string } | undefined;

  constructor(
    decision: Allowed,
    caller: Caller,
    estimate: Cost,
    context: HoldContext,
    use: HeldUse,
    call?: Call,
    verdict?: StoreVerdict,
  ) {
    this.remaining = decision.remaining;
    this.limits = decision.limits;
    if (decision.shared) this.shared = decision.shared;
    if (decision.shadow) this.shadow = decision.shadow;
    this.#caller = caller;
    this.#estimate = estimate;
    this.#context = context;
    this.#use = use;
    this.#call = call;
    this.#verdict = verdict;
    this.#opened = context.erasures.mark;
    this.#hasSlots = call?.limits.hasSlots === true;
    if (this.#hasSlots) this.#place = context.renewer.add(this);
    const { thresholds } = context.notifier;
    this.#thresholds = thresholds.isOn ? thresholds : undefined;
    if (call && verdict) this.#thresholds?.onHoldOpened(call, verdict);
  }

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
    return this.#call !== undefined && this.#context.counters.shared;
  }

  /** Resolves once the hold has stopped running, and its end is stored. Only the flusher may ask, and only once. */
  ended(): Promise<unknown> {
    if (this.#state !== 'running') return Promise.resolve(this.#written);
    return new Promise((resolve) => {
      this.#onEnd = resolve;
    });
  }

  /** Throws if a true cost should still count, but the quotas have been closed. */
  checkCanCount(): void {
    if (this.#state !== 'closed') this.#context.checkOpen();
  }

  readonly settle = async (cost: Cost): Promise<void> => {
    checkCost(cost, this.units);
    this.checkCanCount();
    const written = this.#close(totalsOf(cost));
    if (written) await written;
  };

  readonly release = async (): Promise<void> => {
    await this.#close(undefined);
  };

  /** Gives back the whole estimate, for a call that is decided again or not made after all. Reports drop the call. */
  async refund(): Promise<void> {
    if (this.#state !== 'closed' && !this.#ledgerOf().isUserErased) this.#use.uncount(this.#context.settings.use);
    await this.#close(Object.fromEntries(Object.keys(amountsOf(this.#estimate)).map((unit) => [unit, 0])));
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
    if (this.#call && !this.#ledgerOf().hasShortRate) this.#context.unserved.add(this.#call);
    void this.#close('unserved');
  }

  readonly revise = async (cost: Cost): Promise<void> => {
    checkCost(cost, this.units);
    this.checkCanCount();
    await this.#checkBudgets(this.#correct(totalsOf(cost), false));
  };

  readonly freeSlots = async (): Promise<void> => {
    if (this.#reported === undefined) this.#leaveRenewer();
    await this.#correct(undefined, true);
  };

  /** Takes the true cost in some of `units`. While the call runs, only the latest report in each unit is kept. */
  report(amounts: Amounts): void {
    if (this.#state !== 'running') return void this.#checkBudgets(this.#correct(amounts, false));
    this.#reported = { ...this.#reported, ...amounts };
    this.#place ??= this.#context.renewer.add(this);
  }

  /** Counts what was reported so far, for a call whose work goes on after its answer. The slots stay taken. */
  countReports(): Written {
    return this.#state === 'running' ? this.#correct(this.#reported, false) : this.#written;
  }

  /** The call's work is over. This counts what was reported and frees the slots, in one update. */
  finish(): Written {
    if (this.#state !== 'running') return this.#written;
    this.#state = 'finished';
    this.#leaveRenewer();
    return this.#end(this.#checkBudgets(this.#correct(this.#reported, true)));
  }

  readonly detach = async (lifetimeMs: number): Promise<string> => {
    checkLifetime(lifetimeMs, this.#state !== 'closed');
    this.#context.checkOpen();
    this.#state = 'closed';
    this.#leaveRenewer();
    if (this.#call) this.#thresholds?.onHoldDetached(this.#call);
    return this.#end(saveHold(this.#ledgerOf(), lifetimeMs, this.#context));
  };

  /**
   * Ends one round of a call that needs more input. What was reported is counted, and the slots are freed. The rest of the
   * estimate is saved under `key`, for the next round's report to replace.
   */
  suspend(key: string): Written {
    return this.#state === 'running' ? this.#suspend(key, (this.#resumed?.round ?? 0) + 1) : this.#written;
  }

  /** Takes over the estimate of the round before. */
  continueFrom(key: string, { round, ledger }: Round): void {
    this.#resumed = { round, key };
    this.#ledger = this.#ledgerOf().replacing(ledger);
  }

  renewSlots(): void {
    if (this.#hasSlots) this.#ledgerOf().renewSlots(this.#context);
  }

  #suspend(key: string, round: number): Written {
    const ledger = this.#ledgerOf();
    const counted = this.finish();
    if (ledger.isUserErased) return counted;
    const rest = ledger.splitOff(Object.keys(this.#reported ?? {}));
    this.#written = Promise.all([counted, saveRound(this.#caller, key, { round, ledger: rest }, this.#context)]);
    this.#context.flusher?.after(this.#written);
    return this.#written;
  }

  #close(totals: Totals | undefined): Written {
    const written = this.#checkBudgets(this.#correct(totals, true));
    this.#state = 'closed';
    this.#leaveRenewer();
    return this.#end(written);
  }

  #end<Writing>(written: Writing): Writing {
    this.#onEnd?.(written);
    this.#onEnd = undefined;
    return written;
  }

  /** Resolves once this correction and all before it are stored. */
  #correct(totals: Totals | undefined, freeSlots: boolean): Written {
    const freesSlots = freeSlots && this.#hasSlots;
    if (this.#state === 'closed' || (totals === undefined && !freesSlots)) return this.#written;
    if (freesSlots) this.#hasSlots = false;
    this.#written = this.#ledgerOf().correct(totals, freesSlots, this.#context) ?? this.#written;
    // A handler may report after its response, when the flush at the hold's end is already over.
    if (this.#state === 'finished' && this.#onEnd === undefined) this.#context.flusher?.after(this.#written);
    return this.#written;
  }

  /** For when the hold's cost is no longer an estimate. */
  #checkBudgets(written: Written): Written {
    if (this.#call && this.#verdict) this.#thresholds?.onHoldCounted(this.#call, this.#verdict, written);
    return written;
  }

  #leaveRenewer(): void {
    if (this.#place !== undefined) this.#context.renewer.delete(this.#place);
    this.#place = undefined;
  }

  #ledgerOf(): Ledger {
    const call = this.#call;
    const verdict = this.#verdict;
    this.#ledger ??=
      call && verdict ? Ledger.of(call, verdict, this.#use) : new Ledger(callerKey(this.#caller), [], this.#use);
    if (isErasedSince(this.#opened, this.#ledger.user)) this.#ledger.dropUser();
    return this.#ledger;
  }
}
