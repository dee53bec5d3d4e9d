import { Bag, type Place } from '../common/bag.ts';
import { getOrInsert } from '../common/get-or-insert.ts';
import { Timer } from '../common/time.ts';
import type { Engine } from '../engine/engine.ts';
import { isKeyId } from '../policy/agent-key.ts';
import { type AgentCaller, type Caller, type KnownCaller, userKey } from '../policy/caller.ts';
import { actingClientOf, operatorOfCaller } from '../policy/delegation.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import { type Operator, operatorOf, operatorOfClient, type Policy } from '../policy/policy.ts';
import type { Settings } from '../users/settings.ts';

const RETRY_MS = 1000;

/** Why a response is ended early. */
export type CutReason = 'paused' | 'denied';

interface Stream {
  readonly caller: KnownCaller;
  /** The policy under which it was opened. */
  readonly policy: Policy;
  readonly end: (reason: CutReason) => void;
  place: Place<Stream> | undefined;
  /** Only for a caller whose key has an `until`. */
  expiry?: Timer;
}

/**
 * Responses that callers have open. They are ended when any process pauses or blocks the caller or one of its actors, when
 * the caller's key is deleted or expires, and when a new policy denies the operator.
 */
export class Streams {
  /** They are not kept by user, since every request adds one, and settings seldom change. */
  readonly #open = new Bag<Stream>();
  readonly #settings: Settings;
  /** The users whose streams are to be checked. A pause may apply in several of a user's accounts. */
  #changed: Set<string> | 'all' | undefined;
  /** Streams whose settings could not be read. */
  readonly #unchecked = new Set<Stream>();
  #retry: NodeJS.Timeout | undefined;
  readonly #engine: () => Engine;
  readonly #now: () => number;
  #hasNewBlocks = false;
  readonly #stopWatching: (() => void)[];

  /** `engine` gives that of the present policy. */
  constructor(settings: Settings, engine: () => Engine, now: () => number) {
    this.#engine = engine;
    this.#now = now;
    this.#settings = settings;
    this.#stopWatching = [
      settings.watch((user) => this.#onChange(user)),
      settings.adjustments.inForce.onBlock(() => this.#onBlock()),
      settings.keyCache.onDrop(() => this.#check(this.#open.items.filter((stream) => this.#mayHaveLostKey(stream)))),
    ];
  }

  /** Returns what to call when the response is over. */
  add(caller: Stream['caller'], end: Stream['end']): () => void {
    const stream: Stream = { caller, policy: this.#engine().policy, end, place: undefined };
    stream.place = this.#open.add(stream);
    // The key may have been deleted while the request's body was being read.
    if (this.#mayHaveLostKey(stream)) this.#check([stream]);
    else this.#endAtExpiry(stream);
    return () => this.#remove(stream);
  }

  /** Like `add`, for a call that is waiting. Only a caller with a key is watched. */
  onKeyEnded(caller: Caller, listener: () => void): (() => void) | undefined {
    return keyIdOf(caller) === undefined
      ? undefined
      : this.add(caller as KnownCaller, (reason) => reason === 'denied' && listener());
  }

  endDenied(): void {
    const { policy, adjusted } = this.#engine();
    const denied = this.#open.items.filter((stream) => {
      const operator = presentOperatorOf(stream, policy);
      return (operator?.denied && !policy.shadow) || adjusted.blockOf(stream.caller, operator) !== undefined;
    });
    for (const stream of denied) this.#end(stream, 'denied');
  }

  close(): void {
    for (const stop of this.#stopWatching) stop();
    clearTimeout(this.#retry);
  }

  #end(stream: Stream, reason: CutReason): void {
    if (this.#remove(stream)) queueMicrotask(() => stream.end(reason));
  }

  #remove({ place, expiry }: Stream): boolean {
    expiry?.clear();
    return this.#open.delete(place as Place<Stream>);
  }

  /** One poll may bring many blocks, and the streams are searched once for them all. */
  #onBlock(): void {
    if (this.#hasNewBlocks) return;
    this.#hasNewBlocks = true;
    queueMicrotask(() => {
      this.#hasNewBlocks = false;
      this.endDenied();
    });
  }

  #onChange(user: string | undefined): void {
    if (this.#open.size === 0) return;
    if (this.#changed === undefined) queueMicrotask(() => this.#checkChanged());
    if (user === undefined || this.#changed === 'all') this.#changed = 'all';
    else this.#changed = (this.#changed ?? new Set<string>()).add(user);
  }

  #checkChanged(): void {
    const changed = this.#changed;
    this.#changed = undefined;
    const isDue = ({ caller }: Stream): boolean =>
      caller.agent !== undefined && (changed === 'all' || !!changed?.has(canonicalUserId(caller.user)));
    this.#check(this.#open.items.filter(isDue));
  }

  /** A key leaves the cache when it is deleted, but also when it falls idle. */
  #mayHaveLostKey({ caller }: Stream): boolean {
    const id = keyIdOf(caller);
    return id !== undefined && this.#settings.keyCache.get(id) === undefined;
  }

  #endAtExpiry(stream: Stream): void {
    const id = keyIdOf(stream.caller);
    const until = id === undefined ? undefined : this.#settings.keyCache.get(id)?.until;
    if (until === undefined) return;
    stream.expiry ??= new Timer();
    // A timer has a longest wait, so it may fire before `until`.
    const wait = (): void => {
      if (this.#now() >= until) this.#end(stream, 'denied');
      else stream.expiry?.set(until - this.#now(), wait);
    };
    wait();
  }

  /** Looks at each account's record once. Those that cannot be read are tried again together. */
  #check(streams: readonly Stream[]): void {
    const byAccount = new Map<string, Stream[]>();
    for (const stream of streams) getOrInsert(byAccount, userKey(stream.caller), () => []).push(stream);
    for (const same of byAccount.values()) this.#checkAccount(same).catch(() => this.#checkLater(same));
  }

  async #checkAccount(streams: readonly Stream[]): Promise<void> {
    const record = await this.#settings.visit((streams[0] as Stream).caller);
    for (const stream of streams) {
      const { agent, actors = [] } = stream.caller as AgentCaller;
      if ([agent, ...actors].some((id) => record.hasPaused(id))) this.#end(stream, 'paused');
    }
    const checkKey = async (stream: Stream): Promise<void> => {
      if (!(await this.#settings.findKey(keyIdOf(stream.caller) as string))) this.#end(stream, 'denied');
      else if ((stream.place as Place<Stream>).index >= 0) this.#endAtExpiry(stream);
    };
    await Promise.all(streams.filter((stream) => this.#mayHaveLostKey(stream)).map(checkKey));
  }

  #checkLater(streams: readonly Stream[]): void {
    for (const stream of streams) this.#unchecked.add(stream);
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      const due = [...this.#unchecked].filter(({ place }) => (place as Place<Stream>).index >= 0);
      this.#unchecked.clear();
      this.#check(due);
    }, RETRY_MS).unref();
  }
}

/** An application's own caller may have a `keyId` that is none of ours. */
function keyIdOf(caller: Caller): string | undefined {
  const { keyId } = caller as AgentCaller;
  return isKeyId(keyId) ? keyId : undefined;
}

/** An operator that came from the old policy's lists of clients is looked up again, since the lists may have changed. */
function presentOperatorOf({ caller, policy: old }: Stream, policy: Policy): Operator | undefined {
  if (caller.person) return undefined;
  const client = caller.client ?? actingClientOf(caller);
  const wasByLists = caller.operator === (operatorOfClient(old, client)?.name ?? null);
  const { name = null } = operatorOf(policy, client, wasByLists ? undefined : caller.operator);
  return operatorOfCaller(policy, { ...caller, operator: name });
}
