import { getOrInsert } from '../../common/get-or-insert.ts';
import { HOUR_MS } from '../../model/period.ts';
import type { AuditEntry, Block } from '../../policy/adjustment.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Subject } from '../../policy/target.ts';
import {
  type AdjustmentStore,
  AUDIT_MS,
  type AuditQuery,
  afterErasure,
  ENTRIES_PER_TRAIL,
  type MayReplace,
  type NewEntry,
  type Receipt,
  type StoredAdjustment,
  type StoredTopUp,
  trailOf,
} from './store.ts';

/** Past this, the oldest entries of the audit log are dropped early. */
const MAX_ENTRIES = 100_000;

/** One process's audit log, receipts, blocks and cancellations. `AdjustmentsInForce` has its other adjustments. */
export class MemoryAdjustmentStore implements AdjustmentStore {
  /** Entries, each trail's numbers, and receipts are all kept oldest first. */
  readonly #entries = new Map<number, AuditEntry>();
  readonly #trails = new Map<string, number[]>();
  readonly #receipts = new Map<string, Receipt>();
  /** For `mayReplace`, since `AdjustmentsInForce` learns of a write only afterwards. */
  readonly #guarded = new Map<string, Block | StoredTopUp>();
  readonly #now: () => number;
  /** No entry has a lower number. */
  #firstNumber = 1;
  #lastNumber = 0;
  #receiptsPrunedTo = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  async write(
    key: string,
    adjustment: StoredAdjustment | undefined,
    entry: NewEntry,
    mayReplace?: MayReplace,
  ): Promise<boolean> {
    const stored = this.#guarded.get(key);
    if (stored && mayReplace && !mayReplace(stored)) return false;
    this.#guard(key, adjustment);
    this.log(entry);
    return true;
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
    for (const [key, stored] of this.#guarded) this.#guard(key, afterErasure(stored, erasure));
  }

  #guard(key: string, adjustment: StoredAdjustment | undefined): void {
    if (adjustment && adjustment.kind !== 'override') this.#guarded.set(key, adjustment);
    else this.#guarded.delete(key);
  }

  #add(entry: AuditEntry): void {
    const key = JSON.stringify(trailOf(entry));
    const trail = getOrInsert(this.#trails, key, () => []);
    this.#entries.set(entry.number, entry);
    if (trail.push(entry.number) > ENTRIES_PER_TRAIL) this.#dropOldestOf(key);
  }

  /** It goes by number, since walking a Map from its start steps over every deleted item, in quadratic time. */
  #prune(): void {
    const expiredAt = this.#now() - AUDIT_MS;
    for (; this.#firstNumber <= this.#lastNumber; this.#firstNumber++) {
      const entry = this.#entries.get(this.#firstNumber);
      if (entry === undefined) continue;
      if (entry.at > expiredAt && this.#entries.size <= MAX_ENTRIES) break;
      this.#dropOldestOf(JSON.stringify(trailOf(entry)));
    }
    if (Math.abs(expiredAt - this.#receiptsPrunedTo) < HOUR_MS) return;
    this.#receiptsPrunedTo = expiredAt;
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
