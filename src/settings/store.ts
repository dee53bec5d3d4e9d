// All that memory and SQL are asked to do for settings. A store keeps rows, and knows no rule.

import type { Erasure } from '../policy/erasure.ts';
import type { AdjustmentStore, NewEntry } from './adjustments/store.ts';
import type { DemandStore, Peak } from './demand/store.ts';
import type { EventStore, Retries, StoredEvent } from './events/store.ts';
import type { KeyStore } from './keys/store.ts';
import type { UseRow, UseStore } from './reports/store.ts';
import { erasedIds } from './reports/use.ts';
import type { Account, DefaultRow, GrantRow, PlanRow, RowQuery, UserRows } from './rows.ts';
import type { SignOutStore } from './sign-outs/store.ts';

/** What calls have changed since the last write. It is stored in one transaction. */
export interface Batch {
  /** Rises with each of a process's batches, so that a batch which is sent again is stored once. */
  readonly serial: number;
  /** With this batch, all that the process counted before this time is stored. Absent if it has nothing more. */
  unwrittenSince?: number | undefined;
  /** Grants that have called. A row that is stored already takes only the latest call, if that is later than its own. */
  calls: GrantRow[];
  /** Grants that this process has admitted as new. Other processes may have done so too. */
  newGrants: GrantRow[];
  /** Each replaces its account's row, if it is the later one. */
  plans: PlanRow[];
  use: UseRow[];
  peaks: Peak[];
  events: StoredEvent[];
  retries: Retries[];
}

/**
 * Gives the rows to store for one user's new grants, in view of that user's stored rows. A grant that it corrects comes
 * back as a new object. `news` must then name the user, so that processes read the user again.
 */
export type AdmitGrants = (grants: readonly GrantRow[], stored: UserRows) => GrantRow[];

/** The batch without what it has of erased users. Their use stays, under no name. */
export function batchWithout(batch: Batch, isErased: Erasure): Batch {
  const isKept = ({ account }: { readonly account: Account | undefined }): boolean => !(account && isErased(account));
  return {
    ...batch,
    calls: batch.calls.filter((row) => !isErased(row)),
    newGrants: batch.newGrants.filter((row) => !isErased(row)),
    plans: batch.plans.filter((row) => !isErased(row)),
    use: batch.use.map((row) => {
      const { user, tenant } = row.ids;
      return user !== undefined && isErased({ user, tenant }) ? { ...row, ids: erasedIds(row.ids) } : row;
    }),
    peaks: batch.peaks.filter(isKept),
    events: batch.events.filter(isKept),
    retries: batch.retries.filter((retries) => !isErased(retries)),
  };
}

/** Another process's erasure, which names nobody. */
export interface ErasureNotice {
  readonly covers: Erasure;
  /** True for its user, in whichever tenant it was, and for few others. */
  mayBeOf(user: string): boolean;
}

/** What has happened since a process last asked. */
export interface News {
  /** The users whose choices have changed, or `'all'` if the log of changes no longer covers the time. */
  readonly changed: readonly RowQuery[] | 'all';
  readonly erasures: readonly ErasureNotice[];
  /** The keys of the adjustments that have changed. If `changed` is `'all'`, any may have. */
  readonly adjusted: readonly string[];
  /** The ids of the agents' keys that have been deleted. If `changed` is `'all'`, any may have been. */
  readonly deletedKeys: readonly string[];
}

export interface SettingsStore {
  /** Whether its rows outlast the process. */
  readonly durable: boolean;
  /** About the most rows in a batch. */
  readonly batchSize: number;
  readonly adjustments: AdjustmentStore;
  readonly use: UseStore;
  readonly demand: DemandStore;
  readonly events: EventStore;
  readonly signOuts: SignOutStore;
  readonly keys: KeyStore;
  /** The rows for each query, in order. */
  read(queries: readonly RowQuery[]): Promise<UserRows[]>;
  /** The user's rows in `Batch.plans`, and those of their grants, in every tenant. Expired ones may be among them. */
  plansOf(user: string): Promise<PlanRow[]>;
  /**
   * Reads a user's rows and stores the one that `decide` gives, with no other change to that user in between. `entry`
   * goes in the audit log. Resolves to the rows as they are then, or to nothing if `decide` gives no row.
   */
  change(
    query: RowQuery,
    decide: (rows: UserRows) => GrantRow | DefaultRow | undefined,
    entry: NewEntry | undefined,
  ): Promise<UserRows | undefined>;
  /**
   * Stores all of a batch or none. It applies `batchWithout` for an erasure that `news` has yet to give. Resolves to the
   * events that were no duplicates.
   */
  write(batch: Batch, admit: AdmitGrants): Promise<readonly StoredEvent[]>;
  /** Only a store that other processes write to has this. */
  news?(): Promise<News>;
  /** Erases an account, or with no tenant all the user's accounts. A block stays, and use stays under no name. */
  forget(account: Account): Promise<void>;
  /** Removes what erased data has left behind in files. */
  purge?(): Promise<void>;
  close(): Promise<void>;
}
