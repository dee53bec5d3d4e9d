/** One query can be answered while the next is on its way. More would only queue in the database. */
const MAX_IN_FLIGHT = 2;

interface Request<Key, Value> {
  readonly key: Key;
  resolve(value: Value): void;
  reject(error: unknown): void;
}

/**
 * Reads values by key, in batches. Few queries are in flight, and the keys that are asked for meanwhile go together in
 * the next. So a distant database gets larger queries, and not more of them.
 */
export class BatchReader<Key, Value> {
  readonly #query: (keys: Key[]) => Promise<readonly Value[]>;
  readonly #batchSize: number;
  /** Oldest first. Only the last has room for more. */
  readonly #batches: Request<Key, Value>[][] = [];
  #inFlight = 0;

  /** `query` gives one value for each key, in order. */
  constructor(query: (keys: Key[]) => Promise<readonly Value[]>, batchSize: number) {
    this.#query = query;
    this.#batchSize = batchSize;
  }

  /** The query for `key` begins after this call, so it sees all that was committed before. */
  read(key: Key): Promise<Value> {
    return new Promise((resolve, reject) => {
      const last = this.#batches.at(-1);
      if (last !== undefined && last.length < this.#batchSize) last.push({ key, resolve, reject });
      else {
        this.#batches.push([{ key, resolve, reject }]);
        queueMicrotask(() => this.#send());
      }
    });
  }

  async #send(): Promise<void> {
    if (this.#inFlight === MAX_IN_FLIGHT) return;
    this.#inFlight++;
    for (let batch = this.#batches.shift(); batch !== undefined; batch = this.#batches.shift()) {
      try {
        const values = await this.#query(batch.map(({ key }) => key));
        for (const [i, { resolve }] of batch.entries()) resolve(values[i] as Value);
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    }
    this.#inFlight--;
  }
}
