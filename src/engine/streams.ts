import { Bag, type Place } from '../common/bag.ts';
import { type Grant, userKey } from '../policy/caller.ts';
import type { Settings } from '../settings/settings.ts';
import type { Account } from '../settings/store.ts';
import { isPaused } from './grants.ts';

const RETRY_MS = 1000;

interface Stream {
  readonly grant: Grant;
  readonly end: () => void;
  place: Place<Stream> | undefined;
}

/** Responses that agents have open, so that pausing an agent can end them, whichever process pauses it. */
export class Streams {
  /** They are not kept by user, since every request adds one, and settings seldom change. */
  readonly #open = new Bag<Stream>();
  readonly #settings: Settings;
  /** The users whose streams are to be checked. A tenant's account inherits a pause from the same user with no tenant. */
  #changed: Set<string> | 'all' | undefined;
  /** Streams whose settings could not be read. */
  readonly #unchecked = new Set<Stream>();
  #retry: NodeJS.Timeout | undefined;
  readonly #stopWatching: () => void;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#stopWatching = settings.watch((account) => this.#onChange(account));
  }

  /** Returns what to call when the response is over. */
  add(grant: Grant, end: () => void): () => void {
    const stream: Stream = { grant, end, place: undefined };
    stream.place = this.#open.add(stream);
    return () => this.#remove(stream);
  }

  close(): void {
    this.#stopWatching();
    clearTimeout(this.#retry);
  }

  #remove({ place }: Stream): boolean {
    return this.#open.delete(place as Place<Stream>);
  }

  #onChange(account: Account | 'all'): void {
    if (this.#open.size === 0) return;
    if (this.#changed === undefined) queueMicrotask(() => this.#checkChanged());
    if (account === 'all' || this.#changed === 'all') this.#changed = 'all';
    else this.#changed = (this.#changed ?? new Set<string>()).add(account.user);
  }

  #checkChanged(): void {
    const changed = this.#changed;
    this.#changed = undefined;
    this.#check(this.#open.items.filter(({ grant }) => changed === 'all' || changed?.has(grant.user)));
  }

  /** Reads each account once. Those that cannot be read are tried again together. */
  #check(streams: readonly Stream[]): void {
    const byAccount = new Map<string, Stream[]>();
    for (const stream of streams) {
      const key = userKey(stream.grant);
      if (!byAccount.get(key)?.push(stream)) byAccount.set(key, [stream]);
    }
    for (const same of byAccount.values()) {
      this.#settings.read((same[0] as Stream).grant).then(
        (account) => {
          for (const stream of same) {
            const grant = account.find(stream.grant.agent);
            if (grant && isPaused(grant) && this.#remove(stream)) queueMicrotask(stream.end);
          }
        },
        () => this.#checkLater(same),
      );
    }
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
