import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Checkpoint, Checkpoints } from '../../common/checkpoints.ts';
import { type AppliedLimit, expiryOf, isLongLived } from '../../model/applied-limit.ts';
import { ABSENT, AGENTS, ALL_AGENTS, FIRST_GRANT, type OwnerState, PERSON } from '../../model/owner-state.ts';
import type { JudgedRecord } from '../../model/record.ts';
import type { Table } from '../counters.ts';
import type { Clock } from './clock.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { UpdateStep } from './steps.ts';

const CHECK_MS = 1000;
/** A pool is copied once this process has moved it by this part of its limit, or has left it uncopied for so long. */
const MOST_UNSAVED_PART = 0.005;
const MOST_UNSAVED_MS = 30_000;
const COPIES_A_WRITE = 200;

/** A stored format, which every later release must read. */
interface Copy {
  /** The store's time when it was taken. */
  readonly at: number;
  /** The person is `null`. In format 1 there is no `expiresAt`: all units expire with the copy. */
  readonly held: [holder: string | null, units: number, expiresAt?: number][];
}

/** One owner's pool under one long-lived limit. */
interface Budget {
  readonly table: Table;
  readonly owner: string;
  readonly limit: AppliedLimit;
}

interface Unsaved extends Budget {
  readonly since: number;
  moved: number;
}

/**
 * Copies long-lived pools to SQL, for a store that can lose its data. A record that finds its pool missing from the log
 * is either the first of a period, or the first after a loss. Only one record can be, and its process adds the copy back.
 */
export class Backups {
  readonly #checkpoints: Checkpoints;
  readonly #replicas: Replicas;
  readonly #clock: Clock;
  readonly #nameOf: (table: Table, owner: string) => string;
  /** Oldest first. */
  readonly #unsaved = new Map<Replica, Unsaved[]>();
  /** The replicas that have moved too far to wait for their turn. */
  readonly #urgent = new Set<Replica>();
  /** By the name of the copy. These are not saved, since that would overwrite the copy. */
  readonly #missing = new Map<string, Budget & { readonly begunAt: number }>();
  /** The look-up that each replica waits for. It gives the replicas that had a copy. */
  readonly #restoring = new Map<Replica, Promise<Set<Replica>>>();
  #nextLookUp: Promise<Set<Replica>> | undefined;
  readonly #timer: NodeJS.Timeout;
  #saving: Promise<void> | undefined;

  constructor(
    checkpoints: Checkpoints,
    replicas: Replicas,
    clock: Clock,
    nameOf: (table: Table, owner: string) => string,
  ) {
    this.#checkpoints = checkpoints;
    this.#replicas = replicas;
    this.#clock = clock;
    this.#nameOf = nameOf;
    this.#timer = setInterval(() => {
      this.#saving ??= this.#save(MOST_UNSAVED_MS).finally(() => {
        this.#saving = undefined;
      });
    }, CHECK_MS).unref();
  }

  /** See `ReplicaContext.onRecord`. */
  note(replica: Replica, record: JudgedRecord | UpdateStep, poolsBefore: number, at: number): void {
    if (record.kind === 'update') {
      for (const { limit, units } of record.update.changes)
        this.#noteLimit(replica, limit, Math.abs(units), poolsBefore, at);
      return;
    }
    for (let i = 0; i < record.limits.length; i++) {
      const units =
        record.kind === 'charge' ? record.units[i] : Math.max(record.request.waiting, record.request.expected);
      this.#noteLimit(replica, record.limits[i] as AppliedLimit, units as number, poolsBefore, at);
    }
  }

  /** If one of the replica's pools is being looked up: whether it had a copy, which is then on its way to the store. */
  restoring(replica: Replica): Promise<boolean> | undefined {
    return this.#restoring.get(replica)?.then((restored) => restored.has(replica));
  }

  async forget(user: string, keys: readonly string[]): Promise<void> {
    await Promise.all([this.#saving, ...this.#restoring.values()]);
    const names = [...new Set(keys)].map((key) => this.#copyName('user', user, key));
    for (const name of names) this.#missing.delete(name);
    await this.#checkpoints.remove(names);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([this.#saving, ...this.#restoring.values()]);
    await this.#save(-Infinity);
  }

  #noteLimit(replica: Replica, limit: AppliedLimit, units: number, poolsBefore: number, at: number): void {
    if (!isLongLived(limit)) return;
    const { table, owner, state } = replica;
    if (state.keys.length > poolsBefore && state.findPool(limit.key) >= poolsBefore) {
      this.#missing.set(this.#copyName(table, owner, limit.key), { table, owner, limit, begunAt: at });
      this.#nextLookUp ??= nextTurn().then(() => this.#restore());
      this.#restoring.set(replica, this.#nextLookUp);
    }
    if (units > 0) this.#markUnsaved(replica, limit, units);
  }

  #markUnsaved(replica: Replica, limit: AppliedLimit, units: number): void {
    const all = this.#unsaved.get(replica);
    let unsaved = all?.find((other) => other.limit.key === limit.key);
    if (unsaved === undefined) {
      unsaved = { table: replica.table, owner: replica.owner, limit, since: performance.now(), moved: 0 };
      this.#unsaved.set(replica, (all ?? []).concat(unsaved));
    }
    unsaved.moved += units;
    if (unsaved.moved >= MOST_UNSAVED_PART * limit.size) this.#urgent.add(replica);
  }

  async #restore(): Promise<Set<Replica>> {
    const lookUp = this.#nextLookUp;
    this.#nextLookUp = undefined;
    const names = [...this.#missing.keys()];
    const copies = await this.#checkpoints.get(names, this.#clock.now()).catch(() => undefined);
    const restored = new Set<Replica>();
    for (const { owner: name, data, expiresAt: copyExpiresAt } of copies ?? []) {
      const budget = this.#missing.get(name);
      const { at, held } = JSON.parse(data) as Copy;
      // A copy from after the pool began is another process's copy of that same pool, and would count its use twice.
      if (budget === undefined || at >= budget.begunAt) continue;
      const replica = this.#replicas.open(budget.table, budget.owner);
      for (const [holder, units, expiresAt = copyExpiresAt] of held) {
        replica.submit(
          new UpdateStep({ holder: holder ?? undefined, changes: [{ limit: budget.limit, expiresAt, units }] }),
        );
        restored.add(replica);
      }
    }
    // If the look-up has failed, the next round of saving tries again.
    if (copies) for (const name of names) this.#missing.delete(name);
    for (const [replica, awaited] of this.#restoring) if (awaited === lookUp) this.#restoring.delete(replica);
    return restored;
  }

  /** Saves the urgent pools, and those that have been unsaved for `ageMs`. What fails is tried again in the next round. */
  async #save(ageMs: number): Promise<void> {
    if (this.#missing.size > 0 && this.#restoring.size === 0 && !this.#nextLookUp) await this.#restore();
    const due = new Set(this.#urgent);
    this.#urgent.clear();
    for (const [replica, [first]] of this.#unsaved) {
      if (performance.now() - (first as Unsaved).since < ageMs) break;
      due.add(replica);
    }
    const replicas = [...due];
    for (let i = 0; i < replicas.length; i += COPIES_A_WRITE) {
      const budgets = replicas.slice(i, i + COPIES_A_WRITE).flatMap((replica) => {
        const unsaved = this.#unsaved.get(replica) ?? [];
        this.#unsaved.delete(replica);
        return unsaved;
      });
      const copies = await Promise.all(budgets.map((budget) => this.#copy(budget)));
      try {
        await this.#checkpoints.save(copies.flat());
      } catch {
        for (const budget of budgets) this.#tryAgain(budget);
        for (const replica of replicas.slice(i + COPIES_A_WRITE)) this.#urgent.add(replica);
        return;
      }
    }
  }

  /** The log is read first, since another process may have forgotten the user, whose use a copy would bring back. */
  async #copy(budget: Budget): Promise<Checkpoint[]> {
    const { table, owner, limit } = budget;
    const name = this.#copyName(table, owner, limit.key);
    const replica = this.#replicas.open(table, owner);
    if (!(await replica.sync().catch(() => false)) || this.#missing.has(name)) {
      this.#tryAgain(budget);
      return [];
    }
    const at = this.#clock.now();
    const held = heldIn(replica.latest, limit.key, at);
    if (held === undefined) return [];
    const expiresAt = held.reduce((last, entry) => Math.max(last, entry[2] ?? 0), expiryOf(limit, at));
    return [{ owner: name, data: JSON.stringify({ at, held } satisfies Copy), expiresAt }];
  }

  #tryAgain({ table, owner, limit }: Budget): void {
    this.#markUnsaved(this.#replicas.open(table, owner), limit, limit.size);
  }

  #copyName(table: Table, owner: string, key: string): string {
    return `budget ${key} ${this.#nameOf(table, owner)}`;
  }
}

/** Nothing if the log has no such pool. */
function heldIn(state: OwnerState, key: string, now: number): Copy['held'] | undefined {
  const pool = state.findPool(key);
  if (pool === ABSENT) return undefined;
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
