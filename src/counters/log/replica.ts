import { expiryOf } from '../../model/applied-limit.ts';
import { OwnerState } from '../../model/owner-state.ts';
import { changesOf, type JudgedRecord, type LogRecord, WRONG_PERIOD } from '../../model/record.ts';
import { rememberedUntil } from '../../model/renewal.ts';
import { formerKeyOfMachine } from '../../upgrade/former-accounts.ts';
import type { Table, UserHandle } from '../counters.ts';
import type { Backup } from './backup.ts';
import { type Clock, TRUST_MS } from './clock.ts';
import { encodeRecords } from './entries.ts';
import { touchesLastingUse } from './lasting-use.ts';
import { DAMAGED, LogCache } from './log-cache.ts';
import type { Append } from './log-store.ts';
import type { OutageMode } from './options.ts';
import { answerInOutage, countLocally, localStateOf, mergedIfLong } from './outbox.ts';
import type { RecentRefusals } from './recent-refusals.ts';
import { JudgedStep, negated, ReadStep, type Step, UpdateStep } from './steps.ts';

/** A record gets its time from the store, and so expires a little later than this process estimates. */
const CLOCK_SLACK_MS = 1000;
/** A burst for one owner goes in appends of this size, so that no reply keeps the event loop for long. */
const MAX_STEPS = 512;

/** Long ago on any clock. Unlike `-Infinity`, a small integer takes no memory of its own. */
const NEVER = -1e9;

const NO_CHANGE = { holder: undefined, changes: [] };

/** What all of a process's replicas share. */
export interface ReplicaContext {
  readonly clock: Clock;
  readonly onOutage: OutageMode;
  /** The reason why the store has never let this process in, if waiting will not cure it. */
  fault(): Error | undefined;
  /** Queues the replica's next append. False if its server is away. */
  schedule(replica: Replica, isRead: boolean): boolean;
  /** Calls the replica's `compact` later, when that costs least. */
  compactLater(replica: Replica): void;
  /** See `LogStore.replace`. It also resolves if the server is away. */
  replaceLog(replica: Replica, entryId: string, snapshot: string): Promise<void>;
  /** Present where the store can lose its data, and the settings are in SQL. */
  backups?: {
    beforeRecord(replica: Replica, record: JudgedRecord | UpdateStep, at: number): void;
    onLoss(replica: Replica): void;
    onDamage(replica: Replica): void;
  };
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
 * While the store is away, steps are answered from a local state. See outbox.ts.
 */
export class Replica extends LogCache implements UserHandle {
  readonly table: Table;
  readonly owner: string;
  isDropped = false;
  backup: Backup | undefined = undefined;
  /** On the steady clock: when the append left whose answer last brought `state` up to date. */
  syncedAt = NEVER;
  /** Whether a caller had under a quarter of a limit left. Forgetting its use would hand out much in an outage. */
  isNearLimit = false;
  refusals: RecentRefusals | undefined = undefined;
  /** The key as a caller spells it, while version 0.1 may have use for this user under another key. See carry-over.ts. */
  spelling: string | undefined;
  private readonly context: ReplicaContext;
  /** An append is `in doubt` if the store fell silent after it was sent. Nothing is sent until its fate is known. */
  private status: 'idle' | 'scheduled' | 'sent' | 'in doubt' = 'idle';
  private queue: Step[] | undefined = undefined;
  private sent: Sent | undefined = undefined;
  /** `state` with the updates that the store lacks. It is made on demand, and dropped at the store's next answer. */
  private local: OwnerState | undefined = undefined;

  constructor(table: Table, owner: string, context: ReplicaContext) {
    super();
    this.table = table;
    this.owner = owner;
    this.context = context;
    this.spelling = table === 'user' && formerKeyOfMachine(owner) !== undefined ? owner : undefined;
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
    return this.local ?? this.state;
  }

  /** Like `latest`, with the updates that are on their way. That takes a copy of the state. */
  view(): OwnerState {
    if (this.local !== undefined) return this.local;
    return (this.queue === undefined && this.sent === undefined) || this.unstored.length === 0
      ? this.state
      : this.openLocal();
  }

  prefetch(): void {
    this.state.prefetch();
  }

  submit(step: Step): void {
    if (step instanceof UpdateStep && this.local !== undefined)
      countLocally(this.local, step, this.context.clock.now());
    this.schedule(step instanceof ReadStep);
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

  /** Sends the steps that waited, once a server is back. */
  resume(): void {
    if (this.queue !== undefined) this.schedule();
  }

  /** Any append takes a snapshot along if one is due. This sends an append for the snapshot alone. */
  compact(): void {
    if (this.needsCompaction) this.schedule();
  }

  /** Makes the next append from the steps that wait. */
  takeAppend(now: number): Sent {
    const steps = this.queue ?? [];
    this.queue = steps.length > MAX_STEPS ? steps.splice(MAX_STEPS) : undefined;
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
      snapshot: this.snapshotIfDue(),
      ttlMs: Math.max(0, needed - now) + CLOCK_SLACK_MS,
      steps,
      keepUntil: records.length === 0 ? 0 : Math.max(needed, now) + CLOCK_SLACK_MS,
    };
    return this.sent;
  }

  /** The store has run the append, in the batch `id` and at the time `at`. */
  onAnswer(answer: string, id: string, at: number, sentAt: number): void {
    const sent = this.sent as Sent;
    let lastId: string;
    try {
      lastId = this.catchUp(answer, id, sent.records, sent.snapshot);
    } catch (error) {
      this.onNewerFormat(sent, at, error as Error);
      return;
    }
    if (lastId === DAMAGED) {
      void this.repair(sent, id);
      return;
    }
    // An entry with this batch's id holds counters of format 1, which the store has just copied, and keeps only briefly.
    const othersExpireAt = lastId === id ? 0 : this.state.expiresAt;
    this.syncedAt = Math.floor(sentAt);
    for (const step of sent.steps) {
      if (step instanceof ReadStep) step.done(true);
      else this.applyOwn(step, at);
    }
    this.local = undefined;
    // A refusal may starve an agent for longer than the log was to be kept. Any further record extends its life.
    if (this.state.expiresAt > Math.max(othersExpireAt, sent.keepUntil)) this.enqueue(new UpdateStep(NO_CHANGE));
    this.finish();
    if (this.isIdle && this.needsCompaction) this.context.compactLater(this);
  }

  /** The store has said that it never ran the append that was in doubt. */
  onNotRun(): void {
    const updates = (this.sent as Sent).steps.filter((step) => step instanceof UpdateStep);
    if (updates.length > 0) this.queue = [...updates, ...(this.queue ?? [])];
    this.finish();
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

  protected onLoss(): void {
    this.context.backups?.onLoss(this);
  }

  private answerLocally(steps: readonly Step[]): void {
    const { clock, onOutage, fault } = this.context;
    const [local, now] = [this.openLocal(), clock.now()];
    for (const update of answerInOutage(steps, local, onOutage, fault(), now)) this.enqueue(update);
    if (this.queue !== undefined) this.queue = mergedIfLong(this.queue as UpdateStep[], this.state, local, now);
  }

  private schedule(isRead = false): void {
    if (this.status === 'idle' && this.context.schedule(this, isRead)) this.status = 'scheduled';
  }

  private enqueue(step: Step): void {
    if (this.queue === undefined) this.queue = [step];
    else this.queue.push(step);
  }

  private finish(): void {
    this.sent = undefined;
    this.status = 'idle';
    if (this.queue === undefined) return;
    this.schedule();
    if (this.status === 'idle') this.onOutage();
  }

  private applyOwn(step: JudgedStep | UpdateStep, at: number): void {
    const { state } = this;
    const record = step instanceof UpdateStep ? step : ((step.abandonedRecord ?? step.record) as JudgedRecord);
    const isLasting = touchesLastingUse(record);
    if (isLasting) this.context.backups?.beforeRecord(this, record, at);
    const outcome = this.apply(record, isLasting, at);
    if (step instanceof UpdateStep) {
      if (outcome) step.onCounted?.(state, at);
      step.answer(outcome as boolean);
    } else if (step.abandonedRecord !== undefined) {
      // The caller was answered from the local state, and what that took is in the queue. So this record is undone.
      const changes = negated(changesOf(step.abandonedRecord, outcome, at));
      if (changes.length > 0) this.enqueue(new UpdateStep({ holder: step.holder, changes }));
    } else if (outcome === WRONG_PERIOD) {
      step.retryAt = at;
      this.enqueue(step);
    } else step.answer(outcome, at, state);
  }

  /**
   * A damaged log has lost its end, as in a failover, and with it the entry `id` that was just appended. So the log is
   * replaced by what is left, and the steps are sent again. Of several processes that do this at once, only the first
   * still finds its entry there, so nothing that comes after the repair is replaced.
   */
  private async repair({ steps, records }: Sent, id: string): Promise<void> {
    this.context.backups?.onDamage(this);
    this.local = undefined;
    const again = steps.filter((step) => !(step instanceof JudgedStep) || step.abandonedRecord === undefined);
    // An append that only read has left no entry to go by, so the next one writes.
    if (records === '') again.push(new UpdateStep(NO_CHANGE));
    else await this.context.replaceLog(this, id, this.salvage());
    if (again.length > 0) this.queue = [...again, ...(this.queue ?? [])];
    this.finish();
  }

  private onNewerFormat({ steps }: Sent, at: number, error: Error): void {
    this.backup?.doubt();
    this.local = undefined;
    this.reset(new OwnerState());
    for (const step of steps) {
      if (step instanceof UpdateStep) step.answer(false);
      else if (step instanceof ReadStep) step.done(error);
      else if (step.abandonedRecord === undefined) step.fail(at, error);
    }
    this.finish();
  }

  private openLocal(): OwnerState {
    this.local ??= localStateOf(this.state, this.unstored, this.context.clock.now());
    return this.local;
  }
}

function lastExpiryOf(record: LogRecord, now: number): number {
  let last = 0;
  if (record.kind === 'update') for (const { expiresAt } of record.update.changes) last = Math.max(last, expiresAt);
  else for (const limit of record.limits) last = Math.max(last, expiryOf(limit, now), rememberedUntil(limit));
  return record.kind === 'update' ? Math.max(last, record.update.saves?.keepUntil ?? 0) : last;
}
