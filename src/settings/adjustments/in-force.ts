import { HOUR_MS } from '../../model/period.ts';
import type { Block, Override } from '../../policy/adjustment.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Subject } from '../../policy/target.ts';
import { afterErasure, expiryOf, type StoredAdjustment, type StoredTopUp } from './store.ts';

/** One target's adjustments. A change makes a new object, so whatever is worked out from one can be cached by it. */
export interface TargetAdjustments {
  readonly override: Override | undefined;
  readonly topUps: readonly StoredTopUp[];
  readonly block: Block | undefined;
}

const NONE: TargetAdjustments = { override: undefined, topUps: [], block: undefined };

type ByName = Map<string, TargetAdjustments>;

/** A tenant, an operator or a client id is matched in any letter case. A user is matched as their counters are. */
export function namesOf({ user, tenant, operator, agent }: Subject): [table: string, name: string] {
  if (user !== undefined) return [usersOf(tenant), user];
  if (tenant !== undefined) return ['tenant', tenant.toLowerCase()];
  return operator !== undefined ? ['operator', operator.toLowerCase()] : ['agent', (agent as string).toLowerCase()];
}

const usersOf = (tenant: string | undefined): string => (tenant === undefined ? 'user' : `user in ${tenant}`);

/** All adjustments, in this process's memory, so that no call waits for them. Some may have expired. */
export class AdjustmentsInForce {
  readonly #byKey = new Map<string, StoredAdjustment>();
  readonly #tables = new Map<string, ByName>();
  readonly #blockListeners = new Set<() => void>();
  readonly #now: () => number;
  #sweptAt = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  get isEmpty(): boolean {
    return this.#byKey.size === 0;
  }

  /** `user` must be canonical. */
  ofUser(user: string, tenant: string | undefined): TargetAdjustments | undefined {
    return this.#tables.get(usersOf(tenant))?.get(user);
  }

  of(table: 'tenant' | 'operator' | 'agent', name: string | undefined): TargetAdjustments | undefined {
    return name === undefined ? undefined : this.#tables.get(table)?.get(name.toLowerCase());
  }

  keys(): Iterable<string> {
    return this.#byKey.keys();
  }

  values(): Iterable<StoredAdjustment> {
    return this.#byKey.values();
  }

  /** With no `adjustment`, it removes what `key` has. */
  set(key: string, adjustment: StoredAdjustment | undefined): void {
    this.#delete(key);
    if (adjustment === undefined) return;
    this.#sweep();
    this.#byKey.set(key, adjustment);
    this.#update(adjustment.target, (old) =>
      adjustment.kind === 'top-up'
        ? { ...old, topUps: [...old.topUps, adjustment] }
        : { ...old, [adjustment.kind]: adjustment },
    );
    if (adjustment.kind === 'block') for (const listener of this.#blockListeners) listener();
  }

  erase(erasure: Erasure): void {
    for (const [key, adjustment] of this.#byKey) {
      const left = afterErasure(adjustment, erasure);
      if (left !== adjustment) this.set(key, left);
    }
  }

  /** Calls `listener` after each new block. Returns a function that unsubscribes. */
  onBlock(listener: () => void): () => void {
    this.#blockListeners.add(listener);
    return () => this.#blockListeners.delete(listener);
  }

  #delete(key: string): void {
    const gone = this.#byKey.get(key);
    if (gone === undefined) return;
    this.#byKey.delete(key);
    this.#update(gone.target, (old) =>
      gone.kind === 'top-up'
        ? { ...old, topUps: old.topUps.filter((topUp) => topUp !== gone) }
        : { ...old, [gone.kind]: undefined },
    );
  }

  #update(target: Subject, change: (old: TargetAdjustments) => TargetAdjustments): void {
    const [tableName, name] = namesOf(target);
    const table: ByName = this.#tables.get(tableName) ?? new Map();
    const changed = change(table.get(name) ?? NONE);
    if (changed.override || changed.block || changed.topUps.length > 0) table.set(name, changed);
    else table.delete(name);
    if (table.size > 0) this.#tables.set(tableName, table);
    else this.#tables.delete(tableName);
  }

  /** Only a new adjustment takes more memory, so that is when the expired ones are dropped, at most once an hour. */
  #sweep(): void {
    const now = this.#now();
    if (Math.abs(now - this.#sweptAt) < HOUR_MS) return;
    this.#sweptAt = now;
    for (const [key, adjustment] of this.#byKey) if (expiryOf(adjustment) <= now) this.#delete(key);
  }
}
