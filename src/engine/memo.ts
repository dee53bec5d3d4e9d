const MOST_KEYS = 10_000;

/** Makes each key's value once, or again after many other keys. Asking for the same key twice running costs one comparison. */
export class Memo<Key, Value> {
  private readonly known = new Map<Key, Value>();
  private readonly make: (key: Key) => Value;
  private lastKey: Key | null = null;
  private last: Value | undefined;

  constructor(make: (key: Key) => Value) {
    this.make = make;
  }

  get(key: Key): Value {
    if (key !== this.lastKey) this.load(key);
    return this.last as Value;
  }

  private load(key: Key): void {
    this.lastKey = key;
    this.last = this.known.get(key);
    if (this.last !== undefined) return;
    if (this.known.size >= MOST_KEYS) this.known.clear();
    this.last = this.make(key);
    this.known.set(key, this.last);
  }
}
