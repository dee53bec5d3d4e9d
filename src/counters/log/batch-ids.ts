import { randomBytes } from 'node:crypto';
import { getOrInsert } from '../../common/get-or-insert.ts';
import { type Batch, ID_LENGTH } from './log-store.ts';

const NAME_LENGTH = 8;
/** Half of the serials that fit in an id. The other half is for batches that are sent again. */
const SERIALS = 36 ** (ID_LENGTH - NAME_LENGTH) / 2;
/** Reply keys in so few hash slots are not worth a trip to delete. Without a Cluster there is only one. */
const FEW_HASH_SLOTS = 16;

/**
 * Names a process's batches. An id is a random name and a serial in base 36. A batch that writes also gets a reply key,
 * under which the store keeps its reply in case that is lost on the way.
 */
export class BatchIds {
  readonly name = randomBytes((NAME_LENGTH * 3) / 4).toString('base64url');
  #serial: number;
  #keys = 0;
  /** By hash slot: the reply keys whose replies have arrived. They are used again, or else deleted. */
  #free = new Map<number, string[]>();
  /** The keys that were free already at the last `takeIdleKeys`. */
  #idle = new Map<number, string[]>();

  constructor(serial = 0) {
    this.#serial = serial;
  }

  /** This object, or a new one once the serials are used up, as after 45 days at 10,000 batches a second. */
  orSuccessor(): BatchIds {
    return this.#serial < SERIALS ? this : new BatchIds();
  }

  next(): string {
    return this.name + (++this.#serial).toString(36).padStart(ID_LENGTH - NAME_LENGTH, '0');
  }

  takeReplyKey(hashSlot: number): string {
    return this.#free.get(hashSlot)?.pop() ?? this.#idle.get(hashSlot)?.pop() ?? `${this.name}:${this.#keys++}`;
  }

  freeReplyKey({ hashSlot, replyKey }: Batch): void {
    if (replyKey !== '') getOrInsert(this.#free, hashSlot, () => []).push(replyKey);
  }

  /** By hash slot, the keys that no batch has used since the call before. They are never given out again. */
  takeIdleKeys(): [hashSlot: number, replyKeys: string[]][] {
    if (this.#free.size + this.#idle.size <= FEW_HASH_SLOTS) return [];
    const idle = [...this.#idle].filter(([, keys]) => keys.length > 0);
    [this.#idle, this.#free] = [this.#free, new Map()];
    return idle;
  }
}
