import type { AuditEntry } from '../../policy/adjustment.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Subject } from '../../policy/target.ts';
import {
  type AdjustmentStore,
  AUDIT_MS,
  type AuditQuery,
  afterErasure,
  ENTRIES_PER_TRAIL,
  type NewEntry,
  type Receipt,
  type StoredAdjustment,
  type StoredTopUp,
  trailOf,
} from './store.ts';

/** Past this, the oldest entries of the audit log are dropped early. */
const MAX_ENTRIES = 100_000;

/** The audit log and receipts of one process. The adjustments themselves are only in its `AdjustmentsInForce`. */
export class MemoryAdjustmentStore implements AdjustmentStore {
  /** These three have their oldest first. */
  readonly #entries = new Map<number, AuditEntry>();
  readonly #trails = new Map<string, number[]>();
  readonly #receipts = new Map<string, Receipt>();
  readonly #now: () => number;
  #lastNumber = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  async write(_key: string, _adjustment: StoredAdjustment | undefined, entry: NewEntry): Promise<void> {
    this.log(entry);
  }

  async writeOnce(key: string, _topUp: StoredTopUp, receipt: Receipt, entry: NewEntry): Promise<Receipt | undefined> {
    const earlier = this.#receipts.get(key);
    if (earlier) return earlier;
    this.#receipts.set(key, receipt);
    this.log(entry);
    return undefined;
  }

  async receipt(key: string): Promise<Receipt | undefined> {
    return this.#receipts.get(key);
  }

  async auditLog({ subject, before = Infinity, limit }: AuditQuery): Promise<AuditEntry[]> {
    this.#prune();
    const wanted = Object.entries(subject).filter(([, id]) => id !== undefined) as [keyof Subject, string][];
    const found = [...this.#entries.values()].filter(
      ({ number, target }) => number < before && wanted.every(([field, id]) => target[field] === id),
    );
    return structuredClone(found.slice(-limit).reverse());
  }

  log(entry: NewEntry): void {
    this.#add({ number: ++this.#lastNumber, ...entry });
    this.#prune();
  }

  erase(erasure: Erasure): void {
    const left = [...this.#entries.values()].flatMap((entry) => afterErasure(entry, erasure) ?? []);
    this.#entries.clear();
    this.#trails.clear();
    for (const entry of left) this.#add(entry);
  }

  #add(entry: AuditEntry): void {
    const key = JSON.stringify(trailOf(entry));
    const trail = this.#trails.get(key) ?? [];
    this.#entries.set(entry.number, entry);
    this.#trails.set(key, trail);
    if (trail.push(entry.number) > ENTRIES_PER_TRAIL) this.#dropOldestOf(key);
  }

  #prune(): void {
    const expiredAt = this.#now() - AUDIT_MS;
    for (const entry of this.#entries.values()) {
      if (entry.at > expiredAt && this.#entries.size <= MAX_ENTRIES) break;
      this.#dropOldestOf(JSON.stringify(trailOf(entry)));
    }
    for (const [key, { at }] of this.#receipts) {
      if (at > expiredAt) break;
      this.#receipts.delete(key);
    }
  }

  #dropOldestOf(key: string): void {
    const trail = this.#trails.get(key) as number[];
    this.#entries.delete(trail.shift() as number);
    if (trail.length === 0) this.#trails.delete(key);
  }
}
