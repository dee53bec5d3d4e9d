/** A first-in, first-out queue. Unlike `Array.shift`, taking items costs the same at any length. */
export class Queue<Item> {
  #incoming: Item[] = [];
  /** Reversed: the next item to take is last. */
  #outgoing: Item[] = [];

  get size(): number {
    return this.#incoming.length + this.#outgoing.length;
  }

  add(item: Item): void {
    this.#incoming.push(item);
  }

  take(count: number): Item[] {
    const items = this.#outgoing.splice(-count).reverse();
    if (items.length === count || this.#incoming.length === 0) return items;
    [this.#outgoing, this.#incoming] = [this.#incoming.reverse(), []];
    return items.concat(this.take(count - items.length));
  }
}
