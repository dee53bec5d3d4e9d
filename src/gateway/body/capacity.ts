import { Mutex } from '../../common/mutex.ts';

/** What all bodies in memory may come to, unless the largest body that is allowed needs more. */
const MAX_BYTES = 128 * 1024 * 1024;

/** How many large bodies of one caller are read at a time. Each takes a permit, and the others queue for one. */
const PERMITS = 4;

export interface Buffered {
  /** As `groupKey` spells it, so a user's agents count together, and apart from the person. */
  readonly group: string;
  /** Tells the reader to stop, and to let go of the bytes. */
  evict(): void;
}

/** Shares out memory and permits among the bodies that the gateway is reading. It outlives reloads. */
export class UploadCapacity {
  /** A large body is decompressed and parsed under this, so only one is in that state at a time. */
  readonly unpacking = new Mutex();
  /** The bytes of each upload, oldest first. */
  readonly #buffered = new Map<Buffered, number>();
  #totalBytes = 0;
  /** It only grows, so that a body with a low limit does not evict those with a higher one. */
  #maxBytes = MAX_BYTES;
  /** For each caller, what starts each of its large bodies, in order of arrival. The first `PERMITS` have started. */
  readonly #queues = new Map<string, (() => void)[]>();

  /** Counts more bytes of an upload. If that makes too many in all, uploads are evicted, and this one may be too. */
  grow(upload: Buffered, bytes: number, maxBody: number): void {
    this.#buffered.set(upload, (this.#buffered.get(upload) ?? 0) + bytes);
    this.#totalBytes += bytes;
    this.#maxBytes = Math.max(this.#maxBytes, 2 * PERMITS * maxBody);
    while (this.#totalBytes > this.#maxBytes) {
      const victim = this.#victim();
      this.delete(victim);
      victim.evict();
    }
  }

  delete(upload: Buffered): void {
    this.#totalBytes -= this.#buffered.get(upload) ?? 0;
    this.#buffered.delete(upload);
  }

  /**
   * Calls `start` when the caller has a permit, which may be at once. Call what it returns, once, to leave the queue.
   */
  queue(caller: string, start: () => void): () => void {
    const queue = this.#queues.get(caller) ?? [];
    this.#queues.set(caller, queue);
    if (queue.push(start) <= PERMITS) start();
    return () => {
      const place = queue.indexOf(start);
      queue.splice(place, 1);
      if (queue.length === 0) this.#queues.delete(caller);
      else if (place < PERMITS) queue[PERMITS - 1]?.();
    };
  }

  /**
   * The oldest upload among the groups that hold at least the average. To refuse the newest instead would let a few
   * callers who stall keep everyone else out.
   */
  #victim(): Buffered {
    const byGroup = new Map<string, number>();
    for (const [{ group }, bytes] of this.#buffered) byGroup.set(group, (byGroup.get(group) ?? 0) + bytes);
    const average = this.#totalBytes / byGroup.size;
    return [...this.#buffered.keys()].find(({ group }) => (byGroup.get(group) as number) >= average) as Buffered;
  }
}
