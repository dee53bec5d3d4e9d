import { type Grant, userKey } from '../policy/caller.ts';
import type { Settings } from '../settings/settings.ts';
import { isPaused } from './grants.ts';

const RETRY_MS = 1000;

interface Stream {
  readonly grant: Grant;
  readonly end: () => void;
}

/** Responses that agents have open, so that pausing an agent can end them, whichever process pauses it. */
export class Streams {
  /** By user id alone, since a tenant's account inherits a pause from the same user with no tenant. */
  readonly #byUser = new Map<string, Set<Stream>>();
  readonly #settings: Settings;
  readonly close: () => void;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.close = settings.watch((account) => {
      for (const user of account === 'all' ? this.#byUser.keys() : [account.user]) this.#check(user);
    });
  }

  /** Returns what to call when the response is over. */
  add(grant: Grant, end: () => void): () => void {
    const stream = { grant, end };
    const open = this.#byUser.get(grant.user) ?? new Set();
    this.#byUser.set(grant.user, open.add(stream));
    return () => this.#remove(stream);
  }

  #remove(stream: Stream): boolean {
    const open = this.#byUser.get(stream.grant.user);
    const removed = open?.delete(stream) ?? false;
    if (open?.size === 0) this.#byUser.delete(stream.grant.user);
    return removed;
  }

  #check(user: string): void {
    const accounts = new Map([...(this.#byUser.get(user) ?? [])].map(({ grant }) => [userKey(grant), grant]));
    for (const [key, account] of accounts) {
      this.#settings.read(account).then(
        (book) => {
          for (const stream of this.#byUser.get(user) ?? []) {
            const grant = userKey(stream.grant) === key ? book.find(stream.grant.agent) : undefined;
            if (grant && isPaused(grant) && this.#remove(stream)) queueMicrotask(stream.end);
          }
        },
        () => setTimeout(() => this.#check(user), RETRY_MS).unref(),
      );
    }
  }
}
