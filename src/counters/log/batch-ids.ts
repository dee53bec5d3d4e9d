import { randomBytes } from 'node:crypto';
import { type Batch, ID_LENGTH } from './log-store.ts';

const NAME_LENGTH = 8;
/** Half of the serials that fit in an id. The other half is for batches that are sent again. */
const SERIALS = 36 ** (ID_LENGTH - NAME_LENGTH) / 2;

/**
 * Names a process's batches. An id is a random name and a serial in base 36. A batch that writes also gets a lane: the name
 * of the idempotency record in which the store keeps its reply.
 */
export class BatchIds {
  readonly name = randomBytes((NAME_LENGTH * 3) / 4).toString('base64url');
  #serial: number;
  /** By slot. A lane is used again once its batch is accounted for, so a process has only a few in each slot. */
  readonly #lanes = new Map<number, { count: number; readonly free: string[] }>();

  constructor(serial = 0) {
    this.#serial = serial;
  }

  /** What names a new batch: this, or a successor once the serials are used up, as after 45 days at 10,000 a second. */
  orSuccessor(): BatchIds {
    return this.#serial < SERIALS ? this : new BatchIds();
  }

  next(): string {
    return this.name + (++this.#serial).toString(36).padStart(ID_LENGTH - NAME_LENGTH, '0');
  }

  takeLane(slot: number): string {
    const lanes = this.#lanes.get(slot) ?? { count: 0, free: [] };
    this.#lanes.set(slot, lanes);
    return lanes.free.pop() ?? `${this.name}:${lanes.count++}`;
  }

  freeLane({ slot, lane }: Batch): void {
    const lanes = lane === '' ? undefined : this.#lanes.get(slot);
    if (lanes && lanes.free.push(lane) === lanes.count) this.#lanes.delete(slot);
  }
}
