import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Checkpoint, Checkpoints } from '../../common/checkpoints.ts';
import { SweptMap } from '../../common/swept-map.ts';
import { type AppliedLimit, expiryOf, isLongLived } from '../../model/applied-limit.ts';
import {
  ABSENT,
  AGENTS,
  ALL_AGENTS,
  FIRST_GRANT,
  type OwnerState,
  PERSON,
  type Pool,
} from '../../model/owner-state.ts';
import type { JudgedRecord } from '../../model/record.ts';
import { copyOfUse } from '../../model/snapshot.ts';
import { applyUpdate, type Update } from '../../model/update.ts';
import type { User } from '../../policy/caller.ts';
import { coversKey, erasureOf } from '../../policy/erasure.ts';
import type { Table } from '../counters.ts';
import { type Clock, TRUST_MS } from './clock.ts';
import { type Copy, heldBefore, replacing } from './copies.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { UpdateStep } from './steps.ts';

const ROUND_MS = 1000;
/** Every owner that has changed is copied in each thirtieth round. */
const ROUNDS_TO_SAVE_ALL = 30;
/** An owner is copied in the next round once this process has moved its use by half a percent, in millionths of a limit. */
const URGENT_MILLIONTHS = 5000;
const OWNERS_A_WRITE = 200;

/** A pool that a record of this process has begun, and whose copy is yet to be looked up. */
interface NewPool {
  readonly replica: Replica;
  readonly limit: AppliedLimit;
  readonly begunAt: number;
}

/** Copies that were read for a preview. `askedAt` is on the steady clock. */
interface RecentRead {
  readonly askedAt: number;
  readonly copies: Promise<Checkpoint[]>;
}

export interface BackupParts {
  readonly checkpoints: Checkpoints;
  readonly replicas: Replicas;
  readonly clock: Clock;
  /** How long a call waits for a copy. */
  readonly timeoutMs: number;
  nameOf(table: Table, owner: string): string;
}

/**
 * Copies long-lived pools to SQL, for a store that can lose its data. A record that finds its pool missing from the log
 * is either the first of a period, or the first after a loss. Only one record can be, and its process adds the copy back.
 */
export class Backups {
  readonly #parts: BackupParts;
  /** The long-lived limits that this process has counted under, by key. */
  readonly #limits = new Map<string, AppliedLimit>();
  /** By how much each owner's use has moved since it was copied. */
  readonly #unsaved = new Map<Replica, number>();
  readonly #urgent = new Set<Replica>();
  /** By the name of the copy. These are not saved yet, since that would overwrite the copy. */
  readonly #newPools = new Map<string, NewPool>();
  /** The look-up that each replica waits for. It gives the replicas that had a copy, or none if it takes too long. */
  readonly #restoring = new Map<Replica, Promise<ReadonlySet<Replica>>>();
  #nextLookUp: Promise<ReadonlySet<Replica>> | undefined;
  readonly #lookUps = new Set<Promise<unknown>>();
  readonly #recentReads = new SweptMap<RecentRead>((read) => this.#isOld(read));
  readonly #timer: NodeJS.Timeout;
  #rounds = 0;
  #saving: Promise<void> | undefined;

  constructor(parts: BackupParts) {
    this.#parts = parts;
    this.#timer = setInterval(() => {
      this.#saving ??= this.#startSave(++this.#rounds % ROUNDS_TO_SAVE_ALL === 0);
    }, ROUND_MS).unref();
  }

  /** See `ReplicaContext.onRecord`. */
  note(replica: Replica, record: JudgedRecord | UpdateStep, poolsBefore: number, at: number): void {
    if (record.kind === 'update') {
      for (const { limit, units } of record.update.changes)
        this.#noteUse(replica, limit, Math.abs(units), poolsBefore, at);
      return;
    }
    for (let i = 0; i < record.limits.length; i++) {
      const units =
        record.kind === 'charge' ? record.units[i] : Math.max(record.request.waiting, record.request.expected);
      this.#noteUse(replica, record.limits[i] as AppliedLimit, units as number, poolsBefore, at);
    }
  }

  /** If one of the replica's pools is being looked up: whether it had a copy, which is then on its way to the store. */
  restoring(replica: Replica): Promise<boolean> | undefined {
    return this.#restoring.get(replica)?.then((restored) => restored.has(replica));
  }

  /**
   * The owner's state with the use that the next call would add back, if the log has lost any under these limits. It
   * changes neither the replica nor the store.
   */
  async previewRestore(replica: Replica, limits: readonly AppliedLimit[]): Promise<OwnerState | undefined> {
    const isMissing = ({ key }: AppliedLimit): boolean => replica.latest.findPool(key) === ABSENT;
    const missing = limits.filter((limit) => isLongLived(limit) && isMissing(limit));
    if (missing.length === 0) return undefined;
    const names = missing.map(({ key }) => this.#copyName(replica.table, replica.owner, key));
    const copies = await this.#readOnceASecond(names);
    const now = this.#parts.clock.now();
    const updates = copies.flatMap((copy) => {
      const limit = missing[names.indexOf(copy.owner)] as AppliedLimit;
      // A call may have added this use back meanwhile.
      return isMissing(limit) ? updatesFrom(copy, limit, now) : [];
    });
    if (updates.length === 0) return undefined;
    const state = copyOfUse(replica.view());
    for (const update of updates) applyUpdate(state, update, now);
    return state;
  }

  /** Removes the user's copies under every limit, even one that the policy no longer has. */
  async forget(user: User): Promise<void> {
    const { checkpoints, nameOf } = this.#parts;
    // A placeholder shows what a copy's name has before and after the user's key.
    const [before = '', after = ''] = nameOf('user', '\0').split('\0');
    const isErased = (name: string): boolean => {
      const owner = /^budget \S+ (.*)$/s.exec(name)?.[1];
      if (!owner?.startsWith(before)) return false;
      return coversKey(erasureOf(user), owner.slice(before.length, owner.length - after.length));
    };
    for (const name of this.#newPools.keys()) if (isErased(name)) this.#newPools.delete(name);
    await this.#saving;
    // A key has the id as it is, or as JSON.
    const found = await Promise.all([user.user, JSON.stringify(user.user)].map((text) => checkpoints.ownersWith(text)));
    await checkpoints.remove(found.flat().filter(isErased));
    this.#recentReads.clear();
  }

  /** Copies every owner that has changed. */
  async flush(): Promise<void> {
    await Promise.all(this.#lookUps);
    while (this.#saving) await this.#saving;
    this.#saving = this.#startSave(true);
    await this.#saving;
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.flush();
  }

  /** Like a call, it goes on without the copies if they cannot be read within `timeoutMs`. */
  #readOnceASecond(names: string[]): Promise<Checkpoint[]> {
    const { checkpoints, clock, timeoutMs } = this.#parts;
    const key = JSON.stringify(names);
    const recent = this.#recentReads.get(key);
    if (recent !== undefined && !this.#isOld(recent)) return recent.copies;
    const reading = checkpoints.get(names, clock.now()).catch(() => []);
    const copies = Promise.race([reading, sleep(timeoutMs, [], { ref: false })]);
    this.#recentReads.set(key, { askedAt: clock.steady(), copies });
    return copies;
  }

  #isOld({ askedAt }: RecentRead): boolean {
    return Math.abs(this.#parts.clock.steady() - askedAt) >= TRUST_MS;
  }

  #startSave(all: boolean): Promise<void> {
    return this.#save(all).finally(() => {
      this.#saving = undefined;
    });
  }

  #noteUse(replica: Replica, limit: AppliedLimit, units: number, poolsBefore: number, at: number): void {
    if (!isLongLived(limit)) return;
    const { table, owner, state } = replica;
    if (state.keys.length > poolsBefore && state.findPool(limit.key) >= poolsBefore) {
      this.#newPools.set(this.#copyName(table, owner, limit.key), { replica, limit, begunAt: at });
      this.#nextLookUp ??= this.#lookUpSoon();
      this.#restoring.set(replica, this.#nextLookUp);
    }
    if (units <= 0) return;
    if (this.#limits.get(limit.key) !== limit) this.#limits.set(limit.key, limit);
    this.#markUnsaved(replica, Math.ceil((1e6 * units) / Math.max(1, limit.size)));
  }

  #markUnsaved(replica: Replica, millionths: number): void {
    const moved = Math.min(URGENT_MILLIONTHS, millionths + (this.#unsaved.get(replica) ?? 0));
    this.#unsaved.set(replica, moved);
    if (moved === URGENT_MILLIONTHS) this.#urgent.add(replica);
  }

  /** The pools that begin in one turn of the event loop are looked up together. */
  #lookUpSoon(): Promise<ReadonlySet<Replica>> {
    const restoring = nextTurn().then(() => {
      this.#nextLookUp = undefined;
      return this.#restore();
    });
    this.#lookUps.add(restoring);
    const over = new AbortController();
    const timeout = sleep(this.#parts.timeoutMs, new Set<Replica>(), { ref: false, signal: over.signal });
    const awaited = Promise.race([restoring, timeout]).finally(() => {
      over.abort();
      for (const [replica, lookUp] of this.#restoring) if (lookUp === awaited) this.#restoring.delete(replica);
    });
    void restoring.finally(() => this.#lookUps.delete(restoring));
    return awaited;
  }

  /** Adds back the copies of the new pools. If they cannot be read, the next round tries again. */
  async #restore(): Promise<Set<Replica>> {
    const { checkpoints, replicas, clock } = this.#parts;
    const names = [...this.#newPools.keys()];
    const copies = await checkpoints.get(names, clock.now()).catch(() => undefined);
    const restored = new Set<Replica>();
    for (const copy of copies ?? []) {
      const pool = this.#newPools.get(copy.owner);
      if (pool === undefined) continue;
      const replica = replicas.open(pool.replica.table, pool.replica.owner);
      for (const update of updatesFrom(copy, pool.limit, pool.begunAt)) {
        replica.submit(new UpdateStep(update));
        restored.add(pool.replica);
      }
    }
    if (copies) for (const name of names) this.#newPools.delete(name);
    return restored;
  }

  /** What fails is tried again in the next round. */
  async #save(all: boolean): Promise<void> {
    if (this.#newPools.size > 0 && this.#lookUps.size === 0) await this.#restore();
    const due = [...(all ? this.#unsaved.keys() : this.#urgent)];
    for (let i = 0; i < due.length; i += OWNERS_A_WRITE) {
      const copies = await Promise.all(due.slice(i, i + OWNERS_A_WRITE).map((replica) => this.#copy(replica)));
      try {
        await this.#write(copies.flat());
      } catch {
        for (const replica of due.slice(i)) this.#markUnsaved(replica, URGENT_MILLIONTHS);
        return;
      }
    }
  }

  async #write(copies: Checkpoint[]): Promise<void> {
    const { checkpoints, clock } = this.#parts;
    const names = copies.map(({ owner }) => owner);
    const stored = new Map((await checkpoints.get(names, clock.now())).map((copy) => [copy.owner, copy]));
    await checkpoints.save(copies.map((copy) => replacing(stored.get(copy.owner), copy)));
  }

  /** The log is read first, since another process may have forgotten the user, whose use a copy would bring back. */
  async #copy(changed: Replica): Promise<Checkpoint[]> {
    const { table, owner } = changed;
    this.#unsaved.delete(changed);
    this.#urgent.delete(changed);
    const replica = this.#parts.replicas.open(table, owner);
    const isRead = await replica.sync().catch(() => false);
    const at = this.#parts.clock.now();
    // The view has restored use that is still on its way to the store, which the copy must keep.
    const state = replica.view();
    return state.keys.flatMap((key, pool) => {
      const limit = this.#limits.get(key);
      if (limit === undefined) return [];
      const name = this.#copyName(table, owner, key);
      if (!isRead || this.#newPools.has(name)) {
        this.#markUnsaved(replica, URGENT_MILLIONTHS);
        return [];
      }
      const held = heldIn(state, pool, at);
      const expiresAt = Math.max(state.lastExpiry(pool), expiryOf(limit, at));
      return { owner: name, data: JSON.stringify({ at, held } satisfies Copy), expiresAt };
    });
  }

  #copyName(table: Table, owner: string, key: string): string {
    return `budget ${key} ${this.#parts.nameOf(table, owner)}`;
  }
}

/** The updates that add a copy's use back to a pool that was begun anew at `begunAt`. */
function updatesFrom(copy: Checkpoint, limit: AppliedLimit, begunAt: number): Update[] {
  return heldBefore(copy, begunAt).map(([holder, units, expiresAt]) => ({
    holder: holder ?? undefined,
    changes: [{ limit, expiresAt, units }],
  }));
}

function heldIn(state: OwnerState, pool: Pool, now: number): Copy['held'] {
  const held: Copy['held'] = [];
  for (let row = PERSON; row < state.rowCount; row++) {
    // A user's grants add up to this row. Other owners have no grants.
    if (row === AGENTS && state.agents.length > 0) continue;
    const holder = row === PERSON ? null : (state.agents[row - FIRST_GRANT] ?? ALL_AGENTS);
    const entries = state.entries(pool, row);
    for (let i = 0; i < entries.length; i += 2) {
      if ((entries[i] as number) > now) held.push([holder, entries[i + 1] as number, entries[i] as number]);
    }
  }
  return held;
}
