import { randomUUID } from 'node:crypto';
import { nextVersion } from '../../common/checkpoints.ts';
import { OwnerState } from '../../model/owner-state.ts';
import { applyRecord, type LogRecord, type Outcome } from '../../model/record.ts';
import { checkNotNewer, isSnapshot, replay, snapshotEntry, UNKNOWN_VERSION } from './entries.ts';
import { ENTRY_START, ID_LENGTH, WHOLE_LOG } from './log-store.ts';

/** A log is compacted once its records have this many characters, or half as many as its snapshot if that is more. */
const COMPACT_AT = 560;
/** What the store adds to the records of an entry: an id and a time. */
const ENTRY_HEAD = ID_LENGTH + 14;

/** Stands for the id of an entry that cannot be read. */
export const DAMAGED = 'damaged';

/**
 * What this process knows of one log. `state` is always exactly what the log says up to the entry `seen`. It is only a
 * cache: without it, the next append reads the whole log.
 */
export abstract class LogCache {
  state = new OwnerState();
  /** See `replay`. */
  version = 0;
  protected seen = '';
  private snapshotSize = 0;
  private recordsSize = 0;

  /** The log has lost entries that `state` still has. */
  protected abstract onLoss(): void;

  protected get needsCompaction(): boolean {
    return this.recordsSize > Math.max(COMPACT_AT, this.snapshotSize / 2);
  }

  /** The entry that replaces all that has been seen, or '' if the log is short enough. */
  protected snapshotIfDue(): string {
    return this.needsCompaction ? snapshotEntry(this.seen, this.state, this.version) : '';
  }

  /**
   * Takes in the store's answer to an append: the entries that this process had not seen, and then its own `records`,
   * which are still to be applied. Returns the id of the last of the unseen entries, or '' if there were none.
   * It returns `DAMAGED` if one of them cannot be read, and throws if one is of a newer format.
   */
  protected catchUp(answer: string, id: string, records: string, snapshot: string): string {
    if (snapshot !== '' && answer[0] !== WHOLE_LOG) [this.snapshotSize, this.recordsSize] = [snapshot.length, 0];
    const lastId = answer === '' ? '' : this.replayAll(answer.split(ENTRY_START));
    if (lastId === DAMAGED) return lastId;
    if (records !== '') {
      this.seen = id;
      this.recordsSize += ENTRY_HEAD + records.length;
    } else if (lastId !== '') {
      // A copy, since a slice would keep the whole reply in memory.
      this.seen = Buffer.from(lastId, 'latin1').toString('latin1');
    }
    return lastId;
  }

  /** After `DAMAGED`: the entry that replaces the whole log. Its id is new, so other processes start over from it. */
  protected salvage(): string {
    return snapshotEntry(this.seen, this.state, this.version);
  }

  /** Applies one of this process's own records. `isLasting` says whether it touches lasting use. */
  protected apply(record: LogRecord, isLasting: boolean, at: number): Outcome {
    if (isLasting) this.version = nextVersion(this.version, at);
    return applyRecord(this.state, record, at);
  }

  protected reset(state: OwnerState): void {
    this.state = state;
    this.version = 0;
    this.seen = '';
    this.snapshotSize = 0;
    this.recordsSize = 0;
  }

  /** The first item is no entry. It is `WHOLE_LOG` or ''. */
  private replayAll(entries: readonly string[]): string {
    const startsOver = entries[0]?.[0] === WHOLE_LOG && this.seen !== '';
    const state = startsOver ? new OwnerState() : this.state;
    let version = startsOver ? 0 : this.version;
    let size = 0;
    if (entries[0] !== '' && entries[0] !== WHOLE_LOG) return this.keepReadable(entries, state, version);
    try {
      for (let i = 1; i < entries.length; i++) {
        version = replay(state, entries[i] as string, version);
        size += (entries[i] as string).length;
      }
    } catch {
      return this.keepReadable(entries, state, version);
    }
    const snapshotSize = isSnapshot(entries[1] ?? '') ? (entries[1] as string).length : 0;
    if (startsOver) {
      // Compaction leaves a snapshot, and takes no version back.
      if (snapshotSize === 0 || (version < this.version && version !== UNKNOWN_VERSION)) this.onLoss();
      this.reset(state);
    }
    this.version = version;
    this.snapshotSize ||= snapshotSize;
    this.recordsSize += size - snapshotSize;
    return entries.length > 1 ? (entries[entries.length - 1] as string).slice(0, ID_LENGTH) : '';
  }

  /** `readable` is what the log says before its damage. That is kept, unless this process had already read further. */
  private keepReadable(entries: readonly string[], readable: OwnerState, version: number): typeof DAMAGED {
    entries.forEach(checkNotNewer);
    const kept = version > this.version ? readable : this.state;
    // Never 0, which in a snapshot means that the version is unknown, so that no copy would be restored.
    const keptVersion = Math.max(1, version, this.version);
    this.reset(kept);
    this.version = keptVersion;
    this.seen = randomUUID().slice(0, ID_LENGTH);
    return DAMAGED;
  }
}
