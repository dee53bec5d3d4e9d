import { MARK_MS, type Mark, type Request, readWritten, type Written } from './protocol.ts';

/**
 * Hands out marks. A process has one hash in each slot, with a field (a lane) for each of its batches that is under way
 * or in doubt there. A lane is used again once its batch is accounted for, so the hash stays small.
 */
export class Marks {
  readonly #lanes = new Map<number, { count: number; readonly free: number[] }>();
  #serial = 0;

  take(slot: number, key: string): Mark {
    const lanes = this.#lanes.get(slot) ?? { count: 0, free: [] };
    this.#lanes.set(slot, lanes);
    return { slot, key, lane: lanes.free.pop() ?? lanes.count++, serial: ++this.#serial };
  }

  free({ slot, lane }: Mark): void {
    const lanes = this.#lanes.get(slot);
    if (lanes && lanes.free.push(lane) === lanes.count) this.#lanes.delete(slot);
  }
}

interface Doubt {
  readonly mark: Mark;
  readonly since: number;
  readonly resolvers: readonly ((written: Written | undefined) => void)[];
}

/** Marked batches that were sent but never answered. */
export class Doubts {
  readonly #open = new Set<Doubt>();
  readonly #marks: Marks;
  readonly #clock: () => number;

  constructor(marks: Marks, clock: () => number) {
    this.#marks = marks;
    this.#clock = clock;
  }

  add(mark: Mark, requests: readonly Request[]): void {
    const resolvers: Doubt['resolvers'][number][] = [];
    for (const request of requests) request.written = new Promise((resolve) => resolvers.push(resolve));
    this.#open.add({ mark, since: this.#clock(), resolvers });
  }

  /** Asks what each batch wrote. The question also bars a batch that is still on its way, so the answer stays true. */
  async settle(ask: (request: Request) => Promise<unknown>): Promise<void> {
    const settling = [...this.#open].map(async (doubt) => {
      const { mark, since, resolvers } = doubt;
      const reply = await ask({
        op: 'ran',
        key: mark.key,
        holder: undefined,
        args: [mark.lane, mark.serial],
        claims: [],
      });
      if (!this.#open.delete(doubt)) return;
      this.#marks.free(mark);
      // Redis may have forgotten by now, and then neither a second charge nor a refund is safe.
      if (this.#clock() - since >= MARK_MS) return;
      const written = readWritten(reply as Buffer);
      for (const [index, resolve] of resolvers.entries()) resolve(written.get(index));
    });
    await Promise.all(settling);
  }
}
