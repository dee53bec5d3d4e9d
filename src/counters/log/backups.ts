// Redis can lose a log, or the end of it. So each owner with lasting use has a checkpoint in SQL, with the log's version.
//
// A process compares a log with its checkpoint at its first record of lasting use, and again after any sign of a loss. Say
// that the log had version 10 before that record, and the record gave it version 30. A checkpoint of version 20 then has
// records that the log has lost, and the process adds their use back. Only the first record after a loss can see that
// gap, so use is restored once. A checkpoint that is merely larger, as before a refund, restores nothing.
//
// Other processes do not wait for the restore, so a few calls can pass first, and a call that was under way during the
// loss may count twice. If the database is away the restore waits for it, and is lost if the process ends first.

import { setTimeout as sleep } from 'node:timers/promises';
import { BatchReader } from '../../common/batch-reader.ts';
import { type Checkpoint, type CheckpointName, type Checkpoints, nextVersion } from '../../common/checkpoints.ts';
import type { AppliedLimit } from '../../model/applied-limit.ts';
import { OwnerState } from '../../model/owner-state.ts';
import type { JudgedRecord } from '../../model/record.ts';
import { copyOf, copyOfUse } from '../../model/snapshot.ts';
import { applyUpdate } from '../../model/update.ts';
import type { User } from '../../policy/caller.ts';
import { Saver, stateIn, warnOfUnsaved } from '../saver.ts';
import { Backup, type Comparison } from './backup.ts';
import { type Clock, TRUST_MS } from './clock.ts';
import { UNKNOWN_VERSION } from './entries.ts';
import { hasMoreUse, isLasting, lacksCreditOf, useBeyond } from './lasting-use.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { UpdateStep } from './steps.ts';

/** An owner is saved soon once this process has moved its use by half a percent, in millionths of a limit. */
const URGENT_MILLIONTHS = 5000;
const ROUND_MS = 1000;
/** Every owner that has changed at all is saved in each thirtieth round. */
const ROUNDS_TO_SAVE_ALL = 30;
const OWNERS_PER_QUERY = 500;
/** How much longer than a call `flush` waits for look-ups. */
const LAST_CHANCE_MS = 2000;
/** For this long after a record, its process may still be about to restore from a checkpoint. */
const RESTORE_GRACE_MS = 600_000;

const RESTORE_POLL_MS = 10;

const EMPTY = new OwnerState();

export interface BackupParts {
  readonly checkpoints: Checkpoints;
  /** Tells these checkpoints from those of other counters in the same database. */
  readonly store: string;
  readonly replicas: Replicas;
  readonly clock: Clock;
  /** How long a call waits for a checkpoint. */
  readonly timeoutMs: number;
  /** A number that changes whenever a connection to the store is made, since a server may have restarted. */
  connection(): number;
  onDamage(place: string): void;
}

export class Backups {
  readonly #parts: BackupParts;
  readonly #saver: Saver;
  readonly #reader: BatchReader<CheckpointName, Checkpoint | undefined>;
  readonly #changed = new Set<Backup>();
  /** The backups whose comparison must be tried again. */
  readonly #undecided = new Set<Backup>();
  readonly #comparing = new Set<Promise<unknown>>();
  /** A save that look-ups must wait for. See `onLoss`. */
  #rescue: Promise<void> | undefined;
  readonly #timer: NodeJS.Timeout;

  constructor(parts: BackupParts) {
    const { checkpoints, store } = parts;
    this.#parts = parts;
    this.#saver = new Saver(checkpoints, store, (error) => {
      if (this.#saver.failure === undefined) warnOfUnsaved(error);
    });
    this.#reader = new BatchReader(async (names) => {
      await this.#rescue;
      return checkpoints.get(store, names);
    }, OWNERS_PER_QUERY);
    let rounds = 0;
    this.#timer = setInterval(() => {
      this.#compareAgain();
      if (++rounds % ROUNDS_TO_SAVE_ALL === 0) this.#saveChanged();
    }, ROUND_MS).unref();
  }

  /** For one of this process's records of lasting use, which is about to be applied to the replica. */
  beforeRecord(replica: Replica, record: JudgedRecord | UpdateStep, at: number): void {
    const backup = this.#backupOf(replica);
    const connection = this.#parts.connection();
    if (backup.comparedOn !== connection) {
      backup.suspectsLoss = backup.version > 0;
      backup.comparedOn = connection;
      this.#beginComparison(backup, at);
    }
    backup.version = nextVersion(replica.version, at);
    const millionths = millionthsOf(record);
    if (millionths === 0) return;
    if (backup.millionths === 0) this.#changed.add(backup);
    backup.millionths = Math.min(URGENT_MILLIONTHS, backup.millionths + millionths);
    if (backup.millionths === URGENT_MILLIONTHS) this.#saver.add(backup);
  }

  /** The log has lost records that the replica still has. What was not saved of them yet is saved now. */
  onLoss({ backup }: Replica): void {
    if (backup === undefined) return;
    const checkpoint = backup.millionths > 0 || backup.isUnsaved ? backup.toCheckpoint() : undefined;
    backup.doubt();
    if (checkpoint === undefined) return;
    this.#saver.add({
      isUnsaved: false,
      isDropped: false,
      toCheckpoint: () => (backup.isDropped ? undefined : checkpoint),
    });
    this.#rescue = this.#saver.flush();
  }

  /** Like `onLoss`, but the loss is certain. So even this process's first call waits for the checkpoint. */
  onDamage(replica: Replica): void {
    this.#backupOf(replica).version ||= 1;
    this.onLoss(replica);
  }

  /** The replica's state with the use that its next record would restore, if any. It changes no state and no store. */
  async preview(replica: Replica): Promise<OwnerState | undefined> {
    const { clock } = this.#parts;
    const [backup, connection] = [this.#backupOf(replica), this.#parts.connection()];
    if (backup.comparedOn === connection) return undefined;
    if (backup.preview?.connection !== connection || backup.preview.until <= clock.steady()) {
      const reading = this.#reader.read(replica).then((found) => {
        // There is no need to ask again until there is a sign of a loss. An empty log gives none.
        if (replica.state.keys.length > 0 && !isAhead(found, replica.version)) preview.until = Infinity;
        return found;
      });
      const preview = {
        until: clock.steady() + TRUST_MS,
        connection,
        found: inTime(reading, this.#parts.timeoutMs, undefined),
      };
      backup.preview = preview;
    }
    const found = await backup.preview.found;
    if (!isAhead(found, replica.version)) return undefined;
    const [state, now] = [copyOf(replica.view()), clock.now()];
    for (const update of useBeyond(stateIn(found, this.#parts.onDamage), replica.state, now))
      applyUpdate(state, update, now);
    return state;
  }

  /** See `Counters.restoring`. */
  restoring(replica: Replica): Promise<void> | undefined {
    const { backup } = replica;
    if (backup === undefined) return undefined;
    const awaitsAnother = (): boolean => {
      const { awaited } = backup.comparison ?? {};
      return !!awaited && lacksCreditOf(awaited.saved, replica.state) && performance.now() < awaited.until;
    };
    const catchUp = async (): Promise<void> => {
      await backup.comparison?.restoring;
      while ((await replica.sync().catch(() => false)) && awaitsAnother()) await sleep(RESTORE_POLL_MS);
      backup.catchingUp = undefined;
    };
    if (backup.comparison?.restoring || backup.restoresUnderWay > 0 || awaitsAnother()) backup.catchingUp ??= catchUp();
    return backup.catchingUp;
  }

  /** Erases a user's checkpoints. With `until`, no process can save what the user's logs have up to that time. */
  erase(user: User, until?: number): Promise<void> {
    const { checkpoints, store, replicas } = this.#parts;
    for (const replica of replicas.users.ofUser(user)) {
      if (replica.backup) replica.backup.isDropped = true;
      replica.backup = undefined;
    }
    const before = until === undefined ? undefined : { store, version: nextVersion(0, until) };
    return this.#saver.betweenWrites(() => checkpoints.erase(user, before));
  }

  /** Saves every owner that has changed. `stored` resolves once the store has all of this process's records. */
  async flush(stored: () => Promise<void>): Promise<void> {
    this.#compareAgain();
    await inTime(Promise.all(this.#comparing), this.#parts.timeoutMs + LAST_CHANCE_MS, []);
    await stored();
    this.#saveChanged();
    await this.#saver.flush();
  }

  async close(stored: () => Promise<void>): Promise<void> {
    clearInterval(this.#timer);
    await this.flush(stored);
    await this.#saver.close();
  }

  #backupOf(replica: Replica): Backup {
    replica.backup ??= new Backup(replica, this.#parts.connection);
    return replica.backup;
  }

  #saveChanged(): void {
    for (const backup of this.#changed) if (backup.millionths > 0) this.#saver.add(backup);
    this.#changed.clear();
  }

  #beginComparison(backup: Backup, at: number): void {
    const { state, version } = backup.replica;
    // An unfinished comparison may have seen a gap which no later record can see, so it goes on as well.
    const earlier = backup.comparison;
    const comparison: Comparison = {
      state: state.keys.length === 0 ? EMPTY : copyOfUse(state),
      version,
      nextVersion: nextVersion(version, at),
      restoring: undefined,
      earlier,
    };
    backup.comparison = comparison;
    if (earlier !== undefined) return;
    comparison.restoring = inTime(this.#compare(backup), this.#parts.timeoutMs, false).finally(() => {
      comparison.restoring = undefined;
    });
  }

  /** A few at a time, so that a database that is away is not asked about every owner each second. */
  #compareAgain(): void {
    for (const backup of this.#undecided) {
      if (this.#comparing.size >= 2 * OWNERS_PER_QUERY) return;
      this.#undecided.delete(backup);
      void this.#compare(backup);
    }
  }

  /** Resolves to whether it has restored any use. That use is then on its way to the store. */
  #compare(backup: Backup): Promise<boolean> {
    const comparing = this.#reader
      .read(backup.replica)
      .then((found) => !backup.isDropped && this.#decide(backup, found))
      .catch(() => {
        if (!backup.isDropped && !backup.replica.isDropped) this.#undecided.add(backup);
        return false;
      });
    this.#comparing.add(comparing);
    return comparing.finally(() => this.#comparing.delete(comparing));
  }

  /** Restores from the checkpoint if its version lies in the gap before one of this process's records. */
  #decide(backup: Backup, found: Checkpoint | undefined): boolean {
    const { replicas, clock, onDamage } = this.#parts;
    const [latest, saved, now] = [
      backup.comparison as Comparison,
      found ? stateIn(found, onDamage) : EMPTY,
      clock.now(),
    ];
    let gap: Comparison | undefined = latest;
    while (gap && !(isAhead(found, gap.version) && found.version < gap.nextVersion)) gap = gap.earlier;
    if (gap === undefined && found && found.version < latest.nextVersion && this.#isLeftToAnother(backup, saved)) {
      latest.awaited ??= { saved, until: performance.now() + this.#parts.timeoutMs };
      this.#undecided.add(backup);
      return false;
    }
    const updates = gap ? useBeyond(saved, gap.state, now) : [];
    backup.comparison = undefined;
    backup.restoresUnderWay += updates.length;
    for (const update of updates) {
      const step = new UpdateStep(update, undefined, () => backup.restoresUnderWay--);
      replicas.open(backup.replica.table, backup.replica.owner).submit(step);
    }
    if (backup.millionths === URGENT_MILLIONTHS) this.#saver.add(backup);
    else if (backup.millionths > 0) this.#changed.add(backup);
    return updates.length > 0;
  }

  /**
   * A checkpoint with more use than the log follows a refund, or a loss that another process has yet to repair. So it is
   * kept for a while, unless the log overtakes it.
   */
  #isLeftToAnother({ comparison, replica }: Backup, saved: OwnerState): boolean {
    const { state, version } = comparison as Comparison;
    const now = this.#parts.clock.now();
    const isRecent = now - version / 1000 < RESTORE_GRACE_MS;
    return isRecent && hasMoreUse(saved, state, now) && hasMoreUse(saved, replica.state, now);
  }
}

/** Gives `otherwise` if the work fails or takes too long. */
function inTime<T>(work: Promise<T>, timeoutMs: number, otherwise: T): Promise<T> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, timeoutMs, otherwise).unref();
    void work.then(resolve, () => resolve(otherwise)).finally(() => clearTimeout(timer));
  });
}

function isAhead(found: Checkpoint | undefined, version: number): found is Checkpoint {
  return found !== undefined && version !== UNKNOWN_VERSION && found.version > version;
}

/** How far a record can move lasting use, in millionths of its limits. */
function millionthsOf(record: JudgedRecord | UpdateStep): number {
  if (record.kind === 'update' && record.update.restores) return URGENT_MILLIONTHS;
  let sum = 0;
  if (record.kind === 'update')
    for (const { limit, units } of record.update.changes) sum += partOf(limit, Math.abs(units));
  else if (record.kind === 'lease')
    sum = partOf(record.limits[0], Math.max(record.request.waiting, record.request.expected));
  else
    for (let i = 0; i < record.limits.length; i++)
      sum += partOf(record.limits[i] as AppliedLimit, record.units[i] as number);
  return sum;
}

/** Restored use comes with no size, and so is always urgent. */
function partOf({ key, size = 1 }: Pick<AppliedLimit, 'key'> & { readonly size?: number }, units: number): number {
  return units > 0 && isLasting(key) ? Math.ceil((1e6 * units) / Math.max(1, size)) : 0;
}
