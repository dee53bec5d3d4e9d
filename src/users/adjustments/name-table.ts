/**
 * Values by name, where several spellings may be one name. Every call looks itself up in these, so an empty table does
 * no work, and asking for the same name twice running costs one comparison.
 */
export class NameTable<Value> {
  private readonly values = new Map<string, Value>();
  private readonly canonical: (name: string) => string;
  private lastName: string | undefined = undefined;
  private last: Value | undefined = undefined;

  constructor(canonical: (name: string) => string) {
    this.canonical = canonical;
  }

  get(name: string | undefined): Value | undefined {
    if (name === undefined || this.values.size === 0) return undefined;
    if (name !== this.lastName) {
      this.lastName = name;
      this.last = this.values.get(this.canonical(name));
    }
    return this.last;
  }

  /** With no `value`, it removes the name. */
  set(name: string, value: Value | undefined): void {
    if (value === undefined) this.values.delete(this.canonical(name));
    else this.values.set(this.canonical(name), value);
    this.lastName = undefined;
    this.last = undefined;
  }
}
