import type { Checkpoint } from '../../common/checkpoints.ts';
import { applySighting, type Sighting } from '../../model/contention.ts';
import { OwnerState } from '../../model/owner-state.ts';
import type { PoolOwner } from '../../model/shared-pool.ts';
import { takeSnapshot } from '../../model/snapshot.ts';
import type { Table, UserHandle } from '../counters.ts';
import { OwnerTable } from '../owner-table.ts';
import type { Saveable, Saver } from '../saver.ts';

/** An owner's counters in memory. */
class KeptState extends OwnerState implements PoolOwner, UserHandle, Saveable {
  readonly table: Table;
  readonly owner: string;
  isDropped = false;
  isUnsaved = false;

  constructor(table: Table, owner: string) {
    super();
    this.table = table;
    this.owner = owner;
  }

  view(): OwnerState {
    return this;
  }

  report(sighting: Sighting, now: number): void {
    applySighting(this, sighting, now);
  }

  toCheckpoint(version: number): Checkpoint {
    const { table, owner, expiresAt } = this;
    return { table, owner, version, data: JSON.stringify(takeSnapshot(this)), expiresAt };
  }
}

/** The states of one kind of owner. An owner is forgotten once all that it has held has expired. */
export class StateTable extends OwnerTable<KeptState> {
  /** If this is set, it is told of each state that is edited. */
  saver: Saver | undefined = undefined;

  constructor(table: Table, now: () => number) {
    super(
      (owner) => new KeptState(table, owner),
      (state) => state.expiresAt <= now(),
    );
  }

  /** Opens a state in order to change it. `handle` is what `open` once gave for this owner, and saves the look-up. */
  edit(owner: string, handle?: UserHandle): KeptState {
    const state = handle === undefined || handle.isDropped ? this.open(owner) : (handle as KeptState);
    if (!state.isUnsaved) this.saver?.add(state);
    return state;
  }
}
