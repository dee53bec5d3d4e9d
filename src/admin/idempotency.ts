// Makes a charge or a hold count once, however often it is sent with one `Idempotency-Key`, and to whichever process.
//
// Each key has a state of its own in the counter store. Every request with that key saves a claim there, in the form of
// a saved hold, and the store keeps the claims in order. The request whose claim is first makes the call, and then puts
// its reply in the claim. The others wait for that reply.

import { hash, randomBytes } from 'node:crypto';
import { isObject } from '../common/is-object.ts';
import type { Counters, OwnerView } from '../counters/counters.ts';
import { compareText } from '../model/bisect.ts';
import type { SavedHold } from '../model/owner-state.ts';
import { findHolds } from '../model/update.ts';
import { ApiError } from './problem.ts';

const KEY = /^[\x20-\x7e]{1,255}$/;

/** How long a reply is kept for retries. */
const REPLY_MS = 600_000;
/** A claim lapses if its process dies before it has a reply. */
const CLAIM_MS = 60_000;
/** How long a request waits for the reply to an earlier request with its key. */
const WAIT_MS = 5000;
const POLL_MS = 20;
/** The most replies that one process keeps in the store at a time. */
const MAX_REPLIES = 1_000_000;
const MINUTE_MS = 60_000;

/** A claim's data: the digest of its request and, once the call has been allowed, the reply. */
type Claim<Reply> = [request: string, reply?: Reply];

export class Idempotency {
  readonly #counters: Counters;
  readonly #maxReplies: number;
  /** How many replies were saved in each of the last minutes. */
  readonly #savedByMinute = new Map<number, number>();

  constructor(counters: Counters, maxReplies = MAX_REPLIES) {
    this.#counters = counters;
    this.#maxReplies = maxReplies;
  }

  /**
   * Calls `decide`, which may wait for `waitMs`, unless the key has a reply already. A refusal or an error counts
   * nothing, so it is not kept, and the key can be sent again.
   */
  async once<Reply extends { readonly allowed: boolean }>(
    key: string,
    request: object,
    decide: () => Promise<Reply>,
    waitMs = 0,
  ): Promise<Reply> {
    if (!KEY.test(key)) throw new ApiError('invalid-request', 'Idempotency-Key must be 1 to 255 ASCII characters');
    const counters = this.#counters;
    // No caller's key has this form. See `callerKey`.
    const owner = JSON.stringify([null, digestOf(key), 'idempotency']);
    const [id, digest] = [`~${randomBytes(6).toString('base64url')}`, digestOf(request)];
    const update = (change: { saves: SavedHold } | { closes: string }): unknown =>
      counters.update('user', owner, { holder: undefined, changes: [], ...change });
    const save = (claim: Claim<Reply>, lifeMs: number): unknown =>
      update({ saves: { id, keepUntil: counters.now() + lifeMs, data: JSON.stringify(claim) } });

    // Embedded counters are loaded at their first use. Shared ones are not asked here.
    await counters.read([{ table: 'user', owner }], { beforeWrite: true, maxAgeMs: Infinity });
    let isKept = false;
    await save([digest], CLAIM_MS + waitMs);
    try {
      const earlier = await this.#awaitTurn<Reply>(owner, id, digest);
      if (earlier !== undefined) return earlier;
      this.#checkRoom();
      const reply = await decide();
      isKept = reply.allowed;
      if (!isKept) return reply;
      this.#countSaved();
      await save([digest, reply], REPLY_MS);
      return reply;
    } finally {
      if (!isKept) await update({ closes: id });
    }
  }

  /** Gives the reply to an earlier request, or nothing once the claim `id` is the first. */
  async #awaitTurn<Reply>(owner: string, id: string, digest: string): Promise<Reply | undefined> {
    const counters = this.#counters;
    let view = counters.peek('user', owner);
    for (let waitedMs = 0; waitedMs < WAIT_MS; waitedMs += POLL_MS) {
      const [first] = findHolds(view.state, '', counters.now());
      if (first === undefined || first.id === id) return undefined;
      const [request, reply]: Claim<Reply> = JSON.parse(first.data);
      if (request !== digest) {
        const detail = 'this Idempotency-Key was used for another request; give each call a key of its own';
        throw new ApiError('idempotency-conflict', detail);
      }
      if (reply !== undefined) return reply;
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      [view] = (await counters.read([{ table: 'user', owner }])).views as [OwnerView];
    }
    const detail = 'an earlier request with this Idempotency-Key has no reply yet; send this one again';
    throw new ApiError('in-progress', detail, { 'retry-after': '1' });
  }

  #checkRoom(): void {
    let kept = 0;
    for (const [minute, saved] of this.#savedByMinute) {
      if ((minute + 1) * MINUTE_MS + REPLY_MS > this.#counters.now()) kept += saved;
      else this.#savedByMinute.delete(minute);
    }
    if (kept < this.#maxReplies) return;
    const detail = `a process takes at most ${this.#maxReplies} idempotency keys in ten minutes; nothing was charged`;
    throw new ApiError('too-many-replies', detail, { 'retry-after': '60' });
  }

  #countSaved(): void {
    const minute = Math.floor(this.#counters.now() / MINUTE_MS);
    this.#savedByMinute.set(minute, (this.#savedByMinute.get(minute) ?? 0) + 1);
  }
}

/** The order of an object's keys makes no difference. */
function digestOf(value: object | string): string {
  const sorted = (_: string, part: unknown): unknown =>
    isObject(part) ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => compareText(a, b))) : part;
  return hash('sha256', JSON.stringify(value, sorted), 'base64url').slice(0, 22);
}
