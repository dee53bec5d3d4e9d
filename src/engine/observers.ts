// The one source of what metrics, spans and the gateway's logs say about calls. With no observer, nothing is timed or summed.

import type { Decision } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import { type Amounts, amountsOf, type Cost } from '../policy/cost.ts';

/** The HTTP request that a call came in, which may name a trace. */
export interface RequestHeaders {
  header(name: string): string | undefined;
}

export interface ObservedCall {
  readonly caller: Caller;
  readonly request: RequestHeaders | undefined;
  /** Absent if the call was rejected, as when its signal ended its wait. */
  readonly decision: Decision | undefined;
  /** The time from the call to its decision, less `waitedMs`. */
  readonly decideMs: number;
  /** How long it waited for running calls. 0 if it did not. */
  readonly waitedMs: number;
}

export interface Observer {
  /** It runs in the async context of the call, before the caller has the decision. */
  onCall?(call: ObservedCall): void;
  /** Told of a call's cost once the call is over. A later correction takes that cost back, with `sign` -1, and adds the new one. */
  onSpend?(caller: Caller, amounts: Amounts, sign: 1 | -1): void;
}

export interface Timing {
  readonly startMs: number;
  waitedMs: number;
}

export class Observers {
  readonly #all = new Set<Observer>();

  /** Gives a function that removes the observer. */
  add(observer: Observer): () => void {
    this.#all.add(observer);
    return () => void this.#all.delete(observer);
  }

  /** Call it as a call begins. If it gives a timing, pass that to `follow`. */
  startTiming(): Timing | undefined {
    return this.#all.size === 0 ? undefined : { startMs: performance.now(), waitedMs: 0 };
  }

  /**
   * Call it in the call's own async context. A promise's callback keeps the context in which it was attached, whoever
   * resolves it: a batch from Redis, or the call that frees a slot.
   */
  follow(caller: Caller, deciding: Promise<Decision>, timing: Timing, request: RequestHeaders | undefined): void {
    const tell = (decision?: Decision): void => {
      const { startMs, waitedMs } = timing;
      const call = { caller, request, decision, decideMs: performance.now() - startMs - waitedMs, waitedMs };
      for (const observer of this.#all) observer.onCall?.(call);
    };
    deciding.then(tell, () => timing.waitedMs > 0 && tell());
  }

  spend(caller: Caller, cost: Cost, sign: 1 | -1 = 1): void {
    if (this.#all.size === 0) return;
    const amounts = amountsOf(cost);
    for (const observer of this.#all) observer.onSpend?.(caller, amounts, sign);
  }
}
