/** Values by name, where several spellings may be one name. */
export class NameTable<Value> {
  private readonly values = new Map<string, Value>();
  private readonly canonical: (name: string) => string;

  constructor(canonical: (name: string) => string) {
    this.canonical = canonical;
  }

  get(name: string | undefined): Value | undefined {
    return name === undefined ? undefined : this.values.get(this.canonical(name));
  }

  /** With no `value`, it removes the name. */
  set(name: string, value: Value | undefined): void {
    if (value === undefined) this.values.delete(this.canonical(name));
    else this.values.set(this.canonical(name), value);
  }
}
