/** First in, first out, and no slower for being long. */
export class Queue<Item> {
  #coming: Item[] = [];
  /** With the first at its end. */
  #going: Item[] = [];

  get size(): number {
    return this.#coming.length + this.#going.length;
  }

  add(item: Item): void {
    this.#coming.push(item);
  }

  take(most: number): Item[] {
    const items = this.#going.splice(-most).reverse();
    if (items.length === most || this.#coming.length === 0) return items;
    [this.#going, this.#coming] = [this.#coming.reverse(), []];
    return items.concat(this.take(most - items.length));
  }
}
