import { type Checkpoint, type Checkpoints, nextVersion } from '../common/checkpoints.ts';
import { Mutex } from '../common/mutex.ts';
import { nextTurn, Timer } from '../common/time.ts';
import { OwnerState } from '../model/owner-state.ts';
import { loadSnapshot, parseSnapshot } from '../model/snapshot.ts';

const LEAST_WAIT_MS = 500;
const MAX_WAIT_MS = 5000;
/** A row takes 9 to 15 µs to save on SQLite, so 2,500 rows a second take about 3% of a core. */
const WAIT_MS_PER_ROW = 0.4;
/** Making and writing this many rows holds up calls for about 2 ms. */
const ROWS_PER_WRITE = 200;

/** Something that is saved as a checkpoint: an owner's state, or a used nonce. */
export interface Saveable {
  /** Only the saver sets this. */
  isUnsaved: boolean;
  /** Set if there is nothing to save any more. */
  readonly isDropped: boolean;
  /** Its present state, or nothing if that must not be saved now. `version` is higher than in any earlier save. */
  toCheckpoint(version: number): Checkpoint | undefined;
}

/**
 * Saves what has changed, twice a second. When more than 1,250 owners keep changing it waits longer, up to five seconds,
 * so that saving takes a small share of the CPU. What it fails to save is tried again.
 */
export class Saver {
  /** Why the latest save failed, if it did. */
  failure: Error | undefined;
  savedAt = Date.now();
  /** The highest version that has been given out, or read from the database. */
  version = 0;
  readonly #checkpoints: Checkpoints;
  readonly #store: string;
  readonly #onError: (error: Error) => void;
  readonly #rounds = new Mutex();
  readonly #writes = new Mutex();
  #unsaved: Saveable[] = [];
  /** What the round under way has taken from `#unsaved`. */
  #due: readonly Saveable[] = [];
  #waitMs = LEAST_WAIT_MS;
  readonly #timer = new Timer();
  /** Whether the round that the timer began is under way. */
  #isRunning = false;
  #isClosed = false;

  /** `onError` is told of each save that fails, while `failure` is still that of the save before. */
  constructor(checkpoints: Checkpoints, store: string, onError: (error: Error) => void) {
    this.#checkpoints = checkpoints;
    this.#store = store;
    this.#onError = onError;
  }

  get unsaved(): number {
    return this.#unsaved.length + this.#due.length;
  }

  add(item: Saveable): void {
    if (item.isUnsaved) return;
    item.isUnsaved = true;
    this.#unsaved.push(item);
    if (!this.#isRunning && !this.#timer.isSet) this.#saveLater();
  }

  /** Saves all that has changed so far. It never rejects: see `failure`. */
  flush(): Promise<void> {
    return this.#rounds.run(() => this.#saveAll());
  }

  /** Runs `erase` after the write under way, which may include the erased user's checkpoint. */
  betweenWrites(erase: () => Promise<void>): Promise<void> {
    return this.#writes.run(erase);
  }

  /** Saves all that has changed before it returns, where the database can. Nothing may be saved afterwards. */
  saveAtExit(): void {
    const checkpoints = this.#checkpointsOf([...new Set([...this.#due, ...this.#unsaved])]);
    if (checkpoints.length > 0) this.#checkpoints.saveAtExit?.(this.#store, checkpoints);
  }

  close(): Promise<void> {
    this.#isClosed = true;
    this.#timer.clear();
    return this.flush();
  }

  #saveLater(): void {
    if (this.#isClosed) return;
    this.#timer.set(this.#waitMs, async () => {
      this.#isRunning = true;
      await this.flush();
      this.#isRunning = false;
      if (this.#unsaved.length > 0) this.#saveLater();
    });
  }

  async #saveAll(): Promise<void> {
    const due = this.#unsaved;
    [this.#due, this.#unsaved] = [due, []];
    let saved = 0;
    try {
      for (; saved < due.length; saved += ROWS_PER_WRITE) {
        // SQLite may answer within the same turn of the event loop.
        if (saved > 0) await nextTurn();
        await this.#writes.run(() => this.#write(due.slice(saved, saved + ROWS_PER_WRITE)));
      }
      [this.failure, this.savedAt] = [undefined, Date.now()];
    } catch (error) {
      // Those that were dropped are left out, so that a long outage keeps no more than the tables do.
      this.#unsaved = [...new Set([...due.slice(saved), ...this.#unsaved])].filter(({ isDropped }) => !isDropped);
      for (const item of this.#unsaved) item.isUnsaved = true;
      this.#onError(error as Error);
      this.failure = error as Error;
    } finally {
      this.#due = [];
      this.#waitMs = Math.min(MAX_WAIT_MS, Math.max(LEAST_WAIT_MS, WAIT_MS_PER_ROW * saved));
    }
  }

  async #write(items: readonly Saveable[]): Promise<void> {
    for (const item of items) item.isUnsaved = false;
    const checkpoints = this.#checkpointsOf(items);
    if (checkpoints.length > 0) await this.#checkpoints.save(this.#store, checkpoints);
  }

  #checkpointsOf(items: readonly Saveable[]): Checkpoint[] {
    this.version = nextVersion(this.version, Date.now());
    // An owner may have several items, such as a nonce that was used again after its life. The last is the latest.
    const byOwner = new Map<string, Checkpoint>();
    for (const item of items) {
      const checkpoint = item.isDropped ? undefined : item.toCheckpoint(this.version);
      if (checkpoint) byOwner.set(`${checkpoint.table} ${checkpoint.owner}`, checkpoint);
    }
    return [...byOwner.values()];
  }
}

export function warnOfUnsaved(error: Error): void {
  process.emitWarning(`grantquota could not save its counters: ${error.message}`);
}

/** Loads a checkpoint into a new state. If it is damaged, the state stays empty, and the next save replaces it. */
export function stateIn(
  { table, owner, data }: Checkpoint,
  onDamage: (place: string) => void,
  state = new OwnerState(),
): OwnerState {
  try {
    loadSnapshot(state, parseSnapshot(data));
  } catch {
    onDamage(`the saved use of the ${table} ${JSON.stringify(owner)} in the settings database`);
  }
  return state;
}
