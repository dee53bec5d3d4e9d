import { nextVersion } from '../../common/checkpoints.ts';
import { expiryOf } from '../../model/applied-limit.ts';
import { OwnerState } from '../../model/owner-state.ts';
import { applyRecord, changesOf, type JudgedRecord, type LogRecord, WRONG_PERIOD } from '../../model/record.ts';
import { rememberedUntil } from '../../model/renewal.ts';
import { copyOf } from '../../model/snapshot.ts';
import { applyUpdate } from '../../model/update.ts';
import type { Table, UserHandle } from '../counters.ts';
import type { Backup, Backups } from './backups.ts';
import { type Clock, TRUST_MS } from './clock.ts';
import { encodeRecords, isSnapshot, replay, snapshotEntry, UNKNOWN_VERSION } from './entries.ts';
import { touchesLastingUse } from './lasting-use.ts';
import { type Append, ENTRY_START, ID_LENGTH, WHOLE_LOG } from './log-store.ts';
import type { OutageMode } from './options.ts';
import { judgeInOutage, merged } from './outbox.ts';
import type { RecentRefusals } from './recent-refusals.ts';
import { JudgedStep, negated, ReadStep, type Step, UpdateStep } from './steps.ts';

/** A log is compacted once its records have so many characters, or half as many as its snapshot if that is more. */
const COMPACT_AT = 560;
/** What the store adds to the records of an entry: an id and a time. */
const ENTRY_HEAD = ID_LENGTH + 14;
/** A record is stamped a little after this process's estimate of the store's time, and so expires a little later. */
const CLOCK_SLACK_MS = 1000;
/** A burst for one owner goes in parts of this size, so that no reply keeps the event loop for long. */
const MOST_STEPS = 512;
/** During an outage, the queue is merged once it has so many updates for each holder and saved hold. */
const MERGE_AT = 8;

/** Long ago on any clock. Unlike `-Infinity`, a small integer takes no memory of its own. */
const NEVER = -1e9;

const NO_CHANGE = { holder: undefined, changes: [] };

/** What all of a process's replicas share. */
export interface ReplicaContext {
  readonly clock: Clock;
  readonly onOutage: OutageMode;
  /** The reason why the store has never let this process in, if waiting will not cure it. */
  fault(): Error | undefined;
  /** Has the replica's next append sent. False if its server is away. */
  schedule(replica: Replica): boolean;
  /** Present where the store can lose its data, and the settings are in SQL. */
  backups?: Backups | undefined;
}

/** An append on its way to the store. */
export interface Sent extends Append {
  readonly steps: readonly Step[];
  /** The store keeps the log until then at least. */
  readonly keepUntil: number;
}

/**
 * This process's copy of one owner's log, and its steps that wait to be appended. One append is under way at a time, and
 * the steps that come meanwhile go together in the next.
 *
 * `state` is always exactly what the log says up to the entry `seen`. It is only a cache: without it, the next append
 * reads the whole log. The draft is a copy of `state` with the updates that the store does not have yet, and calls are
 * judged on it while the store is away.
 */
export class Replica implements UserHandle {
  readonly table: Table;
  readonly owner: string;
  state = new OwnerState();
  /** See `replay`. */
  version = 0;
  isDropped = false;
  backup: Backup | undefined = undefined;
  /** On the steady clock: when the append left whose answer last brought `state` up to date. */
  syncedAt = NEVER;
  /** Whether a caller has little left, so that forgetting its use would hand out much in an outage. */
  isNearLimit = false;
  refusals: RecentRefusals | undefined = undefined;
  private readonly context: ReplicaContext;
  private seen = '';
  private snapshotSize = 0;
  private recordsSize = 0;
  /** An append is `in doubt` if the store fell silent after it was sent. Nothing more is sent until its fate is known. */
  private status: 'idle' | 'scheduled' | 'sent' | 'in doubt' = 'idle';
  private queue: Step[] | undefined = undefined;
  private sent: Sent | undefined = undefined;
  /** Made when it is needed, and dropped at the store's next answer. */
  private draft: OwnerState | undefined = undefined;

  constructor(table: Table, owner: string, context: ReplicaContext) {
    this.table = table;
    this.owner = owner;
    this.context = context;
  }

  get isIdle(): boolean {
    return this.status === 'idle';
  }

  /** Whether the log has been read within the last second. */
  get isFresh(): boolean {
    return Math.abs(this.context.clock.steady() - this.syncedAt) < TRUST_MS;
  }

  /** The updates that the store may not have yet. */
  get unstored(): UpdateStep[] {
    return [...(this.sent?.steps ?? []), ...(this.queue ?? [])].filter((step) => step instanceof UpdateStep);
  }

  /** What the log says or, in an outage, what this process makes of it. */
  get latest(): OwnerState {
    return this.draft ?? this.state;
  }

  /** Like `latest`, with the updates that are on their way. That takes a copy of the state. */
  view(): OwnerState {
    if (this.draft !== undefined) return this.draft;
    return (this.queue === undefined && this.sent === undefined) || this.unstored.length === 0
      ? this.state
      : this.openDraft();
  }

  submit(step: Step): void {
    if (step instanceof UpdateStep && this.draft !== undefined) this.addToDraft(this.draft, step);
    this.schedule();
    const isAway = this.status === 'idle' || this.status === 'in doubt';
    if (!isAway || step instanceof UpdateStep) this.enqueue(step);
    if (isAway) this.answerLocally([step]);
  }

  /** Brings `state` up to date, and resolves to whether the store answered. */
  sync(): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.submit(new ReadStep((result) => (result instanceof Error ? reject(result) : resolve(result))));
    });
  }

  /** Like `sync`, unless the log has been read within `maxAgeMs`. */
  refresh(maxAgeMs = TRUST_MS): true | Promise<boolean> {
    return Math.abs(this.context.clock.steady() - this.syncedAt) < maxAgeMs || this.sync();
  }

  /** For when a server is back. */
  resume(): void {
    if (this.queue !== undefined) this.schedule();
  }

  /** Makes the next append from the steps that wait. */
  takeAppend(now: number): Sent {
    const steps = this.queue ?? [];
    this.queue = steps.length > MOST_STEPS ? steps.splice(MOST_STEPS) : undefined;
    const records: LogRecord[] = [];
    let needed = this.state.expiresAt;
    for (const step of steps) {
      if (step instanceof ReadStep) continue;
      const record = step instanceof UpdateStep ? step : step.recordAt(step.retryAt ?? now, this.state);
      records.push(record);
      needed = Math.max(needed, lastExpiryOf(record, now));
    }
    this.status = 'sent';
    this.sent = {
      table: this.table,
      owner: this.owner,
      seen: this.seen,
      records: records.length === 0 ? '' : encodeRecords(records),
      snapshot: this.needsCompaction() ? snapshotEntry(this.seen, this.state, this.version) : '',
      ttlMs: Math.max(0, needed - now) + CLOCK_SLACK_MS,
      steps,
      keepUntil: records.length === 0 ? 0 : Math.max(needed, now) + CLOCK_SLACK_MS,
    };
    return this.sent;
  }

  /** The store has run the append, in the batch `id` and at the time `at`. */
  onAnswer(answer: string, id: string, at: number, sentAt: number): void {
    const sent = this.sent as Sent;
    if (answer[0] !== WHOLE_LOG && sent.snapshot !== '')
      [this.snapshotSize, this.recordsSize] = [sent.snapshot.length, 0];
    let othersExpireAt = this.state.expiresAt;
    try {
      if (answer !== '') othersExpireAt = this.catchUp(answer, id);
    } catch (error) {
      this.onUnreadable(sent, at, error as Error);
      return;
    }

    this.syncedAt = Math.floor(sentAt);
    if (sent.records !== '') {
      this.seen = id;
      this.recordsSize += ENTRY_HEAD + sent.records.length;
    }
    for (const step of sent.steps) {
      if (step instanceof ReadStep) step.done(true);
      else this.applyOwn(step, at);
    }
    this.draft = undefined;
    // A refusal may starve an agent for longer than the log was to be kept. Any further record extends its life.
    if (this.state.expiresAt > Math.max(othersExpireAt, sent.keepUntil)) this.enqueue(new UpdateStep(NO_CHANGE));
    this.finish(this.needsCompaction());
  }

  /** The store has said that it never ran the append that was in doubt. */
  onNotRun(): void {
    const updates = (this.sent as Sent).steps.filter((step) => step instanceof UpdateStep);
    if (updates.length > 0) this.queue = [...updates, ...(this.queue ?? [])];
    this.finish(false);
  }

  /** The replica's server is away. Whatever waits for it is answered now. */
  onOutage(): void {
    const [sent, waiting] = [this.sent?.steps ?? [], this.queue ?? []];
    this.status = this.sent ? 'in doubt' : 'idle';
    const updates = waiting.filter((step) => step instanceof UpdateStep);
    this.queue = updates.length > 0 ? updates : undefined;
    for (const step of sent) if (step instanceof JudgedStep) step.abandonedRecord = step.record;
    this.answerLocally([...sent, ...waiting]);
  }

  /** Answers steps from the draft. The updates among them are in the draft already, so those are answered first. */
  private answerLocally(steps: readonly Step[]): void {
    const { clock, onOutage, fault } = this.context;
    const [draft, now] = [this.openDraft(), clock.now()];
    for (const step of steps) if (step instanceof UpdateStep) step.answer(step.countedLocally);
    for (const step of steps) {
      if (step instanceof ReadStep) step.done(false);
      else if (step instanceof JudgedStep) {
        const changes = judgeInOutage(step, draft, onOutage, fault(), now);
        if (changes.length > 0) this.enqueue(new UpdateStep({ holder: step.holder, changes }));
      }
    }
    const savedHolds = (this.state.holds?.size ?? 0) + (draft.holds?.size ?? 0);
    if (this.queue === undefined || this.queue.length <= MERGE_AT * (draft.rowCount + savedHolds)) return;
    this.queue = merged(this.queue as UpdateStep[], draft, now);
  }

  private schedule(): void {
    if (this.status === 'idle' && this.context.schedule(this)) this.status = 'scheduled';
  }

  private enqueue(step: Step): void {
    if (this.queue === undefined) this.queue = [step];
    else this.queue.push(step);
  }

  private finish(mustCompact: boolean): void {
    this.sent = undefined;
    this.status = 'idle';
    if (this.queue === undefined && !mustCompact) return;
    this.schedule();
    if (this.status === 'idle') this.onOutage();
  }

  private needsCompaction(): boolean {
    return this.recordsSize > Math.max(COMPACT_AT, this.snapshotSize / 2);
  }

  private reset(state = new OwnerState()): void {
    this.state = state;
    this.version = 0;
    this.seen = '';
    this.snapshotSize = 0;
    this.recordsSize = 0;
  }

  /** Replays entries that this process had not seen. Gives the time by which other processes' use has expired. */
  private catchUp(answer: string, ownId: string): number {
    const entries = answer.split(ENTRY_START);
    const isWhole = entries[0] === WHOLE_LOG && this.seen !== '';
    const state = isWhole ? new OwnerState() : this.state;
    let version = isWhole ? 0 : this.version;
    for (let i = 1; i < entries.length; i++) version = replay(state, entries[i] as string, version);
    if (isWhole) {
      // Compaction leaves a snapshot, and takes no version back.
      const isLost = !isSnapshot(entries[1] ?? '') || (version < this.version && version !== UNKNOWN_VERSION);
      if (isLost) this.context.backups?.onLoss(this);
      this.reset(state);
    }
    this.version = version;
    for (let i = 1; i < entries.length; i++) {
      const entry = entries[i] as string;
      if (isSnapshot(entry)) this.snapshotSize = entry.length;
      else this.recordsSize += entry.length;
    }
    if (entries.length === 1) return this.state.expiresAt;
    // A copy of the id, since a slice would keep the whole reply in memory.
    this.seen = Buffer.from((entries.at(-1) as string).slice(0, ID_LENGTH), 'latin1').toString('latin1');
    // An entry with this batch's id holds counters of format 1, which the store has just copied for this process.
    return this.seen === ownId ? 0 : this.state.expiresAt;
  }

  private applyOwn(step: JudgedStep | UpdateStep, at: number): void {
    const { state } = this;
    const record = step instanceof UpdateStep ? step : ((step.abandonedRecord ?? step.record) as JudgedRecord);
    if (touchesLastingUse(record)) {
      this.context.backups?.beforeRecord(this, record, at);
      this.version = nextVersion(this.version, at);
    }
    const outcome = applyRecord(state, record, at);
    if (step instanceof UpdateStep) {
      if (outcome) step.onCounted?.(state, at);
      step.answer(outcome as boolean);
    } else if (step.abandonedRecord !== undefined) {
      // Its caller has been answered from the draft, and what that answer took is in the queue. So this must not count.
      const changes = negated(changesOf(step.abandonedRecord, outcome, at));
      if (changes.length > 0) this.enqueue(new UpdateStep({ holder: step.holder, changes }));
    } else if (outcome === WRONG_PERIOD) {
      step.retryAt = at;
      this.enqueue(step);
    } else step.answer(outcome, at, state);
  }

  private onUnreadable({ steps }: Sent, at: number, error: Error): void {
    this.backup?.doubt();
    this.draft = undefined;
    this.reset();
    for (const step of steps) {
      if (step instanceof UpdateStep) step.answer(false);
      else if (step instanceof ReadStep) step.done(error);
      else if (step.abandonedRecord === undefined) step.fail(at, error);
    }
    this.finish(false);
  }

  private openDraft(): OwnerState {
    if (this.draft === undefined) {
      this.draft = copyOf(this.state);
      for (const step of this.unstored) this.addToDraft(this.draft, step);
    }
    return this.draft;
  }

  private addToDraft(draft: OwnerState, step: UpdateStep): void {
    step.countedLocally = applyUpdate(draft, step.update, this.context.clock.now());
  }
}

function lastExpiryOf(record: LogRecord, now: number): number {
  let last = 0;
  if (record.kind === 'update') for (const { expiresAt } of record.update.changes) last = Math.max(last, expiresAt);
  else for (const limit of record.limits) last = Math.max(last, expiryOf(limit, now), rememberedUntil(limit));
  return record.kind === 'update' ? Math.max(last, record.update.saves?.keepUntil ?? 0) : last;
}
