import { HOUR_MS } from '../../model/period.ts';
import type { Block, Override } from '../../policy/adjustment.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import type { Subject } from '../../policy/target.ts';
import { afterErasure, expiryOf, type StoredAdjustment } from '../../settings/adjustments/store.ts';
import { TopUps } from './credit.ts';

/** One target's adjustments. A change makes a new object, so whatever is worked out from one can be cached by it. */
export interface TargetAdjustments {
  readonly override: Override | undefined;
  readonly topUps: TopUps | undefined;
  readonly block: Block | undefined;
}

const NONE: TargetAdjustments = { override: undefined, topUps: undefined, block: undefined };

const lowerCase = (name: string): string => name.toLowerCase();

/** The same for every spelling of one target. A user must be canonical, and is matched as their counters are. */
export function namesOf({ user, tenant, operator, agent }: Subject): (string | undefined)[] {
  return user === undefined ? [tenant, operator, agent].map((name) => name && lowerCase(name)) : [tenant, user];
}

/** Values by name, where several spellings may be one name. */
class NameTable<Value> {
  private readonly values = new Map<string, Value>();
  private readonly canonical: (name: string) => string;

  constructor(canonical: (name: string) => string) {
    this.canonical = canonical;
  }

  get(name: string | undefined): Value | undefined {
    return name === undefined ? undefined : this.values.get(this.canonical(name));
  }

  /** With no `value`, it removes the name. */
  set(name: string, value: Value | undefined): void {
    if (value === undefined) this.values.delete(this.canonical(name));
    else this.values.set(this.canonical(name), value);
  }
}

/** All adjustments, in this process's memory, so that no call waits for them. Some may have expired. */
export class AdjustmentsInForce {
  /** For each user, by tenant. Those with no tenant are under `undefined`. */
  readonly users = new NameTable<Map<string | undefined, TargetAdjustments>>(canonicalUserId);
  readonly tenants = new NameTable<TargetAdjustments>(lowerCase);
  readonly operators = new NameTable<TargetAdjustments>(lowerCase);
  readonly clients = new NameTable<TargetAdjustments>(lowerCase);
  /** Rises with every change, and so tells a grant when to compile its limits again. */
  version = 0;
  readonly #byKey = new Map<string, StoredAdjustment>();
  readonly #blockListeners = new Set<() => void>();
  readonly #now: () => number;
  #sweptAt = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  keys(): Iterable<string> {
    return this.#byKey.keys();
  }

  values(): Iterable<StoredAdjustment> {
    return this.#byKey.values();
  }

  get(key: string): StoredAdjustment | undefined {
    return this.#byKey.get(key);
  }

  topUpsOf({ user, tenant, operator }: Subject): TopUps | undefined {
    if (user !== undefined) return this.users.get(user)?.get(tenant)?.topUps;
    return (this.tenants.get(tenant) ?? this.operators.get(operator))?.topUps;
  }

  /** With no `adjustment`, it removes what `key` has. */
  set(key: string, adjustment: StoredAdjustment | undefined): void {
    this.version++;
    this.#delete(key);
    if (adjustment === undefined) return;
    this.#sweep();
    this.#byKey.set(key, adjustment);
    this.#update(adjustment.target, (old) =>
      adjustment.kind === 'top-up'
        ? { ...old, topUps: new TopUps([...(old.topUps?.unsorted ?? []), adjustment]) }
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
      gone.kind === 'top-up' ? { ...old, topUps: old.topUps?.without(gone) } : { ...old, [gone.kind]: undefined },
    );
  }

  #update({ user, tenant, operator, agent }: Subject, change: (old: TargetAdjustments) => TargetAdjustments): void {
    const changed = (old = NONE): TargetAdjustments | undefined => {
      const next = change(old);
      return next.override || next.block || next.topUps ? next : undefined;
    };
    if (user === undefined) {
      const table = tenant !== undefined ? this.tenants : operator !== undefined ? this.operators : this.clients;
      const name = (tenant ?? operator ?? agent) as string;
      table.set(name, changed(table.get(name)));
      return;
    }
    const byTenant = this.users.get(user) ?? new Map<string | undefined, TargetAdjustments>();
    const next = changed(byTenant.get(tenant));
    if (next) byTenant.set(tenant, next);
    else byTenant.delete(tenant);
    this.users.set(user, byTenant.size > 0 ? byTenant : undefined);
  }

  /** Only a new adjustment takes more memory, so that is when the expired ones are dropped, at most once an hour. */
  #sweep(): void {
    const now = this.#now();
    if (Math.abs(now - this.#sweptAt) < HOUR_MS) return;
    this.#sweptAt = now;
    for (const [key, adjustment] of this.#byKey) if (expiryOf(adjustment) <= now) this.#delete(key);
  }
}
