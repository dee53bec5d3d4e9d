/** An item's place in a bag. */
export interface Place<Item> {
  readonly item: Item;
  index: number;
}

/**
 * Items in no order, for things that come and go with every call. A `Set` would do, but it replaces its table as items
 * come and go, and the old tables keep dead items alive through collections of the young generation. Under load that cost
 * a fifth of the processor's time.
 */
export class Bag<Item> {
  private readonly places: Place<Item>[] = [];

  get size(): number {
    return this.places.length;
  }

  /** A copy, so that items may come and go while it is read. */
  get items(): Item[] {
    return this.places.map(({ item }) => item);
  }

  add(item: Item): Place<Item> {
    const place = { item, index: this.places.length };
    this.places.push(place);
    return place;
  }

  /** Returns whether the item was still there. */
  delete(place: Place<Item>): boolean {
    if (place.index < 0) return false;
    const last = this.places.pop() as Place<Item>;
    if (last !== place) {
      this.places[place.index] = last;
      last.index = place.index;
    }
    place.index = -1;
    return true;
  }
}
