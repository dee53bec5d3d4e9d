import type { Checkpoints } from '../../common/checkpoints.ts';
import { coversKey, type Erasure } from '../../policy/erasure.ts';
import type { StateOwner, Table } from '../counters.ts';
import { type Entry, type Expiring, Journal } from './journal.ts';
import { entryKey, entryOf, restore } from './journal-entries.ts';
import type { Tables } from './memory-counters.ts';
import type { KeptState, OwnerTable } from './owner-table.ts';

/** The journal is rewritten once it has so many entries for each owner, and so many more. */
const ENTRIES_AN_OWNER = 4;
const SPARE_ENTRIES = 2000;
/** During a rewrite, each save also writes half as many unchanged owners as changed ones, and at least so many. */
const LEAST_UNCHANGED = 2000;

/** Keeps the latest state of every owner in a journal. */
export class Saver {
  readonly #journal: Journal;
  readonly #tables: Tables;
  /** During a rewrite: the owners that are still to be written, and what drops the old pages after that. */
  #rewrite: { readonly left: Iterator<void>; readonly finish: () => void } | undefined;
  /** The states that the save under way has taken from their table. */
  #underWay: { readonly table: OwnerTable; readonly states: readonly KeptState[] } | undefined;

  constructor(checkpoints: Checkpoints, tables: Tables, now: () => number) {
    this.#journal = new Journal(checkpoints, 'pools', now);
    this.#tables = tables;
  }

  /** How many owners have changed since they were last saved. */
  get unsaved(): number {
    return Object.values(this.#tables).reduce((sum, { unsaved }) => sum + (unsaved?.length ?? 0), 0);
  }

  /** Fills the tables from the journal, and from then on notes what changes in them. */
  async resume(): Promise<void> {
    await this.#journal.resume((entry) => restore(this.#tables, entry));
    for (const table of Object.values(this.#tables)) table.unsaved = [];
  }

  /** Fills in these owners alone, from a journal that another process may be writing. */
  async recall(owners: readonly StateOwner[]): Promise<void> {
    const keys = owners.map(({ table, owner }) => entryKey(table, owner));
    for (const entry of await this.#journal.find(keys)) restore(this.#tables, entry);
  }

  /** What it fails to save is left for the next call. Only one call may be under way. */
  async save(): Promise<void> {
    const endsRewrite = this.#advanceRewrite();
    for (const [name, table] of Object.entries(this.#tables)) await this.#saveTable(name as Table, table);
    if (!endsRewrite) return;
    this.#rewrite?.finish();
    this.#rewrite = undefined;
  }

  /** Saves all that has changed before it returns, where the database can. Nothing may be saved afterwards. */
  saveAtExit(): void {
    const entries = Object.entries(this.#tables).flatMap(([name, table]) => {
      const taken = this.#underWay?.table === table ? this.#underWay.states : [];
      return [...new Set([...taken, ...(table.unsaved ?? [])])]
        .filter(({ isDropped }) => !isDropped)
        .map((state) => entryOf(name as Table, state));
    });
    this.#journal.appendAtExit(entries);
  }

  /** For users whose states have been deleted. No save may be under way that began before the deletion. */
  async erase(erasure: Erasure): Promise<void> {
    const users = this.#tables.user;
    await this.#journal.erase(entriesUnder(erasure)).finally(() => {
      // They may have called again meanwhile, and that use must be saved anew.
      for (const key of users.owners()) if (coversKey(erasure, key)) users.touch(key);
    });
  }

  /** Gives a function that says whether another process has erased all that is saved of these users by now. */
  watchErasure(erasure: Erasure): Promise<() => Promise<boolean>> {
    return this.#journal.watchErasure(entriesUnder(erasure));
  }

  close(): Promise<void> {
    return this.#journal.close();
  }

  async #saveTable(name: Table, table: OwnerTable): Promise<void> {
    const owners: string[] = [];
    function* entries(): Generator<Expiring> {
      for (const state of table.takeUnsaved()) {
        owners.push(state.owner);
        yield entryOf(name, state);
      }
    }
    this.#underWay = { table, states: [...(table.unsaved ?? [])] };
    try {
      await this.#journal.append(entries());
    } catch (error) {
      for (const owner of owners) table.touch(owner);
      throw error;
    } finally {
      this.#underWay = undefined;
    }
  }

  /** Marks the next unchanged owners as unsaved, if a rewrite is due. Returns whether it has come to the last of them. */
  #advanceRewrite(): boolean {
    const tables = Object.values(this.#tables);
    const owners = tables.reduce((sum, { size }) => sum + size, 0);
    if (this.#journal.weight > ENTRIES_AN_OWNER * owners + SPARE_ENTRIES) {
      this.#rewrite ??= { left: touchEach(tables), finish: this.#journal.beginRewrite() };
    }
    if (this.#rewrite === undefined) return false;
    for (let more = Math.max(LEAST_UNCHANGED, this.unsaved / 2); more > 0; more--) {
      if (this.#rewrite.left.next().done) return true;
    }
    return false;
  }
}

function entriesUnder(erasure: Erasure): (entry: Entry) => boolean {
  const start = entryKey('user', '');
  return ([key]) => key.startsWith(start) && coversKey(erasure, key.slice(start.length));
}

function* touchEach(tables: readonly OwnerTable[]): Generator<void> {
  for (const table of tables) for (const owner of table.owners()) yield table.touch(owner);
}
