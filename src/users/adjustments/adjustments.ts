import { QuotaError } from '../../common/errors.ts';
import { Mutex } from '../../common/mutex.ts';
import { FOREVER } from '../../model/credit.ts';
import type { AuditEntry, Block, Made, Override, TopUp } from '../../policy/adjustment.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { BlockTarget } from '../../policy/target.ts';
import {
  type AdjustmentStore,
  type AuditQuery,
  endOf,
  type MayReplace,
  type NewEntry,
  type Receipt,
  type StoredAdjustment,
  type StoredTopUp,
} from '../../settings/adjustments/store.ts';
import { READ_MS, WRITE_MS, within } from '../../settings/deadline.ts';
import { digestOf } from '../../settings/digest.ts';
import { AdjustmentsInForce, namesOf } from './in-force.ts';

/** When a top-up was first made under an id, and when it ends. */
export type FirstTopUp = Pick<TopUp, 'at' | 'until'>;

type TopUpContent = Pick<TopUp, 'id' | 'target' | 'amounts'>;

/**
 * Overrides, top-ups and blocks. A change is stored with its entry in the audit log, and then applies here at once.
 * While the store fails, those that were last read apply.
 */
export class Adjustments {
  readonly inForce: AdjustmentsInForce;
  readonly #store: AdjustmentStore;
  readonly #refreshing = new Mutex();
  /** The keys that must be read again, since other processes may have changed them. */
  #stale: Set<string> | 'all' = 'all';
  /** The keys that this process has written since the present read began. What that read has of them may be older. */
  #written: Set<string> | undefined;

  constructor(store: AdjustmentStore, now: () => number) {
    this.inForce = new AdjustmentsInForce(now);
    this.#store = store;
  }

  put(adjustment: Override | Block, mayReplace?: MayReplace): Promise<boolean> {
    const { kind, ...rest } = adjustment;
    return this.#write(keyOf(kind, adjustment.target), adjustment, { action: kind, ...rest }, mayReplace);
  }

  remove(kind: 'override' | 'block', target: BlockTarget, made: Made, mayReplace?: MayReplace): Promise<boolean> {
    const action = kind === 'block' ? 'unblock' : 'clearOverride';
    return this.#write(keyOf(kind, target), undefined, { action, target, ...made }, mayReplace);
  }

  /** The top-up that was made under this id, if any. Rejects if that was for something else. */
  async findTopUp(content: TopUpContent): Promise<FirstTopUp | undefined> {
    const key = digestOf('top-up', content.id);
    // Credit can last longer than its receipt.
    const lasting = this.inForce.get(key) as StoredTopUp | undefined;
    const receipt = lasting ? receiptOf(lasting) : await within(READ_MS, 'read', this.#store.receipt(key));
    return receipt && checked(receipt, content);
  }

  /** Adds a top-up, unless its id has been used. Then it is like `findTopUp`. */
  async addTopUp(topUp: StoredTopUp): Promise<FirstTopUp | undefined> {
    const { id, target, amounts, at, by, until } = topUp;
    const key = digestOf('top-up', id);
    const entry = { action: 'topUp', target, id, amounts, at, by, ...(until && { until }) } as const;
    const writing = this.#store.writeOnce(key, topUp, receiptOf(topUp), entry);
    const earlier = await within(WRITE_MS, 'saved', writing);
    if (earlier) return checked(earlier, topUp);
    this.#onWritten(key, topUp);
    return undefined;
  }

  /** As it is stored now. */
  async readTopUp(id: string): Promise<StoredTopUp | undefined> {
    const key = digestOf('top-up', id);
    this.markStale([key]);
    await this.refresh();
    return this.inForce.get(key) as StoredTopUp | undefined;
  }

  /** `takenBack` is the total of all its cancellations. False if there has been another meanwhile. */
  cancelTopUp(topUp: StoredTopUp, takenBack: Amounts, made: Made): Promise<boolean> {
    const { id, target } = topUp;
    const entry = { action: 'cancelTopUp', target, id, amounts: takenBack, ...made } as const;
    const isAsRead: MayReplace = (stored) => JSON.stringify(stored.takenBack) === JSON.stringify(topUp.takenBack);
    return this.#write(digestOf('top-up', id), { ...topUp, takenBack }, entry, isAsRead);
  }

  auditLog(query: AuditQuery): Promise<AuditEntry[]> {
    return within(READ_MS, 'read', this.#store.auditLog(query));
  }

  markStale(keys: Iterable<string> | 'all'): void {
    if (keys === 'all') this.#stale = 'all';
    else if (this.#stale !== 'all') for (const key of keys) this.#stale.add(key);
  }

  /** Reads what is stale, which at first is everything. */
  refresh(): Promise<void> {
    return this.#refreshing.run(async () => {
      const stale = this.#stale === 'all' ? 'all' : [...this.#stale];
      if (stale.length === 0 || this.#store.read === undefined) return;
      const written = new Set<string>();
      [this.#stale, this.#written] = [new Set(), written];
      try {
        const found = await this.#store.read(stale);
        for (const key of stale === 'all' ? new Set([...this.inForce.keys(), ...found.keys()]) : stale) {
          if (!written.has(key)) this.inForce.set(key, found.get(key));
        }
      } catch (error) {
        this.markStale(stale);
        throw error;
      } finally {
        this.#written = undefined;
      }
    });
  }

  /** Another process may have written the same key just afterwards, so it is read again. */
  #onWritten(key: string, adjustment: StoredAdjustment | undefined): void {
    this.inForce.set(key, adjustment);
    this.#written?.add(key);
    this.markStale([key]);
  }

  async #write(
    key: string,
    adjustment: StoredAdjustment | undefined,
    entry: NewEntry,
    mayReplace: MayReplace | undefined,
  ): Promise<boolean> {
    const isWritten = await within(WRITE_MS, 'saved', this.#store.write(key, adjustment, entry, mayReplace));
    if (isWritten) this.#onWritten(key, adjustment);
    return isWritten;
  }
}

function keyOf(kind: 'override' | 'block', target: BlockTarget): string {
  return digestOf(kind, namesOf(target));
}

function contentDigestOf({ id, target, amounts }: TopUpContent): string {
  return digestOf(id, namesOf(target), Object.entries(amounts).sort());
}

function receiptOf(topUp: StoredTopUp): Receipt {
  return { digest: contentDigestOf(topUp), at: topUp.at, until: endOf(topUp) };
}

function checked({ digest, at, until }: Receipt, content: TopUpContent): FirstTopUp {
  if (digest === contentDigestOf(content)) return until === FOREVER ? { at } : { at, until };
  throw new QuotaError(
    'top-up-conflict',
    `the id ${JSON.stringify(content.id)} has been used for a top-up of another target or amount; give this one its own id`,
  );
}
