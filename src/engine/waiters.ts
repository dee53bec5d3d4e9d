// Calls that wait for a slot, or for what running calls have reserved. Both may come free at any moment, so such a call
// is not refused at once. A spent rate or budget is not waited for.
//
// Each caller has a queue of its own, so nobody waits behind another caller. Only the first in a queue is tried: when one of
// its user's calls ends here, and at each poll, which notices other processes' calls, pauses and new limits. A waiter holds
// no quota, and is tried on what this process knows before the store is asked.

import { getOrInsert } from '../common/get-or-insert.ts';
import { Timer } from '../common/time.ts';
import type { Call, Counters } from '../counters/counters.ts';
import { dryRunOf, ownersOf } from '../counters/views.ts';
import { type Decision, type Refused, refusal as refusalFor } from '../model/decision.ts';
import { roomNeeded } from '../model/transaction.ts';
import { type Caller, callerKey, checkCaller } from '../policy/caller.ts';
import type { Request } from './calls.ts';
import { type Decided, decisionOf, isBusy } from './decision.ts';
import type { Timing } from './observers.ts';

/** One poll is one read of the store, however many calls wait. */
const POLL_MS = 150;
/** The most calls of one caller that wait in a process. Any more are decided at once. */
const MAX_WAITERS = 1024;

export interface Judge {
  /** If the request may wait, a refusal that `isBusy` has not been counted. */
  decide(caller: Caller, request: Request): Decided;
  /** What the counter store would be asked. Nothing if only `decide` can tell, as for a paused agent. */
  nextCall(caller: Caller, request: Request): Call | undefined;
  /** `decide` knows nothing of keys, so a waiter listens for the end of its key. Returns a function that unsubscribes. */
  onKeyEnded(caller: Caller, listener: () => void): (() => void) | undefined;
}

/** Whoever a call is for, such as an HTTP client. */
export interface Client {
  onOver(listener: () => void): void;
}

class Waiter {
  /** Set once it is to wait no longer. */
  end: 'timed out' | 'left' | 'key ended' | undefined;
  #isWoken = false;
  #resume: (() => void) | undefined;

  wake(end?: Waiter['end']): void {
    this.end ??= end;
    this.#isWoken = true;
    this.#resume?.();
  }

  /** It does not sleep if it has been woken since it last slept. */
  async sleep(): Promise<void> {
    if (!this.#isWoken) await new Promise<void>((resolve) => (this.#resume = resolve));
    this.#isWoken = false;
  }
}

interface Queue {
  /** In order of arrival. */
  readonly waiters: Set<Waiter>;
  /** The first waiter's latest try, and what kept it out. */
  call: Call | undefined;
  refusal: Refused;
}

export class Waiters {
  /** By user and then by agent. A queue that has been served goes last, so that a user's agents take turns. */
  readonly #queues = new Map<string, Map<string | undefined, Queue>>();
  readonly #counters: Counters;
  readonly #judge: Judge;
  readonly #timer = new Timer();
  #isPolling = false;
  #isClosed = false;

  constructor(counters: Counters, judge: Judge) {
    this.#counters = counters;
    this.#judge = judge;
  }

  /** If `client` leaves or the waiters are closed, it gives the refusal that kept the call waiting. */
  decide(caller: Caller, request: Request, client?: Client, timing?: Timing): Decided {
    if (request.waitMs === 0) return this.#judge.decide(caller, request);
    const ahead = this.#queues.size > 0 ? this.#refusalAhead(caller, request) : undefined;
    const decided = ahead ?? this.#judge.decide(caller, request);
    if (decided instanceof Promise) return this.#afterDecision(decided, caller, request, client, timing);
    return isBusy(decided) ? this.#wait(decided, caller, request, client, timing) : decided;
  }

  /** For when one of a user's calls has given something back. `written` resolves once the store has that. */
  wakeAfter(user: string, written?: Promise<unknown>): void {
    if (this.#queues.size === 0 || !this.#queues.has(user)) return;
    if (written) void written.then(() => this.wakeAfter(user));
    else for (const queue of this.#queues.get(user)?.values() ?? []) firstOf(queue)?.wake();
  }

  /** Ends every wait, and starts no more. */
  close(): void {
    this.#isClosed = true;
    for (const { waiters } of this.#all()) for (const waiter of waiters) waiter.wake('left');
  }

  #afterDecision(
    deciding: Promise<Decision>,
    caller: Caller,
    request: Request,
    client?: Client,
    timing?: Timing,
  ): Decided {
    return deciding.then((decision) =>
      isBusy(decision) ? this.#wait(decision, caller, request, client, timing) : decision,
    );
  }

  /** A call goes behind its caller's waiters if it needs a limit that they are waiting for. */
  #refusalAhead(caller: Caller, request: Request): Refused | undefined {
    checkCaller(caller);
    const refusal = this.#queues.get(callerKey(caller))?.get(caller.agent)?.refusal;
    const call = refusal && this.#judge.nextCall(caller, request);
    if (call === undefined || refusal === undefined) return undefined;
    const needed = [
      ...call.limits.limits.filter((_, i) => roomNeeded(call.units[i] as number) > 0),
      ...call.shared.flatMap(({ limit }, i) => (roomNeeded(call.sharedUnits[i] as number) > 0 ? limit : [])),
    ];
    const isInLine = refusal.violations.some(({ limit }) => needed.some(({ key }) => key === limit.key));
    // A call that could not pass even with nobody ahead is told so at once.
    const own = isInLine ? this.#dryRun(call) : undefined;
    return own && (own.allowed || isBusy(own)) ? refusal : undefined;
  }

  async #wait(refusal: Refused, caller: Caller, request: Request, client?: Client, timing?: Timing): Promise<Decision> {
    const { signal, waitMs } = request;
    const decideNow = (): Decided => this.#judge.decide(caller, { ...request, waitMs: 0 });
    signal?.throwIfAborted();
    if (this.#isClosed) return refusal;
    const user = callerKey(caller);
    const queues = getOrInsert(this.#queues, user, () => new Map<string | undefined, Queue>());
    const queue = getOrInsert(queues, caller.agent, (): Queue => {
      return { waiters: new Set(), call: this.#judge.nextCall(caller, request), refusal };
    });
    if (queue.waiters.size >= MAX_WAITERS) return decideNow();

    const waiter = new Waiter();
    const startMs = performance.now();
    const leave = (): void => waiter.wake('left');
    const timer = setTimeout(() => waiter.wake('timed out'), waitMs);
    queue.waiters.add(waiter);
    signal?.addEventListener('abort', leave);
    client?.onOver(leave);
    const stopWatchingKey = this.#judge.onKeyEnded(caller, () => waiter.wake('key ended'));
    this.#pollLater();
    try {
      for (await waiter.sleep(); waiter.end === undefined; await waiter.sleep()) {
        const decision = await this.#try(queue, caller, request);
        if (!isBusy(decision)) return decision;
        queue.refusal = decision;
      }
    } finally {
      if (timing) timing.waitedMs += performance.now() - startMs;
      clearTimeout(timer);
      signal?.removeEventListener('abort', leave);
      stopWatchingKey?.();
      this.#remove(waiter, queue, user, caller.agent);
    }
    signal?.throwIfAborted();
    // It is not counted, which would bring back the agent that was removed or the user who was erased.
    if (waiter.end === 'key ended') return { ...refusalFor('denied', 'grant'), blocked: true };
    return waiter.end === 'timed out' && !this.#isClosed ? decideNow() : queue.refusal;
  }

  #try(queue: Queue, caller: Caller, request: Request): Decided {
    queue.call = this.#judge.nextCall(caller, request);
    const likely = queue.call && this.#dryRun(queue.call);
    return likely && isBusy(likely) ? likely : this.#judge.decide(caller, request);
  }

  #dryRun(call: Call): Decision {
    const views = ownersOf(call).map(({ table, owner }) => this.#counters.peek(table, owner));
    return decisionOf(dryRunOf(call, views, this.#counters.now()));
  }

  #remove(waiter: Waiter, queue: Queue, user: string, agent: string | undefined): void {
    const queues = this.#queues.get(user) as Map<string | undefined, Queue>;
    const wasFirst = firstOf(queue) === waiter;
    queue.waiters.delete(waiter);
    if (!wasFirst) return;
    queues.delete(agent);
    if (queue.waiters.size > 0) queues.set(agent, queue);
    else if (queues.size === 0) this.#queues.delete(user);
    if (this.#queues.size === 0) this.#timer.clear();
    firstOf(queue)?.wake();
  }

  #pollLater(): void {
    // Each waiter has a timer of its own, which keeps the process alive.
    if (!this.#isPolling && !this.#timer.isSet) this.#timer.set(POLL_MS, () => this.#poll());
  }

  async #poll(): Promise<void> {
    const owners = this.#all().flatMap(({ call }) => (call ? ownersOf(call) : []));
    this.#isPolling = true;
    // If this fails, each waiter learns why when it is next decided.
    if (owners.length > 0) await this.#counters.read(owners).catch(() => {});
    this.#isPolling = false;
    for (const queue of this.#all()) firstOf(queue)?.wake();
    if (this.#queues.size > 0) this.#pollLater();
  }

  #all(): Queue[] {
    return [...this.#queues.values()].flatMap((queues) => [...queues.values()]);
  }
}

function firstOf({ waiters }: Queue): Waiter | undefined {
  return waiters.values().next().value;
}
