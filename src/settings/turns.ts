/** Runs work one piece at a time, in the order given. A piece that fails does not stop the next. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve();

  take<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#last.then(work);
    this.#last = result.catch(() => {});
    return result;
  }

  /** Resolves once all the work given so far is over. */
  async over(): Promise<void> {
    await this.#last;
  }
}
