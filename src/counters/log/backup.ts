import type { Checkpoint } from '../../common/checkpoints.ts';
import type { OwnerState } from '../../model/owner-state.ts';
import { copyOfUse, takeSnapshot } from '../../model/snapshot.ts';
import type { StateOwner } from '../counters.ts';
import type { Saveable } from '../saver.ts';
import type { LogCache } from './log-cache.ts';

const NO_CONNECTION = -1;

/** What a backup needs of its replica. */
type Replica = LogCache & StateOwner & { readonly isDropped: boolean };

/** A log as it was before one of this process's records, to be compared with its checkpoint. */
export interface Comparison {
  readonly state: OwnerState;
  readonly version: number;
  /** The version that the record gave the log. */
  readonly nextVersion: number;
  /** An earlier comparison that had not ended when this comparison began. */
  readonly earlier: Comparison | undefined;
  /** During the first look-up: whether it restored any use. False if it takes too long. */
  restoring: Promise<boolean> | undefined;
  /** If another process may be about to restore: what it would restore, and until when calls with credit wait. */
  awaited?: { readonly saved: OwnerState; readonly until: number };
}

/** What a replica knows of its checkpoint, and whether it may be saved. backups.ts has the rules. */
export class Backup implements Saveable {
  readonly replica: Replica;
  isUnsaved = false;
  /** Set once its user has been erased. The replica then gets a new `Backup`. */
  isDropped = false;
  /** The log's version after this process's latest record. A snapshot by an earlier release may hide the replica's. */
  version = 0;
  /** By how much this process has moved the use since it was saved, in millionths of a limit. */
  millionths = 0;
  /** The connection on which the latest comparison began. */
  comparedOn = NO_CONNECTION;
  /** While a comparison is under way nothing is saved, since that would replace the use that is to be restored. */
  comparison: Comparison | undefined = undefined;
  /** Whether the latest comparison follows a sign of a loss, and not just this process's first record. */
  suspectsLoss = false;
  /** How many updates with restored use are on their way to the store. They must get there before the next save. */
  restoresUnderWay = 0;
  /** See `Backups.restoring`. */
  catchingUp: Promise<void> | undefined = undefined;
  /** The checkpoint that was read for a preview. It is read again after `until`, on the steady clock. */
  preview: { until: number; readonly connection: number; readonly found: Promise<Checkpoint | undefined> } | undefined =
    undefined;

  private readonly connection: () => number;

  constructor(replica: Replica, connection: () => number) {
    this.connection = connection;
    this.replica = replica;
  }

  /** The replica may lack use that its checkpoint has, so it is not saved until they have been compared. */
  doubt(): void {
    this.comparedOn = NO_CONNECTION;
    this.preview = undefined;
  }

  toCheckpoint(): Checkpoint | undefined {
    if (this.comparison !== undefined || this.restoresUnderWay > 0 || this.comparedOn === NO_CONNECTION)
      return undefined;
    // Other processes' records may have come after a loss.
    if (this.comparedOn !== this.connection() && this.replica.version > this.version) return undefined;
    const { table, owner, state } = this.replica;
    const version = Math.max(this.version, this.replica.version);
    this.millionths = 0;
    // Saved holds are not restored, and there may be thousands.
    const data = JSON.stringify(takeSnapshot(state.holds ? copyOfUse(state) : state));
    return { table, owner, version, data, expiresAt: state.expiresAt };
  }
}
