import { SweptMap } from '../../common/swept-map.ts';
import { applySighting, type Sighting } from '../../model/contention.ts';
import { OwnerState } from '../../model/owner-state.ts';
import type { PoolOwner } from '../../model/shared-pool.ts';
import type { UserHandle } from '../counters.ts';

export class KeptState extends OwnerState implements PoolOwner, UserHandle {
  readonly owner: string;
  isDropped = false;
  isUnsaved = false;

  constructor(owner: string) {
    super();
    this.owner = owner;
  }

  view(): OwnerState {
    return this;
  }

  report(sighting: Sighting, now: number): void {
    applySighting(this, sighting, now);
  }
}

/** The states of one kind of owner. An owner is forgotten once all that it has held has expired. */
export class OwnerTable {
  /** If this is set, it collects the states that have been opened since they were saved. */
  unsaved: KeptState[] | undefined = undefined;
  private readonly states: SweptMap<KeptState>;

  constructor(now: () => number) {
    this.states = new SweptMap((state) => {
      if (state.expiresAt > now()) return false;
      state.isDropped = true;
      return true;
    });
  }

  get size(): number {
    return this.states.size;
  }

  *owners(): Generator<string> {
    for (const [owner] of this.states.entries()) yield owner;
  }

  /** For reading only. */
  find(owner: string): KeptState | undefined {
    return this.states.get(owner);
  }

  /** Opening a new owner's state may forget idle owners of this table. */
  open(owner: string): KeptState {
    return this.states.get(owner) ?? this.states.set(owner, new KeptState(owner));
  }

  /** For changing. `handle` is what `open` once gave for this owner, and saves the look-up. */
  edit(owner: string, handle?: UserHandle): KeptState {
    const state = handle === undefined || handle.isDropped ? this.open(owner) : (handle as KeptState);
    if (this.unsaved !== undefined) this.markUnsaved(state);
    return state;
  }

  /** Has an owner saved again, if it has a state. */
  touch(owner: string): void {
    const state = this.states.get(owner);
    if (state) this.markUnsaved(state);
  }

  /** Each state counts as saved from when it is given. Those that are not asked for stay unsaved. */
  *takeUnsaved(): Generator<KeptState> {
    const due = this.unsaved?.splice(0).filter(({ isDropped }) => !isDropped) ?? [];
    let taken = 0;
    try {
      for (const state of due) {
        taken++;
        if (state.isDropped) continue;
        state.isUnsaved = false;
        yield state;
      }
    } finally {
      this.unsaved &&= due.slice(taken).concat(this.unsaved);
    }
  }

  delete(owner: string): void {
    const state = this.states.get(owner);
    if (state) state.isDropped = true;
    this.states.delete(owner);
  }

  clear(): void {
    for (const [, state] of this.states.entries()) state.isDropped = true;
    this.states.clear();
  }

  private markUnsaved(state: KeptState): void {
    if (state.isUnsaved) return;
    state.isUnsaved = true;
    this.unsaved?.push(state);
  }
}
