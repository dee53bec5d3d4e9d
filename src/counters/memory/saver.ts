import type { Checkpoints } from '../../common/checkpoints.ts';
import type { Table } from '../counters.ts';
import { type Expiring, Journal } from './journal.ts';
import type { Pools } from './pools.ts';
import { restore, snapshotKey, snapshotOf } from './snapshot.ts';

type Tables = Readonly<Record<Table, Pools>>;

/** The journal is begun afresh once it has so many entries for each owner, and so many more. */
const ENTRIES_AN_OWNER = 4;
const SPARE_ENTRIES = 2000;
/** Meanwhile each save takes on half as many unchanged owners as changed ones, and at least so many. */
const LEAST_UNCHANGED = 2000;

/** Keeps the latest state of every owner's pools in a journal. */
export class Saver {
  readonly #journal: Journal;
  readonly #tables: Tables;
  readonly #now: () => number;
  /** While the journal is being begun afresh: the owners that are still to be saved, and what to call after them. */
  #afresh: { readonly left: Iterator<void>; readonly finish: () => void } | undefined;

  constructor(checkpoints: Checkpoints, tables: Tables, now: () => number) {
    this.#journal = new Journal(checkpoints, 'pools', now);
    this.#tables = tables;
    this.#now = now;
  }

  /** Fills the tables from the journal, and from then on notes what changes in them. */
  async resume(): Promise<void> {
    await this.#journal.resume((entry) => restore(this.#tables, entry));
    for (const pools of Object.values(this.#tables)) pools.unsaved = [];
  }

  /** Fills in one user alone, from a journal that another process may be writing. */
  async recall(user: string): Promise<void> {
    const entry = await this.#journal.find(snapshotKey('user', user));
    if (entry) restore(this.#tables, entry);
  }

  /** What it fails to save is left for the next call. Only one may be under way. */
  async save(): Promise<void> {
    const isLast = this.#takeOnUnchanged();
    let failed = true;
    try {
      for (const [table, pools] of Object.entries(this.#tables)) await this.#saveTable(table as Table, pools);
      failed = false;
    } finally {
      for (const pools of Object.values(this.#tables)) pools.savesFail = failed;
    }
    if (!isLast) return;
    this.#afresh?.finish();
    this.#afresh = undefined;
  }

  /** For a user whose pools have been deleted, once no save has them in hand. */
  async erase(user: string): Promise<void> {
    // They may have called again meanwhile.
    await this.#journal.erase(snapshotKey('user', user)).finally(() => this.#tables.user.touch(user));
  }

  close(): Promise<void> {
    return this.#journal.close();
  }

  async #saveTable(table: Table, pools: Pools): Promise<void> {
    const at = Math.floor(this.#now());
    const owners: string[] = [];
    function* snapshots(): Generator<Expiring> {
      for (const first of pools.takeUnsaved()) {
        owners.push(first.owner);
        yield snapshotOf(table, first, at);
      }
    }
    await this.#journal.append(snapshots()).catch((error) => {
      for (const owner of owners) pools.touch(owner);
      throw error;
    });
  }

  /** Returns whether it has come to the last of them. */
  #takeOnUnchanged(): boolean {
    const all = Object.values(this.#tables);
    const owners = all.reduce((sum, { size }) => sum + size, 0);
    if (this.#journal.weight > ENTRIES_AN_OWNER * owners + SPARE_ENTRIES) {
      this.#afresh ??= { left: touchEach(all), finish: this.#journal.beginAfresh() };
    }
    if (this.#afresh === undefined) return false;
    const changed = all.reduce((sum, { unsaved }) => sum + (unsaved?.length ?? 0), 0);
    for (let more = Math.max(LEAST_UNCHANGED, changed / 2); more > 0; more--) {
      if (this.#afresh.left.next().done) return true;
    }
    return false;
  }
}

function* touchEach(all: readonly Pools[]): Generator<void> {
  for (const pools of all) for (const owner of pools.owners()) yield pools.touch(owner);
}
