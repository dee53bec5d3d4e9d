import { type Batch, ID_LENGTH } from './log-store.ts';

/** Names a process's batches, and their idempotency records. */
export class BatchIds {
  readonly process: string;
  #serial = 0;
  /** By slot. A lane is used again once its batch is accounted for, so a process has only a few in each slot. */
  readonly #lanes = new Map<number, { count: number; readonly free: string[] }>();

  constructor(process: string) {
    this.process = process;
  }

  next(): string {
    return this.process + (++this.#serial).toString(36).padStart(ID_LENGTH - this.process.length, '0');
  }

  takeLane(slot: number): string {
    const lanes = this.#lanes.get(slot) ?? { count: 0, free: [] };
    this.#lanes.set(slot, lanes);
    return lanes.free.pop() ?? `${this.process}:${lanes.count++}`;
  }

  freeLane({ slot, lane }: Batch): void {
    const lanes = lane === '' ? undefined : this.#lanes.get(slot);
    if (lanes && lanes.free.push(lane) === lanes.count) this.#lanes.delete(slot);
  }
}
