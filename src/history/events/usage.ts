import { randomUUID } from 'node:crypto';
import type { EventEmitter } from 'node:events';
import { Timer } from '../../common/time.ts';
import type { Caller } from '../../policy/caller.ts';
import { amountsOf, type Cost } from '../../policy/cost.ts';
import type { NotifierEvents } from './types.ts';

/** If the client left early, the event waits this long for the handler's first cost report, and then for each next. */
const FIRST_REPORT_MS = 60_000;
const NEXT_REPORT_MS = 1000;

/** `cost` is read only when the event is emitted, so it includes any cost reported until then. */
export interface FinishedCall {
  readonly caller: Caller;
  readonly cost: Cost;
  readonly model?: string | undefined;
  /** Only a detached hold has an id of its own. */
  readonly id?: string;
}

/** Tells this process's listeners what each call has cost. Nothing is stored. */
export class UsageEvents {
  readonly #emitter: Pick<EventEmitter<NotifierEvents>, 'emit' | 'listenerCount'>;
  readonly #now: () => number;
  /** For each call that was broken off, a function that says how much longer to wait. */
  readonly #waiting = new Map<object, (waitMs: number) => void>();

  constructor(emitter: Pick<EventEmitter<NotifierEvents>, 'emit' | 'listenerCount'>, now: () => number) {
    this.#emitter = emitter;
    this.#now = now;
  }

  /** Callers skip `announce` while this is false. */
  get isOn(): boolean {
    return this.#emitter.listenerCount('usage') > 0;
  }

  /** Emits once `ready` has settled, in a promise of its own, so that a listener that throws cannot fail the call. */
  announce(call: FinishedCall, ready?: Promise<unknown>): void {
    const emit = (): void => this.#emit(call);
    void Promise.resolve(ready).then(emit, emit);
  }

  /** A handler may outlast its client. This resolves once the hold has had no report for a while. */
  afterReports(hold: object, hasReported: boolean): Promise<void> {
    return new Promise((resolve) => {
      const timer = new Timer();
      const wait = (waitMs: number): void => {
        timer.clear();
        if (waitMs > 0) timer.set(waitMs, () => wait(0));
        else if (this.#waiting.delete(hold)) resolve();
      };
      this.#waiting.set(hold, wait);
      wait(hasReported ? NEXT_REPORT_MS : FIRST_REPORT_MS);
    });
  }

  onLateReport(hold: object): void {
    this.#waiting.get(hold)?.(NEXT_REPORT_MS);
  }

  /** Ends every wait. */
  close(): void {
    for (const wait of this.#waiting.values()) wait(0);
  }

  #emit({ caller, cost, model, id = randomUUID() }: FinishedCall): void {
    const units = amountsOf(cost);
    // So a free message has no event, and nor has a hold that was given back.
    if (Object.values(units).every((amount) => amount === 0)) return;
    this.#emitter.emit('usage', { id, caller, units, model, at: this.#now() });
  }
}
