const MOST_KEYS = 10_000;

interface Table<Value> {
  get(key: unknown): Value | undefined;
  set(key: unknown, value: Value): unknown;
}

/**
 * Makes each key's value once. A value is dropped with its key if that is an object, and otherwise after many other keys.
 * Asking for the same key twice running costs one comparison.
 */
export class Memo<Key, Value> {
  private byValue: Map<unknown, Value> | undefined = undefined;
  private byObject: WeakMap<object, Value> | undefined = undefined;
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
    const known = this.tableFor(key);
    this.lastKey = key;
    this.last = known.get(key);
    if (this.last !== undefined) return;
    if (known === this.byValue && this.byValue.size >= MOST_KEYS) this.byValue.clear();
    this.last = this.make(key);
    known.set(key, this.last);
  }

  private tableFor(key: Key): Table<Value> {
    if (typeof key === 'object') this.byObject ??= new WeakMap();
    else this.byValue ??= new Map();
    return (typeof key === 'object' ? this.byObject : this.byValue) as Table<Value>;
  }
}
